"""Finds and parses the columns of a table that give its splits."""

import re
from collections import Counter
from collections.abc import Sequence

from tfcap.datasets.readers.booleans import parse_boolean
from tfcap.datasets.readers.cells import Cells, parse_label
from tfcap.datasets.readers.column_names import get_name_stem
from tfcap.datasets.readers.columns import SAMPLE_COLUMNS, SAMPLE_ROWS, Columns
from tfcap.datasets.split_names import find_split_name, map_names_to_splits, parse_split_name
from tfcap.errors import UserError

GENERIC_NAME = re.compile(r"\w*(split|partition|subset)\w*|(data)?set|fold|phase|usage")
FLAG_NAME = re.compile(r"(is|in)?(?P<split>train(ing)?|val(idation)?|test)(set|image)?")
MIN_NAMED_FRACTION = 0.8  # The other values are refused as misspellings.


def is_split_candidate(column_name: str) -> bool:
    """Tells which columns to read of a format that is read by column."""
    stem = get_name_stem(column_name)
    return bool(GENERIC_NAME.fullmatch(stem) or FLAG_NAME.fullmatch(stem))


def detect_split_columns(columns: Columns, rows: Sequence[Cells]) -> Columns:
    """Adds the role `split` for a column of split names, or `split flag` for Boolean columns."""
    if "split" in columns.roles:
        return columns
    header = columns.header
    unused = sorted(set(range(len(header))[:SAMPLE_COLUMNS]) - set(columns.get_indices()))
    if indices := [index for index in unused if _has_split_names(header[index], index, rows)]:
        if len({tuple(parse_label(cells[index]) for cells in rows) for index in indices}) > 1:
            names = " and ".join(header[index].strip() for index in indices)
            raise UserError(f"{columns.where} has splits in {names}. Name one with --split_column.")
        return columns._replace(roles=columns.roles | {"split": [indices[:1]]})
    flags = {
        index: match
        for index in unused
        if (match := FLAG_NAME.fullmatch(get_name_stem(header[index])))
        and {parse_boolean(cells[index]) for cells in rows if parse_label(cells[index])}
        in ({True}, {True, False})
    }
    # A lone column `test` may record a test's result.
    if len(flags) > 1 or any(match[1] for match in flags.values()):
        return columns._replace(roles=columns.roles | {"split flag": [[index] for index in flags]})
    return columns


def _has_split_names(column_name: str, index: int, rows: Sequence[Cells]) -> bool:
    is_generic = bool(GENERIC_NAME.fullmatch(get_name_stem(column_name)))
    sample = (cells[index] for cells in rows[:SAMPLE_ROWS])
    if not (is_generic or any(isinstance(cell, str) and find_split_name(cell) for cell in sample)):
        return False
    counts = Counter(find_split_name(text) for cells in rows if (text := parse_label(cells[index])))
    unnamed_count = counts.pop(None, 0)
    splits = set(map_names_to_splits(set(filter(None, counts))).values())
    if counts.total() <= MIN_NAMED_FRACTION * (counts.total() + unnamed_count):
        return False
    return ("train" in splits and len(splits) > 1) or (is_generic and not unnamed_count)


class SplitParser:
    def __init__(self, columns: Columns, rows: Sequence[Cells]) -> None:
        self.indices = columns.get_indices("split")
        labels = {parse_label(cells[index]) or "" for index in self.indices for cells in rows}
        self.splits = map_names_to_splits(set(filter(None, map(find_split_name, labels))))
        self.split_by_flag = {
            index: parse_split_name(match["split"], columns.where)
            for index in columns.get_indices("split flag")
            if (match := FLAG_NAME.fullmatch(get_name_stem(columns.header[index])))
        }

    def parse_split(self, where: str, cells: Cells) -> str | None:
        if self.indices:
            return parse_split_name(parse_label(cells[self.indices[0]]) or "", where, self.splits)
        if not self.split_by_flag:
            return None
        splits = [split for i, split in self.split_by_flag.items() if parse_boolean(cells[i])]
        if len(splits) > 1:
            raise UserError(f"{where} is in both {splits[0]} and {splits[1]}. Keep it in one.")
        # The rows that `is_train` does not mark are the test split.
        return next(iter(splits), "test" if [*self.split_by_flag.values()] == ["train"] else None)
