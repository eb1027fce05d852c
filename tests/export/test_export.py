import shutil
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from tests.export.checks import read_evaluated_captions
from tfcap.datasets.shapes import get_shapes_directory
from tfcap.export.versions import export_next_version
from tfcap.export.warm_up import WARM_UP_FILE, write_warm_up_requests
from tfcap.models.caption_model import CaptionModel
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import BUNDLED_RUN, RunDirectory

pytestmark = pytest.mark.usefixtures("without_java")

ENCODER_BYTES = 372e6  # the float32 weights of SigLIP's base vision tower


def get_total_size(directory):
    return sum(file.stat().st_size for file in directory.rglob("*") if file.is_file())


@pytest.mark.slow
def test_precomputed_features_export_only_from_features(animal_run, tfcap, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert tfcap("export", f"--model={animal_run}").out == "exported/animals/1\n"
    loaded = tf.saved_model.load("exported/animals/1")
    assert list(loaded.signatures) == ["from_features"]

    tfcap("evaluate", f"--model={animal_run}")
    (features,) = Records(animal_run / "records", "test").iterate_features(100)
    batched = loaded.signatures["from_features"](features=features)
    captions = [caption.decode() for caption in batched["caption"].numpy()]
    assert captions == list(read_evaluated_captions(animal_run).values())
    for row, caption, score in zip(features, batched["caption"], batched["score"], strict=True):
        single = loaded.signatures["from_features"](features=row[None])
        assert single["caption"][0] == caption
        assert float(single["score"][0]) == pytest.approx(float(score), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "is_recorded"), [(1, True), (0.1, False)])
def test_named_encoder_is_recorded_only_if_it_reproduces_the_features(
    demo, tfcap, tmp_path, scale, is_recorded
):
    records = Records(demo[0] / "records", "test")
    names = [reference.image for reference in records.iterate_references()]
    np.savez(
        tmp_path / "f.npz",
        names=names,
        features=scale * next(records.iterate_features(100)).numpy(),
    )
    (tmp_path / "captions.csv").write_text("".join(f"{name},A shape\n" for name in names))
    for name in names:
        shutil.copy(get_shapes_directory() / name, tmp_path)
    flags = [f"--data={tmp_path}", f"--features={tmp_path}/f.npz", f"--out={tmp_path}/run"]
    run = RunDirectory(tmp_path / "run")
    tfcap("prepare", *flags)
    assert run.read_manifest().encoder is None
    outcome = tfcap("prepare", *flags, "--encoder=siglip2")
    assert (run.read_manifest().encoder is not None) == is_recorded
    assert ("from_features alone" in outcome.err) != is_recorded


@pytest.mark.slow
def test_encoder_weights_are_stored_once(demo):
    weight_bytes = ENCODER_BYTES + (demo[0] / "best.safetensors").stat().st_size
    assert get_total_size(demo[0] / "export/1") == pytest.approx(weight_bytes, rel=0.1)


@pytest.mark.slow
def test_decoder_weights_are_stored_once_even_from_a_model_in_use(tmp_path, monkeypatch):
    """Without an encoder, nothing hides a copy of the decoder, its n-grams or its tables."""
    run = RunDirectory(shutil.copytree(BUNDLED_RUN.path, tmp_path / "run"))
    run.write_manifest(replace(run.read_manifest(), encoder=None))
    model = CaptionModel.load(run)
    model.tables()
    monkeypatch.setattr(CaptionModel, "load", lambda *_, **__: pytest.fail("It was loaded again."))
    version = export_next_version(run, tmp_path / "export", model=model)
    assert get_total_size(version) <= 1.1 * sum(
        array.nbytes for array in model.to_arrays().values()
    )


@pytest.mark.slow
def test_export_records_the_preprocessing_version(demo):
    stored = tf.train.load_variable(
        str(demo[0] / "export/1/variables/variables"),
        "preprocessing_version/.ATTRIBUTES/VARIABLE_VALUE",
    )
    assert stored == RunDirectory(demo[0]).read_manifest().encoder.preprocessing_version


def test_warm_up_requests_are_batches_of_one(tmp_path):
    write_warm_up_requests(tmp_path, ["from_features", "n_best"], tf.zeros([5, 3]))
    records = tf.data.TFRecordDataset(str(tmp_path / WARM_UP_FILE)).as_numpy_iterator()
    requests = [PredictionLog.FromString(record).predict_log.request for record in records]
    shapes = {
        request.model_spec.signature_name: tf.make_ndarray(tensor).shape
        for request in requests
        for tensor in request.inputs.values()
    }
    assert shapes == {"from_features": (1, 5, 3), "n_best": (1,)}


def test_file_as_export_to_is_refused_before_training(animals, tfcap, tmp_path):
    (tmp_path / "file").touch()
    outcome = tfcap("train", *animals, f"--out={tmp_path}/run", f"--export_to={tmp_path}/file")
    outcome.assert_user_error("cannot hold versions")
    assert not (tmp_path / "run").exists()
