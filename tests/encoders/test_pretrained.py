from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from tests.image_files import build_reference_files
from tfcap.encoders.pretrained import ENCODERS, PretrainedEncoder, resolve_encoder
from tfcap.errors import UserError
from tfcap.runs.manifest import EncoderRecord
from tfcap.runtime.precision import choose_precision
from tfcap.settings import build_settings
from tfcap.storage.hashing import hash_file

REFERENCES = np.load(Path(__file__).with_name("references.npz"))
SIGLIP2_REVISION = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"


def encode_files(pretrained, files, precision="float32"):
    return pretrained.load(precision).encode_files(tf.constant(files)).numpy()


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def write_embeddings(file, patch_count, width=768):
    tensors = {
        "vision_model.embeddings.position_embedding.weight": np.zeros((patch_count, width), "f2"),
        "vision_model.embeddings.patch_embedding.weight": np.zeros((width, 3, 16, 16), "f2"),
    }
    safetensors.numpy.save_file(tensors, file)
    return file


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ENCODERS)
def test_features_match_the_pytorch_original(name, precision):
    actual = encode_files(PretrainedEncoder.find(name), build_reference_files(), precision)
    expected = REFERENCES[name].astype("f4")
    assert (normalize_rows(actual) * normalize_rows(expected)).sum(axis=1).min() >= 0.999

    assert np.linalg.norm(actual, axis=1) == pytest.approx(
        np.linalg.norm(expected, axis=1), rel=0.02
    )


@pytest.mark.slow
def test_grid_holds_the_pooled_vector_and_area_averages_of_the_patches():
    pretrained = PretrainedEncoder.find("siglip2", grid_size=4)
    (actual,) = encode_files(pretrained, build_reference_files()[:1])
    expected = np.vstack([REFERENCES["siglip2"][0], REFERENCES["siglip2_cells"]]).astype("f4")
    errors = np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("name", ["siglip", "siglip2"])
def test_features_of_a_smaller_input_are_nearest_to_those_at_full_size(test_data, name):
    files = [file.read_bytes() for file in sorted(test_data.glob("coco/val*/*"))[:8]]
    small = PretrainedEncoder.from_record(PretrainedEncoder.find(name, image_size=144).record)
    full_size = normalize_rows(encode_files(PretrainedEncoder.find(name), files))
    float32 = normalize_rows(encode_files(small, files))
    assert (float32 @ full_size.T).argmax(axis=1).tolist() == list(range(8))
    assert 0.8 < (float32 * full_size).sum(axis=1).mean() < 0.99


@pytest.mark.slow
@pytest.mark.skipif(
    choose_precision() != "bfloat16", reason="tfcap selects bfloat16 only on hardware that has it"
)
@pytest.mark.parametrize("name", ["siglip", "siglip2"])
def test_bfloat16_features_of_a_smaller_input_match_float32(test_data, name):
    files = [file.read_bytes() for file in sorted(test_data.glob("coco/val*/*"))[:8]]
    small = PretrainedEncoder.find(name, image_size=144)
    float32, bfloat16 = (
        normalize_rows(encode_files(small, files, precision))
        for precision in ("float32", "bfloat16")
    )
    assert (float32 * bfloat16).sum(axis=1).min() > 0.995  # Rounding matters more than at 224.


@pytest.mark.slow
@pytest.mark.parametrize("name", ENCODERS)
def test_local_copy_of_the_pinned_weights_shares_the_cache(name):
    from_hub = PretrainedEncoder.find(name)
    from_file = PretrainedEncoder.find(name, from_hub.file)
    assert from_file.get_cache_key("float32") == from_hub.get_cache_key("float32")


def test_cache_key_names_everything_that_determines_the_features():
    pretrained = PretrainedEncoder("siglip2", Path(), SIGLIP2_REVISION)
    changes = {"revision": "b", "grid_size": 4, "image_size": 144, "preprocessing_version": 1}
    keys = {
        replace(pretrained, **{name: value}).get_cache_key("float32")
        for name, value in changes.items()
    }
    assert len(keys | set(map(pretrained.get_cache_key, ["float32", "bfloat16"]))) == 6


def test_record_takes_precedence_and_keeps_its_preprocessing_version(tmp_path):
    digest = hash_file(file := write_embeddings(tmp_path / "model.safetensors", 196))
    settings = build_settings(encoder="siglip", image_size=144)
    new = resolve_encoder(settings, weights=tmp_path)
    assert new.get_cache_key("float32") == f"siglip-{digest}-144px-pooled-float32-p2"

    record = EncoderRecord("siglip2", digest, str(file), 0, 224, 1)
    stored = resolve_encoder(settings, record)
    assert stored.record == record
    assert stored.get_cache_key("float32") == f"siglip2-{digest}-224px-pooled-float32-p1"
    with pytest.raises(UserError, match="Upgrade tfcap"):
        resolve_encoder(settings, replace(record, preprocessing_version=99))


@pytest.mark.parametrize(("patch_count", "width"), [(576, 768), (256, 768), (196, 1024)])
def test_checkpoint_of_another_resolution_or_size_is_refused(tmp_path, patch_count, width):
    file = write_embeddings(tmp_path / "model.safetensors", patch_count, width)
    with pytest.raises(UserError, match=rf"another resolution.*\[{patch_count}, {width}\].*224"):
        PretrainedEncoder.find("siglip2", file)


def test_other_weights_are_not_accepted_for_a_run(tmp_path):
    safetensors.numpy.save_file({"other": np.zeros(1)}, tmp_path / "model.safetensors")
    record = EncoderRecord("siglip2", SIGLIP2_REVISION, None, 0, 224, 2)
    with pytest.raises(UserError, match="not the siglip2 that this run was made with"):
        PretrainedEncoder.from_record(record, tmp_path)
    with pytest.raises(UserError, match="does not hold the weights of google/siglip"):
        PretrainedEncoder.find("siglip", tmp_path)
