from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.image_files import build_bgr_profile, draw_scene, encode_image
from tfcap.datasets.feature_file import read_feature_file
from tfcap.encoders.pretrained import PretrainedEncoder
from tfcap.encoders.streaming import get_batch_size
from tfcap.errors import UserError
from tfcap.records import feature_cache
from tfcap.records.feature_cache import FeatureCache
from tfcap.records.features import are_features_close
from tfcap.storage.hashing import hash_file


def write_images(directory, image_count, truncated_index=None, **options):
    """Returns the paths by digest."""
    paths = [directory / f"{index}.jpg" for index in range(image_count)]
    for index, path in enumerate(paths):
        contents = encode_image(draw_scene(index), "JPEG", **options)
        path.write_bytes(contents[:2000] if index == truncated_index else contents)
    return {hash_file(path): path for path in paths}


def open_cache(preprocessing_version=2):
    pretrained = PretrainedEncoder(
        "siglip", Path(), "a", preprocessing_version=preprocessing_version
    )
    return FeatureCache(pretrained, "float32")


def load_mock_encoder():
    """Its features are the first pixel and the batch size."""
    return lambda files: tf.constant(
        [[*tf.io.decode_image(file)[0, 0].numpy(), len(files)] for file in files], tf.float32
    )


@pytest.mark.slow
def test_interrupted_encoding_resumes_and_gives_identical_features(tmp_path, monkeypatch):
    monkeypatch.setenv("TFCAP_CACHE", str(tmp_path))
    files = write_images(tmp_path, 6, truncated_index=4)
    paths, requests = list(files.values()), []
    pretrained = PretrainedEncoder.find("siglip2", image_size=64)
    encode = FeatureCache(pretrained, "float32").load_encoder()
    encode_in_full_batches = feature_cache.encode_in_full_batches

    def interrupt_after_four(function, images, version):
        requests.append(list(images.values()))
        for index, result in enumerate(encode_in_full_batches(function, images, version)):
            if index == 4:
                raise KeyboardInterrupt
            yield result

    with monkeypatch.context() as patch:
        patch.setattr(feature_cache, "encode_in_full_batches", interrupt_after_four)
        with pytest.raises(KeyboardInterrupt):
            FeatureCache(pretrained, "float32").fill(files, "", lambda: encode)
        cache = FeatureCache(pretrained, "float32")
        failures = cache.fill(files, "", lambda: encode)
    assert requests == [paths, paths[3:]]
    assert list(failures) == [hash_file(paths[4])]
    assert not FeatureCache(pretrained, "bfloat16")

    monkeypatch.setenv("TFCAP_CACHE", str(tmp_path / "uninterrupted"))
    expected = FeatureCache(pretrained, "float32")
    expected.fill({digest: files[digest] for digest in cache}, "", lambda: encode)
    assert len({vector.tobytes() for vector in cache.values()}) == 5
    np.testing.assert_equal(dict(cache), dict(expected))


def test_images_beside_a_damaged_one_are_encoded_in_a_full_batch(tmp_path, cache):
    files, features = write_images(tmp_path, 10, truncated_index=9), open_cache()
    assert list(features.fill(files, "", load_mock_encoder)) == list(files)[9:]
    assert [vector[-1] for vector in features.values()] == [get_batch_size()] * 9


def test_each_preprocessing_version_has_separate_entries(tmp_path, cache):
    files = write_images(tmp_path, 1, icc_profile=build_bgr_profile())
    for version in (1, 2):
        open_cache(version).fill(files, "", load_mock_encoder)
    (old,), (new,) = open_cache(1).values(), open_cache(2).values()
    assert new[:3] == pytest.approx(old[2::-1], abs=4)
    assert new[:3] != pytest.approx(old[:3], abs=4)
    assert (cache / "features-siglip-a-224px-pooled-float32-p1").is_dir()


def test_read_only_cache_fails_before_the_encoder_loads_and_only_on_a_miss(
    tmp_path, cache, monkeypatch
):
    def deny_access(*_, **__):
        raise PermissionError(13, "Permission denied")

    files = write_images(tmp_path, 2)
    cached_files = dict(list(files.items())[:1])
    open_cache().fill(cached_files, "", load_mock_encoder)
    monkeypatch.setattr(Path, "mkdir", deny_access)  # Permissions would not stop root.
    assert open_cache().fill(cached_files, "", pytest.fail) == {}
    open_cache().add_features(dict(open_cache()))
    with pytest.raises(UserError, match=f"Cannot write to the cache {cache}:"):
        open_cache().fill(files, "", pytest.fail)


def test_features_are_close_only_in_size_direction_and_norm():
    expected = np.float32([3, 4])
    assert are_features_close(np.float16([3.1, 3.9]), expected)
    for given in ([4, 3], [0.6, 0.8], [3, 4, 0]):
        assert not are_features_close(np.float32(given), expected)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": np.ones((1, 2))}, "must be an .npz with `names`"),
        ({"names": ["a"], "features": np.ones((2, 2))}, r"names \(1,\) and features \(2, 2\)"),
        ({"names": ["a", "b"], "features": [[1.0], [np.nan]]}, "of b .* not finite"),
        ({"names": ["a", "a"], "features": np.ones((2, 2))}, "a more than once"),
        ({"names": np.array(["a"], object), "features": np.ones((1, 2))}, "Object arrays"),
    ],
)
def test_invalid_feature_file_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "features.npz", **arrays)
    with pytest.raises(UserError, match=message):
        read_feature_file(tmp_path / "features.npz")


def test_prepare_names_each_skipped_image(tmp_path, tfcap, cache):
    write_images(tmp_path, 6, truncated_index=0)
    splits = ["train", "train", "train", "val", "test", "", "train"]
    rows = [f"{index}.jpg,A wave,{split}\n" for index, split in enumerate(splits)]
    (tmp_path / "captions.csv").write_text("image,caption,split\n" + "".join(rows * 12))
    stderr = tfcap("prepare", f"--data={tmp_path}", f"--out={tmp_path}/run").err
    assert "0.jpg: damaged or cut off" in stderr
    assert "captions.csv:8: 6.jpg: not found" in stderr
    assert "1 images are in no split" in stderr
    assert "Prepared 2 train, 1 val, 1 test images" in stderr
