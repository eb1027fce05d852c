"""The demo's export in a session of TensorFlow 2.20, on which the server is built."""

import numpy as np
import pytest

from tests.export.checks import assert_servable, inspect_export, read_evaluated_captions
from tests.image_files import OVERSIZED_SIDE, build_oversized_files, encode_red_square, patch_bytes
from tfcap.datasets.shapes import get_shapes_directory

pytestmark = pytest.mark.slow

UNREADABLE = {
    "empty": (b"", "no image of a known format"),
    "page.html": (b"<html>Not found</html>", "no image of a known format"),
    "a.tiff": (encode_red_square(8, "TIFF"), "TIFF. Send JPEG"),
    "cut.png": (encode_red_square(64, "PNG")[:60], "Invalid PNG"),
    "top_down.bmp": (
        patch_bytes(encode_red_square(8, "BMP"), 18, "<2i", OVERSIZED_SIDE, -OVERSIZED_SIDE),
        "scale it down",
    ),
}
for name, contents in build_oversized_files().items():
    if not name.endswith("tif"):
        UNREADABLE[name] = contents, "scale it down"


@pytest.fixture(scope="module")
def observed(demo, tmp_path_factory):
    invalid_directory = tmp_path_factory.mktemp("bad")
    for name, (contents, _) in UNREADABLE.items():
        (invalid_directory / name).write_bytes(contents)
    images = [get_shapes_directory() / name for name in read_evaluated_captions(demo[0])]
    return inspect_export(demo[0] / "export/1", invalid_directory, images)


def test_graph_meets_the_servers_requirements(observed):
    assert_servable(observed)
    inputs, outputs = (
        {"image_bytes": ["string", -1]},
        {"caption": ["string", -1], "score": ["float32", -1]},
    )
    assert observed["signatures"] == {
        "serving_default": inputs | outputs,
        "from_features": {"features": ["float32", -1, 768]} | outputs,
        "n_best": inputs | {"captions": ["string", -1, 16], "scores": ["float32", -1, 16]},
    }


def test_captions_equal_those_of_evaluate(observed, demo):
    captions, n_best = observed["serving_default"]["caption"], observed["n_best"]
    assert captions == list(read_evaluated_captions(demo[0]).values())
    assert [beam[0] for beam in n_best["captions"]] == captions[:2]
    assert np.all(np.diff(n_best["scores"]) <= 0)


def test_empty_batch_returns_empty_outputs(observed):
    assert observed["empty"] == [{"caption": [], "score": []}, {"captions": [], "scores": []}]


def test_invalid_file_is_rejected_before_decoding(observed):
    for name, (_, reason) in UNREADABLE.items():
        assert reason in observed["errors"][name]["error"], name
    assert observed["memory_growth"] < OVERSIZED_SIDE**2 // 4


def test_concurrent_responses_equal_serial_responses(observed):
    assert observed["changed_responses"] == 0
