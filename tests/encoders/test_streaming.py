import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageSequence

from tests.image_files import draw_scene, encode_image
from tfcap.encoders.streaming import map_images

LEVELS = list(range(0, 200, 10))


def read_first_samples(files):
    return [int(tf.io.decode_image(file)[0, 0, 0]) for file in files]


def iterate_frames():
    first, *others = (Image.new("L", (4, 4), level) for level in LEVELS)
    contents = encode_image(first, "TIFF", save_all=True, append_images=others)
    return ImageSequence.Iterator(Image.open(io.BytesIO(contents)))


def iterate_reused_array():
    array = np.zeros((4, 4, 3), np.uint8)
    for level in LEVELS:
        array.fill(level)
        yield array


def iterate_temporary_files():
    for level in LEVELS:
        with io.BytesIO(encode_image(Image.new("L", (4, 4), level))) as file:
            yield file


@pytest.mark.parametrize("iterate", [iterate_frames, iterate_reused_array, iterate_temporary_files])
def test_each_image_is_read_before_the_iterator_changes_it(iterate):
    assert list(map_images(read_first_samples, iterate())) == LEVELS


def test_unreadable_images_fail_separately():
    valid, truncated = encode_image(Image.new("L", (4, 4), 7)), encode_image(draw_scene(0))[:999]
    results = map_images(read_first_samples, [valid, truncated, b"<html>", valid])
    expected = ["7", "damaged or cut off", "not an image in a format that tfcap reads", "7"]
    assert list(map(str, results)) == expected


@pytest.mark.parametrize("suffix_length", [0, 999], ids=["all valid", "one damaged"])
def test_error_of_the_model_is_not_reported_as_a_damaged_image(suffix_length):
    contents = encode_image(draw_scene(0))
    with pytest.raises(tf.errors.InvalidArgumentError, match="reshape"):
        images = [contents, contents[: len(contents) - suffix_length]]
        list(map_images(lambda files: tf.reshape(files, [5]), images))


def test_batch_is_halved_when_memory_runs_out():
    def read_small_batch(files):
        if len(files) > 3:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM")
        return read_first_samples(files)

    assert list(map_images(read_small_batch, iterate_reused_array())) == LEVELS
