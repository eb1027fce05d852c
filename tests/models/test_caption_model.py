from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from tfcap.metrics.scores import compute_cider
from tfcap.models.caption_model import CaptionModel
from tfcap.models.evaluation import caption_split
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory


@pytest.fixture(scope="module")
def features(animal_run):
    return next(Records(animal_run / "records", "test").iterate_features(100))


def test_search_uses_newly_assigned_weights(animal_run, features):
    trained = CaptionModel.load(RunDirectory(animal_run))
    model = CaptionModel(RunDirectory(animal_run), trained.ngram_statistics)
    expected = trained.search_n_best(features)[0].numpy().tolist()
    assert model.search_n_best(features)[0].numpy().tolist() != expected
    model.assign_weights(trained.decoder.get_named_weights())
    assert model.search_n_best(features)[0].numpy().tolist() == expected


def test_concurrent_first_requests_agree(animal_run, features):
    model = CaptionModel.load(RunDirectory(animal_run))
    with ThreadPoolExecutor(8) as threads:
        all_scores = [scores for _, scores in threads.map(model.search_n_best, [features] * 8)]
    expected = CaptionModel.load(RunDirectory(animal_run)).search_n_best(features)[1]
    assert np.array(all_scores) == pytest.approx(np.array([expected] * 8), abs=1e-5)


def test_export_holds_no_tables_and_defaults_to_float32(animal_run, tfcap, tmp_path):
    def read_saved_dtypes(version):
        reader = tf.train.load_checkpoint(f"{tmp_path}/{version}/variables/variables")
        shapes, types = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        sizes = {name: np.prod(shape) for name, shape in shapes.items() if shape}
        assert sum(sizes.values()) == sum(np.prod(weight.shape) for weight in weights)
        return {types[name].name for name in sizes}

    weights = CaptionModel.load(RunDirectory(animal_run)).decoder.weights
    for precision in ("auto", "bfloat16"):
        tfcap(
            "export",
            f"--model={animal_run}",
            f"--out={tmp_path}",
            f"--caption_precision={precision}",
        )
    assert read_saved_dtypes(1) == {"float32"}
    assert "bfloat16" in read_saved_dtypes(2)


@pytest.mark.slow
def test_bfloat16_trains_and_captions_as_well_as_float32(test_data, tfcap, tmp_path):
    flags = [f"--data={test_data}/flickr8k", f"--features={test_data}/features/flickr8k_siglip.npz"]
    flags += ["--epochs=1", "--hidden_size=128", "--embedding_size=128", "--min_word_count=10"]
    flags += ["--select_by=perplexity", "--learning_rate=0.01"]
    runs = {name: RunDirectory(tmp_path / name) for name in ("float32", "bfloat16")}
    for name, run in runs.items():
        assert tfcap("train", *flags, f"--out={run.path}", f"--precision={name}").status == 0
    float32_result, bfloat16_result = (
        run.read_history()[0]["val_perplexity"] for run in runs.values()
    )
    assert bfloat16_result == pytest.approx(float32_result, rel=0.01)

    records = Records(runs["float32"].records, "val")
    references = [image.captions for image in records.iterate_references()]
    models = (
        CaptionModel.load(runs["float32"], search="beam", beam_size=3, caption_precision=name)
        for name in runs
    )
    float32_result, bfloat16_result = (caption_split(model, records).captions for model in models)
    assert np.mean(np.equal(float32_result, bfloat16_result)) > 0.8
    assert compute_cider(bfloat16_result, references) == pytest.approx(
        compute_cider(float32_result, references), abs=0.01
    )


def test_greedy_search_equals_a_beam_of_one(animal_run, features):
    greedy, narrow_beam = (
        CaptionModel.load(RunDirectory(animal_run), **search)
        .search_n_best(features)[0]
        .numpy()
        .tolist()
        for search in ({"search": "greedy"}, {"search": "beam", "beam_size": 1})
    )
    assert greedy == narrow_beam
