"""Files beside a caption file that give the splits: a list for each, or one table of all."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from tfcap.datasets.image_names import CAPTION_NUMBER, NameIndex, is_image_name
from tfcap.datasets.readers import formats
from tfcap.datasets.readers.columns import ColumnFinder
from tfcap.datasets.readers.rows import NoCaptionsError, Row
from tfcap.datasets.readers.table import Entry, read_rows
from tfcap.datasets.source import DataSource
from tfcap.datasets.split_names import (
    SPLIT_NAMES,
    find_split_name,
    find_splits_in_paths,
    parse_split_component,
)
from tfcap.datasets.text_files import read_text_file
from tfcap.errors import UserError

LIST_DIRECTORIES = (".", "splits", "split", "lists", "ImageSets", "ImageSets/Main")
LIST_SUFFIXES = (".txt", ".lst", ".csv", ".tsv")
SUFFIXES = (*LIST_SUFFIXES, ".json", ".xlsx")
SPLIT_TABLE_NAME = re.compile(r"(\w+[_-])?splits?\.(csv|tsv|json|xlsx)", re.IGNORECASE)


def assign_splits(entries: Iterable[Entry], file: Path, source: DataSource) -> Iterator[Entry]:
    """Gives each row without a split the split of the list that names its image."""
    entries = list(entries)
    is_complete = all(entry.split for entry in entries if isinstance(entry, Row))
    listings: dict[str, dict[str, Path]] = defaultdict(dict)  # by image and split
    if not is_complete and source.split_column != "":
        for name, split, list_file in _read_listings(file, source):
            listings[name].setdefault(split, list_file)
    index = NameIndex(listings)

    @cache
    def find_split(image: str) -> str | None:
        names = index.find_matches(CAPTION_NUMBER.sub("", image.strip()))
        if len(names) != 1:
            return None
        if len(files := listings[names[0]]) > 1:
            file_names = " and ".join(file.name for file in files.values())
            raise UserError(f"{names[0]} is in both {file_names}. Keep it in one.")
        return next(iter(files))

    for entry in entries:
        if listings and isinstance(entry, Row) and not entry.split:
            entry = entry._replace(split=find_split(entry.image))
        yield entry


def _read_listings(caption_file: Path, source: DataSource) -> list[tuple[str, str, Path]]:
    """Returns each image, its split and its list, from the first directory that has any."""
    for name in LIST_DIRECTORIES:
        directory = caption_file.parent / name
        files = sorted(path for suffix in SUFFIXES for path in directory.glob(f"[!.]*{suffix}"))
        lists = _find_lists(files)
        if caption_file in lists:
            return []
        listings = [
            (image, split, file)
            for file, split in lists.items()
            for image in _read_list(file, source.encoding)
        ] or [
            (image, split, file)
            for file in files
            if SPLIT_TABLE_NAME.fullmatch(file.name) and file != caption_file
            for image, split in _read_split_table(file, source)
        ]
        if listings:
            return listings
    return []


def _find_lists(files: list[Path]) -> dict[Path, str]:
    """A lone list must be named like `test.txt`. `birds_test.csv` needs a sibling split."""
    for suffix in LIST_SUFFIXES:
        names = {file.name: file for file in files if file.suffix.lower() == suffix}
        splits = find_splits_in_paths(filter(parse_split_component, names))
        lists = {names[name]: split for name, split in splits.items() if split}
        if len(set(lists.values())) < 2:
            lists = {}
        if suffix == ".txt":
            for file in names.values():
                if name := find_split_name(file.stem.removeprefix("Flickr_8k.")):
                    lists.setdefault(file, SPLIT_NAMES[name])
        if lists := {file: lists[file] for file in sorted(lists) if file.is_file()}:
            return lists
    return {}


def _read_list(file: Path, encoding: str) -> Iterator[str]:
    """A line is a name or an id. A file name may have a label or other cells beside it."""
    for line in filter(None, map(str.strip, read_text_file(file, encoding).split("\n"))):
        cells = [cell.strip(' "') for cell in re.split("[\t,;]", line)]
        if is_image_name(line) and file.suffix.lower() == ".txt":
            yield line
        elif name := next(filter(is_image_name, [*cells, line.split()[0]]), None):
            yield name
        elif file.suffix.lower() == ".txt" or (len(cells) == 1 and re.search(r"\d", line)):
            yield line


def _read_split_table(file: Path, source: DataSource) -> list[tuple[str, str]]:
    finder = ColumnFinder({"image": None, "split": None}, ["image", "split"])
    try:
        entries = read_rows(formats.read_table(file, finder, source.encoding), source)
    except NoCaptionsError:
        return []
    return [(row.image, row.split) for row in entries if isinstance(row, Row) and row.split]
