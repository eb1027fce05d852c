"""Every layout reads back the examples that were written, however its text files were saved."""

import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.datasets.layout_writers import LAYOUT_WRITERS, encode_png
from tfcap.datasets.examples import read_examples
from tfcap.datasets.source import DataSource

STEMS = st.builds("p{}x".format, st.text("abc019 _-,é狗'", max_size=5))
CAPTIONS = st.builds(
    "A {} dog{}".format, *[st.text(" ,;|\"'\\#.:{}0aZé狗कि🐕", max_size=12)] * 2
).map(str.strip)
TEXT_SUFFIXES = (".csv", ".txt", ".json", ".jsonl", ".en")
SAVE_FUNCTIONS = {
    "Notepad": lambda text: text.replace("\n", "\r\n").rstrip().encode("utf-8-sig"),
    "PowerShell": lambda text: (text + "\n").replace("\n", "\r\n").encode("utf-16"),
    "macOS": lambda text: unicodedata.normalize("NFD", text).replace("\n", "\r").encode(),
}


def assert_reads_back(data, captions):
    table = read_examples(DataSource(data)).table
    actual = zip((path.read_bytes() for path in table["path"]), table["caption"], strict=True)
    expected = [
        (encode_png(number), " ".join(unicodedata.normalize("NFC", caption).split()))
        for number, caption in enumerate(captions.values())
    ]
    assert sorted(actual) == sorted(expected)


def write_layout(name, directory, captions):
    data = LAYOUT_WRITERS[name](directory, captions)
    return directory if data is None else data


@pytest.mark.parametrize("layout", LAYOUT_WRITERS)
@settings(max_examples=5)
@given(captions=st.dictionaries(STEMS, CAPTIONS, min_size=3, max_size=4))
def test_layout_round_trips(tmp_path_factory, layout, captions):
    assert_reads_back(write_layout(layout, tmp_path_factory.mktemp("layout"), captions), captions)


@pytest.mark.parametrize("layout", LAYOUT_WRITERS)
def test_layout_is_independent_of_text_editor(tmp_path, layout):
    captions = {"café": 'A "café", shut.', "b": "None", "c 1": "2 dogs; one is wet"}
    data = write_layout(layout, tmp_path, captions)
    texts = {path: path.read_text() for path in tmp_path.rglob("*") if path.suffix in TEXT_SUFFIXES}
    for save in SAVE_FUNCTIONS.values():
        for path, text in texts.items():
            path.write_bytes(save(text))
        assert_reads_back(data, captions)


def count_function_calls(function, *arguments):
    call_count = 0

    def count_call(*_):
        nonlocal call_count
        call_count += 1

    sys.setprofile(count_call)
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return call_count


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["parallel_directories", "webdataset", "parquet_with_images"])
def test_function_calls_grow_linearly_with_image_count(tmp_path, layout):
    call_counts = []
    for image_count in (3, 20, 200):  # The first call also imports modules.
        captions = {str(number): f"Image {number}" for number in range(image_count)}
        data = write_layout(layout, tmp_path / str(image_count), captions)
        call_counts.append(count_function_calls(read_examples, DataSource(data)))
    assert call_counts[2] < 11 * call_counts[1]
