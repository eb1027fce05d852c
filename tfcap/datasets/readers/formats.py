"""Passes one caption file to the reader of its format."""

from collections.abc import Iterable
from pathlib import Path

from tfcap.datasets.readers import (
    aligned_lines,
    coco,
    delimited,
    flickr,
    json_table,
    karpathy,
    workbook,
)
from tfcap.datasets.readers.aligned_lines import NameLists
from tfcap.datasets.readers.columns import ColumnFinder
from tfcap.datasets.readers.rows import NoCaptionsError
from tfcap.datasets.readers.table import Entry, Table, create_caption_finder, read_caption_table
from tfcap.datasets.source import DataSource
from tfcap.datasets.text_files import read_text_file, translate_recursion_error

PLAIN_TEXT_SUFFIXES = (".txt", ".token", *aligned_lines.LANGUAGE_SUFFIXES)
BINARY_SUFFIXES = (".parquet", *workbook.SUFFIXES)
TABLE_SUFFIXES = (".csv", ".tsv", *json_table.SUFFIXES, *BINARY_SUFFIXES)
SUFFIXES = (*TABLE_SUFFIXES, *PLAIN_TEXT_SUFFIXES)


def read_file(file: Path, source: DataSource, name_lists: NameLists) -> list[Entry]:
    with translate_recursion_error(file):
        return list(_read_entries(file, source, name_lists))


def _read_entries(file: Path, source: DataSource, name_lists: NameLists) -> Iterable[Entry]:
    finder = create_caption_finder(source)
    if file.suffix.lower() in BINARY_SUFFIXES:
        return read_caption_table(read_table(file, finder, source.encoding, source.sheet), source)
    text = _read_nonempty_text(file, source.encoding)
    if file.suffix.lower() in json_table.SUFFIXES:
        document = json_table.parse_document(file, text)
        for layout in (coco, karpathy):
            if layout.is_layout(document):
                return layout.read_rows(file, document, source)
        return read_caption_table(json_table.read_table(file, document, finder), source)
    try:
        return read_caption_table(delimited.read_table(file, text, finder), source)
    except NoCaptionsError:
        if has_named_columns(source):
            raise
        if file.suffix.lower() not in TABLE_SUFFIXES and (
            name_list := aligned_lines.find_name_list(file, text, name_lists)
        ):
            return aligned_lines.read_rows(file, text, name_lists[name_list])
        if not flickr.starts_with_name(text):
            raise
        return flickr.read_rows(file, text)


def has_named_columns(source: DataSource) -> bool:
    """If the user names columns, only a table can hold the captions."""
    return bool(source.image_column or source.caption_column or source.key_column)


def read_table(file: Path, finder: ColumnFinder, encoding: str, sheet: str | None = None) -> Table:
    suffix = file.suffix.lower()
    if suffix == ".parquet":
        from tfcap.datasets.readers import parquet  # slow to import, and seldom needed

        return parquet.read_table(file, finder)
    if suffix in workbook.SUFFIXES:
        return workbook.read_table(file, finder, sheet)
    text = _read_nonempty_text(file, encoding)
    if suffix in json_table.SUFFIXES:
        return json_table.read_table(file, json_table.parse_document(file, text), finder)
    return delimited.read_table(file, text, finder)


def _read_nonempty_text(file: Path, encoding: str) -> str:
    text = read_text_file(file, encoding)
    if not text or text.isspace():
        raise NoCaptionsError(f"{file} is empty. Name a file of captions.")
    return text
