import html
import io

import pytest
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from tfcap.records.tfrecords import Records, Reference
from tfcap.runs.directory import RunDirectory
from tfcap.runs.history import EpochRecord
from tfcap.settings import build_settings
from tfcap.training.tensorboard import TensorBoardWriter, escape_markdown


def read_events(log_directory):
    return EventAccumulator(str(log_directory), {"tensors": 0}).Reload()


def read_caption_table(events):
    tensor = events.Tensors("samples/captions")[-1].tensor_proto
    return tensor.string_val[tensor.tensor_shape.dim[1].size :]  # without the header


def write_log(directory, **settings):
    Image.new("RGB", (40, 30), "red").save(directory / "a.png")
    samples, image_paths = [Reference("a.png", 0, ["private"])], {"a.png": directory / "a.png"}
    writer = TensorBoardWriter(directory / "log", build_settings(**settings), samples, image_paths)
    writer.write_history([EpochRecord(1, 1.0, 1.0, 1.0, None, 1.0, 1.0, 1.0, samples=["red"])])
    return read_events(directory / "log")


def test_images_and_human_captions_are_logged_only_with_log_images(tmp_path):
    events = write_log(tmp_path, log_images=True)
    jpeg = events.Tensors("samples/1")[0].tensor_proto.string_val[2]
    assert Image.open(io.BytesIO(jpeg)).format == "JPEG"
    assert read_caption_table(events) == [b"1", b"red", b"private"]

    assert read_caption_table(write_log(tmp_path)) == [b"1", b"red"]
    content = b"".join(file.read_bytes() for file in (tmp_path / "log").iterdir())
    assert jpeg not in content
    assert b"private" not in content


@pytest.mark.slow
def test_a_run_logs_scalars_generated_captions_and_hyperparameters(demo):
    run = RunDirectory(demo[0])
    events, history = read_events(run.tensorboard), run.read_history()
    for tag in ("loss", "gradient_norm", "captions_per_second"):
        values = [(event.step, event.tensor_proto.float_val[0]) for event in events.Tensors(tag)]
        assert values == [(record["epoch"], pytest.approx(record[tag])) for record in history]
    assert "samples/1" not in events.Tags()["tensors"]
    number, generated = read_caption_table(events)[:2]
    human = next(Records(run.records, "val").iterate_references()).captions[0]
    assert number == b"1"
    assert " ".join(human.split()[1:3]) in generated.decode()  # the color and the shape
    (content,) = events.PluginTagToContent("hparams").values()
    assert parse_session_start_info_plugin_data(content).hparams["hidden_size"].number_value == 512


@pytest.mark.parametrize(
    "caption",
    [
        "</script><script>alert(1)</script>",
        '=1+1 "a" & it\'s <b>*b*</b>',
        "كلب يركض.",
        "{{ 7 * 7 }} <!-- 一只狗",
        "# [a](http://b) `c`",
        "1. _d_",
    ],
)
def test_a_caption_is_rendered_as_plain_text(caption):
    rendered = markdown_to_safe_html(escape_markdown(caption))
    rendered = rendered.removeprefix("<p>").removesuffix("</p>")
    assert "<" not in rendered
    assert html.unescape(rendered) == caption
