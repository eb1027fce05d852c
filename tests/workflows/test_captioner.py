import multiprocessing
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageSequence

import tfcap
from tests.image_files import encode_image
from tfcap.cli.main import main
from tfcap.datasets.shapes import get_shapes_directory
from tfcap.encoders.pretrained import PretrainedEncoder
from tfcap.images.samples import PREPROCESSING_VERSION
from tfcap.workflows.image_models import ExportedModel, ImageModel, RunModel


class ColorModel(ImageModel):
    """Captions an image with its first pixel."""

    preprocessing_version = PREPROCESSING_VERSION
    build_attention_function = ExportedModel.build_attention_function

    def _run_search(self, image_bytes):
        pixels = [tf.io.decode_image(file, 3)[0, 0].numpy().tobytes() for file in image_bytes]
        return tf.constant([[pixel.hex(), ""] for pixel in pixels]), tf.zeros([len(pixels), 2])


class QuadrantEncoder:
    """Gives the mean color and that of each quadrant."""

    def encode_files(self, image_bytes):
        def encode_file(file):
            image = tf.io.decode_png(file, 3)
            cells = tf.reshape(tf.image.resize(image, [2, 2], "area"), [4, 3])
            return tf.concat([tf.reduce_mean(cells, 0, keepdims=True), cells], 0)

        return tf.map_fn(encode_file, image_bytes, fn_output_signature=tf.float32)


@pytest.fixture(scope="module", params=[".", "export"], ids=["run", "export"])
def demo_captioner(demo, request):
    return tfcap.Captioner.load(demo[0] / request.param)


@pytest.fixture
def captioner():
    return tfcap.Captioner(ColorModel())


@pytest.mark.slow
def test_all_input_types_give_the_same_caption(demo_captioner):
    path = get_shapes_directory() / "red_circle_on_white_8.png"
    with Image.open(path) as image, path.open("rb") as file:
        images = [path, str(path), path.read_bytes(), file, image, np.asarray(image)]
        (caption,) = set(demo_captioner.caption([*images, encode_image(image, "TIFF")]))
    assert "red circle" in caption
    assert demo_captioner.caption([]) == []
    assert demo_captioner._model.preprocessing_version == PREPROCESSING_VERSION


@pytest.mark.slow
def test_model_without_attention_refuses_attention_maps(demo_captioner):
    with pytest.raises(tfcap.UserError, match="no attention"):
        demo_captioner.compute_attention_maps([np.zeros((8, 8, 3), np.uint8)])


def test_each_frame_of_an_animation_gets_its_caption(captioner, tmp_path):
    first, *others = (Image.new("RGB", (4, 4), color) for color in ("red", "lime", "blue"))
    first.save(tmp_path / "a.gif", save_all=True, append_images=others)
    with Image.open(tmp_path / "a.gif") as image:
        expected = ["ff0000", "00ff00", "0000ff"]
        assert captioner.caption(ImageSequence.Iterator(image)) == expected
        streamed = captioner.stream_n_best(ImageSequence.Iterator(image))
        assert list(streamed) == [[(text, 0)] for text in expected]


def test_batch_array_is_a_list_of_images_and_a_single_image_is_not(captioner):
    batch = np.ones((2, 4, 4, 3))
    assert captioner.caption(batch) == ["ffffff"] * 2
    for image in (batch[0], "a.jpg", Image.new("L", (4, 4))):
        with pytest.raises(TypeError, match=r"\[image\]"):
            captioner.caption(image)
        with pytest.raises(TypeError, match=r"\[image\]"):
            next(captioner.stream(image))


def test_error_names_the_unreadable_image(captioner, tmp_path):
    valid, closed = Image.new("L", (4, 4)), Image.new("L", (4, 4))
    closed.close()
    for image, message in [
        (b"<html>", r"images\[1\]: not an image"),
        (closed, r"images\[1\]: .*closed"),
        (tmp_path / "a.jpg", "a.jpg: No such file"),
    ]:
        with pytest.raises(tfcap.UserError, match=message):
            captioner.caption([valid, image])


@pytest.mark.parametrize("error", [MemoryError(), tf.errors.ResourceExhaustedError(None, None, "")])
def test_running_out_of_memory_is_a_user_error(captioner, monkeypatch, error):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(ColorModel, "_run_search", raise_error)
    with pytest.raises(tfcap.UserError, match="ran out of memory"):
        captioner.caption([Image.new("L", (4, 4))])


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_use_after_a_fork_is_refused(captioner):
    images = [Image.new("L", (4, 4))]
    captioner.caption(images)

    def check_in_child():
        for call in (lambda: captioner.caption(images), tfcap.Captioner.load):
            with pytest.raises(tfcap.UserError, match=r"forked.*spawn"):
                call()

    child = multiprocessing.get_context("fork").Process(target=check_in_child)
    child.start()
    child.join(timeout=30)
    child.kill()
    assert child.exitcode == 0


def test_warm_up_batch_is_not_empty():
    run_model = Mock(**{"_model.manifest.feature_layout.shape": (5,)})
    RunModel._warm_up_search(run_model)
    assert run_model._model.search_n_best.call_args.args[0].shape == (1, 5)


@pytest.mark.slow
def test_run_on_precomputed_features_cannot_read_images(animal_run):
    with pytest.raises(tfcap.UserError, match="ready-made features"):
        tfcap.Captioner.load(animal_run)


@pytest.mark.slow
def test_attention_maps_have_one_distribution_for_each_token(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(PretrainedEncoder, "load", lambda *_: QuadrantEncoder())
    (data := tmp_path / "data").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(12, 4, 4, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(data / f"{index}.png")
        (data / f"{index}.txt").write_text("Some colored noise.")
    sizes = ["--hidden_size=8", "--embedding_size=8", "--grid_size=2", "--branches=rnn"]
    flags = ["--epochs=1", "--select_by=perplexity", "--beam_size=1"]
    assert main(["train", f"--data={data}", f"--out={tmp_path}/run", *sizes, *flags]) == 0

    captioner, images = tfcap.Captioner.load(tmp_path / "run"), [data / "0.png", data / "1.png"]
    results = captioner.compute_attention_maps(images)
    assert ["".join(result.tokens) for result in results] == captioner.caption(images)
    for tokens, maps in results:
        assert tokens and maps.shape == (len(tokens), 2, 2)
        assert maps.sum(axis=(1, 2)) == pytest.approx(1, abs=1e-4)
    assert not np.array_equal(results[0].maps, results[1].maps)


@pytest.mark.slow
def test_captioner_prints_nothing_and_changes_no_global_setting(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    program = """
import logging, warnings
import tfcap
from PIL import Image
pixel_limit = Image.MAX_IMAGE_PIXELS
captioner = tfcap.Captioner.load(beam_size=1)
filters = list(warnings.filters)
captioner.caption([Image.new("RGB", (8, 8)), Image.new("I;16", (8, 8))])
assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == (pixel_limit, filters)
assert logging.getLogger("absl").level == logging.NOTSET
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")
