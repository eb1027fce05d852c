import codecs

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from tfcap.storage import snapshots
from tfcap.storage.protected_files import ModifiedFileError, read_metadata, replace_if_unmodified
from tfcap.storage.spreadsheets import escape_cell
from tfcap.storage.text_files import find_encoding, read_text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("latin-1", "café"),
        ("windows-1252", "“café”"),
        ("cp932", "犬が走る①"),
        ("euc_kr", "개"),
        ("cp850", "größe"),
        ("mac_roman", "café"),
        ("utf_16_be", "犬"),
        ("utf-32", "犬"),
        ("UTF-8-SIG", "犬"),
    ],
)
def test_encoding_names_work_and_a_byte_order_mark_wins(tmp_path, encoding, text):
    file = tmp_path / "captions.txt"
    for content in (text.encode(encoding), codecs.BOM_UTF8 + text.encode(), text.encode("utf-16")):
        file.write_bytes(content)
        assert read_text(file, encoding) == text


@pytest.mark.parametrize("name", ["", "klingon", "zlib", "rot13", "undefined", "a\0"])
def test_name_of_no_text_encoding_is_not_found(name):
    assert find_encoding(name) is None


def write_protected(path, text, metadata=None):
    with replace_if_unmodified(path, metadata) as staged_path:
        staged_path.write_text(text)


def test_edited_file_is_replaced_only_by_the_same_content(tmp_path):
    write_protected(path := tmp_path / "table.csv", "first")
    write_protected(path, "second")
    path.write_text("edited")
    with pytest.raises(ModifiedFileError):
        write_protected(path, "third")
    assert path.read_text() == "edited"
    write_protected(path, "edited")


def test_metadata_belongs_to_the_content(tmp_path):
    write_protected(path := tmp_path / "table.csv", "first", {"model": "a b\n"})
    write_protected(path, "second", {"model": "c"})
    assert read_metadata(path) == {"model": "c"}
    path.write_text("first")  # as after a kill before the rename
    assert read_metadata(path) == {"model": "a b\n"}
    path.write_text("edited")
    assert read_metadata(path) == {}


@given(st.text(st.sampled_from("=+-@;'\\a \r\n\udce9")))
def test_escaping_a_cell_is_idempotent(text):
    escaped = escape_cell(text)
    assert escape_cell(escaped) == escaped
    assert not escaped.lstrip().startswith(tuple("=+-@"))


def test_snapshot_with_deeply_nested_metadata_is_corrupt(tmp_path):
    arrays, notes = {"weights": np.zeros(1)}, "[" * 1_000_000
    metadata = {"notes": notes, "crc32": snapshots._compute_checksum(arrays, notes)}
    safetensors.numpy.save_file(arrays, path := tmp_path / "best.safetensors", metadata)
    with pytest.raises(snapshots.CorruptSnapshotError):
        snapshots.read_snapshot(path)
