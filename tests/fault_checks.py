"""Assertions on a run that has recovered from a fault."""

import numpy as np
import safetensors.numpy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.image_files import draw_scene, encode_image
from tfcap.runs.directory import RunDirectory

TIMING_KEYS = ("train_seconds", "captions_per_second")


def read_tree(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def list_staging_paths(directory):
    return list(directory.rglob("*.draft"))


def assert_same_run(directory, reference_run):
    """The runs are bit-identical except for timings."""
    assert read_tree(directory).keys() == read_tree(reference_run).keys()
    assert read_tree(directory / "records") == read_tree(reference_run / "records")
    assert not list_staging_paths(directory)
    for name in ("checkpoint.safetensors", "best.safetensors"):
        np.testing.assert_equal(
            *(safetensors.numpy.load_file(run / name) for run in (directory, reference_run))
        )
    histories = [RunDirectory(run).read_history() for run in (directory, reference_run)]
    without_timings = [
        [epoch | dict.fromkeys(TIMING_KEYS) for epoch in history] for history in histories
    ]
    assert without_timings[0] == without_timings[1]
    events = EventAccumulator(str(directory / "tensorboard")).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == [
        (epoch["epoch"], np.float32(epoch["loss"])) for epoch in histories[1]
    ]


def write_photos(directory, count):
    directory.mkdir()
    for number in range(count):
        (directory / f"{number}.jpg").write_bytes(encode_image(draw_scene(number), "JPEG"))
    rows = "".join(f"{number}.jpg,A wave\n" for number in range(count))
    (directory / "captions.csv").write_text(f"image,caption\n{rows}")
    return directory
