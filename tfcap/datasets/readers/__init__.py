"""Detects the layout of each input and reads its captions into one table. No image is decoded."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from tfcap.datasets.archives import extract_archive, extract_shards, is_archive
from tfcap.datasets.image_lookup import ImageCatalog, create_catalogs
from tfcap.datasets.image_names import URL
from tfcap.datasets.readers import dataframe, formats, split_lists, studies
from tfcap.datasets.readers.aligned_lines import read_name_lists
from tfcap.datasets.readers.cleaning import clean_rows
from tfcap.datasets.readers.columns import FLAG_BY_ROLE, Columns
from tfcap.datasets.readers.directory import DirectoryReader
from tfcap.datasets.readers.name_scopes import qualify_by_split
from tfcap.datasets.readers.rows import NoCaptionsError, Row, Skipped
from tfcap.datasets.readers.table import (
    Entry,
    assign_origin,
    create_caption_finder,
    is_keyed,
    read_caption_table,
)
from tfcap.datasets.source import DataInput, DataSource, describe_input
from tfcap.datasets.split_names import find_splits_in_paths
from tfcap.datasets.text_files import translate_recursion_error, validate_encoding
from tfcap.errors import UserError

URL_SAMPLE_SIZE = 100


class Captions(NamedTuple):
    table: pd.DataFrame  # Its columns are the fields of `Row`.
    skipped: list[Skipped]
    columns: list[Columns]


def read_captions(source: DataSource) -> Captions:
    return concatenate_captions([captions for captions, _ in read_inputs(source)])


def concatenate_captions(parts: Sequence[Captions]) -> Captions:
    return Captions(
        pd.concat([part.table for part in parts], ignore_index=True),
        [entry for part in parts for entry in part.skipped],
        [columns for part in parts for columns in part.columns],
    )


def read_inputs(source: DataSource) -> Iterator[tuple[Captions, ImageCatalog]]:
    """Yields the captions of each of `source.inputs`, and the images that they refer to."""
    _validate_source(source)
    # `--data=train.csv --data=test.csv` names the splits.
    paths = [] if source.split_column == "" else source.data_paths
    splits = find_splits_in_paths(str(path.absolute()) for path in paths)
    catalogs = create_catalogs(source)
    for number, (data, catalog) in enumerate(zip(source.inputs, catalogs, strict=True), 1):
        with translate_recursion_error(describe_input(data)):
            entries = _read_entries(data, source, catalog)
            if len(catalogs) > 1:
                split = splits.get(str(data.absolute())) if isinstance(data, Path) else None
                entries = assign_origin(entries, _get_location_prefix(data, number), split)
            captions = _collect_captions(entries, describe_input(data), source, catalog)
        yield captions, catalog


def _validate_source(source: DataSource) -> None:
    if not source.inputs:
        raise UserError(
            "The run's data was a DataFrame, which is not stored. Give it again as `data`, or "
            "name a caption file with --data."
        )
    for path in source.data_paths:
        if not path.exists():
            raise UserError(f"{path} does not exist. Name a data set's directory or caption file.")
    if len({path.resolve() for path in source.data_paths}) < len(source.data_paths):
        raise UserError("--data names the same path twice. Name each once.")
    if source.image_table and not source.key_column:
        raise UserError("--image_table needs --key_column, the column that both tables have.")
    if source.image_table and not source.image_table.is_file():
        raise UserError(f"--image_table={source.image_table} does not exist.")
    validate_encoding(source.encoding)


def _get_location_prefix(data: DataInput, number: int) -> str:
    """Distinguishes the locations of inputs whose files have the same name."""
    if not isinstance(data, Path):
        return f"input {number}: "
    directory = data if data.is_dir() or is_archive(data) else data.parent
    return f"{directory}/".removeprefix("./")


def _read_entries(data: DataInput, source: DataSource, catalog: ImageCatalog) -> list[Entry]:
    if not isinstance(data, Path):
        table = dataframe.read_table(data, create_caption_finder(source))
        return list(read_caption_table(table, source))
    if is_archive(data):
        return _read_directory(extract_archive(data), source, catalog, container=data)
    if data.is_dir():
        return _read_directory(data, source, catalog)
    is_table = data.suffix.lower() in formats.TABLE_SUFFIXES
    siblings = [] if is_table else sorted(data.parent.glob("*.txt"))
    entries = formats.read_file(data, source, read_name_lists(siblings, source.encoding))
    return list(split_lists.assign_splits(entries, data, source))


def _read_directory(
    directory: Path, source: DataSource, catalog: ImageCatalog, container: Path | None = None
) -> list[Entry]:
    """Reads the directory's archives if its other files have no captions for the images."""
    try:
        entries = DirectoryReader(directory, source, catalog).read_entries()
    except NoCaptionsError:
        if not (shards := extract_shards(directory, container)):
            raise
    else:
        # Beside its shards, img2dataset writes tables that name the images only by URL.
        if not _has_only_unresolved_urls(entries, catalog):
            return entries
        if not (shards := extract_shards(directory, container)):
            return entries
    return DirectoryReader(shards, source, catalog).read_entries()


def _has_only_unresolved_urls(entries: list[Entry], catalog: ImageCatalog) -> bool:
    """True if all references are URLs, most of which match none of the images in `catalog`."""
    references = [entry.image for entry in entries if isinstance(entry, Row)]
    if not all(map(URL.match, references)):
        return False
    sample = references[:URL_SAMPLE_SIZE]
    match_count = sum(bool(catalog.find_names(url)) for url in sample)
    return 2 * match_count < len(sample) and bool(catalog.names)


def _collect_captions(
    entries: list[Entry], input_name: str, source: DataSource, catalog: ImageCatalog
) -> Captions:
    entries = clean_rows(entries)
    rows, skipped, columns = [], [], []
    for entry in studies.join_images(entries, source, catalog) if is_keyed(source) else entries:
        if isinstance(entry, Columns):
            columns.append(entry)
        elif isinstance(entry, Skipped):
            skipped.append(entry)
        elif entry.image:
            rows.append(entry)
        else:
            skipped.append(Skipped(entry.where, "no image is named"))
    if not rows:
        details = f" {skipped[0].where}: {skipped[0].reason}." if skipped else ""
        raise UserError(f"{input_name} holds no captions.{details}")

    table = pd.DataFrame(qualify_by_split(rows, catalog), dtype=object)
    for role, name in (("group", source.group_column), ("category", source.group_by)):
        if name and table[role].isna().all():
            flag = FLAG_BY_ROLE[role]
            raise UserError(f"{input_name} has no values for {flag}={name}. Name a column.")
    return Captions(table, skipped, columns)
