"""Converts a header and cells to rows of captions, whatever the table's file format."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import regex

from tfcap.datasets.groups import canonicalize_identifier
from tfcap.datasets.readers.cells import (
    Cells,
    convert_cell_to_text,
    parse_identifier,
    parse_image_references,
    parse_label,
    parse_literal,
    parse_texts,
)
from tfcap.datasets.readers.cleaning import NULL_MARKERS
from tfcap.datasets.readers.column_names import get_name_stem, normalize_name
from tfcap.datasets.readers.columns import (
    FLAG_BY_ROLE,
    SAMPLE_COLUMNS,
    SAMPLE_ROWS,
    ColumnFinder,
    Columns,
    format_header,
)
from tfcap.datasets.readers.conversations import is_conversation, list_replies
from tfcap.datasets.readers.rows import REJECTED_REASON, Row, Skipped, is_rejection
from tfcap.datasets.readers.split_columns import SplitParser, detect_split_columns
from tfcap.datasets.readers.token_lists import are_token_lists, join_tokens
from tfcap.datasets.source import DataSource
from tfcap.errors import UserError

type Entry = Row | Skipped | Columns

TERMINAL_PUNCTUATION = regex.compile(r"\p{Terminal_Punctuation}[\p{Pe}\p{Quotation_Mark}]*$")
PROSE = regex.compile(r"\p{L}\S*+ \p{L}\S*+ \p{L}|[\p{Han}\p{Hiragana}\p{Thai}]{4}")


class Record(NamedTuple):
    where: str
    cells: Cells


class Table(NamedTuple):
    columns: Columns
    records: Sequence[Record | Skipped]


def assign_origin(entries: list[Entry], prefix: str, split: str | None) -> list[Entry]:
    """Prepends `prefix` to each location, and gives `split` to the rows that have none."""
    if not prefix and not split:
        return entries
    assigned = []
    for entry in entries:
        if isinstance(entry, Row):
            key = prefix + entry.where if entry.key == entry.where else entry.key
            entry = entry._replace(split=entry.split or split, key=key)
        assigned.append(entry._replace(where=prefix + entry.where))
    return assigned


def create_caption_finder(source: DataSource) -> ColumnFinder:
    """With a key column, the images are joined by the key, unless their column is named."""
    names: dict[str, Sequence[str] | None] = {}
    if not is_keyed(source):
        names["image"] = source.image_column or None
    names["caption"] = source.caption_column or None
    if source.key_column:
        names["key"] = source.key_column[:1]
    required_roles = [role for role in ("image", "key", "caption") if role in names]
    return ColumnFinder(names | _get_label_columns(source) | {"review": None}, required_roles)


def create_image_finder(source: DataSource) -> ColumnFinder:
    names = {"image": source.image_column or None, "key": source.key_column[-1:]}
    return ColumnFinder(names | _get_label_columns(source), ["image", "key"])


def is_keyed(source: DataSource) -> bool:
    return bool(source.key_column and (source.image_table or not source.image_column))


def _get_label_columns(source: DataSource) -> dict[str, Sequence[str] | None]:
    names = {"split": source.split_column, "group": source.group_column}
    names["category"] = source.group_by or ""
    return {role: [name] if name else None for role, name in names.items() if name != ""}


def require_label_columns(source: DataSource, *tables: Columns) -> None:
    """Checks that each label column that a flag names is in one of `tables`."""
    for role, names in _get_label_columns(source).items():
        if names and not any(role in columns.roles for columns in tables):
            raise UserError(
                f"{tables[0].where} has no column {names[0]}.{format_header(tables[0].header)} "
                f"Name one with {FLAG_BY_ROLE[role]}."
            )


def read_caption_table(table: Table, source: DataSource) -> Iterator[Entry]:
    if not source.image_table:
        require_label_columns(source, table.columns)
    if not source.caption_column:
        _require_plausible_captions(table)
    return read_rows(table, source)


def _require_plausible_captions(table: Table) -> None:
    """Refuses a detected column that is constant, coded or sparse, if another one has prose."""
    header, indices = table.columns.header, table.columns.get_indices("caption")
    if get_name_stem(header[indices[0]]) in ("caption", "captions"):
        return
    sample = [r.cells for r in islice(table.records, SAMPLE_ROWS) if isinstance(r, Record)]
    if any(is_conversation(parse_literal(cells[indices[0]])) for cells in sample):
        return

    def count_distinct_prose(columns: Iterable[int]) -> int:
        texts = {text for i in columns for cells in sample for text in _parse_strings(cells[i])}
        return sum(bool(PROSE.search(text[:200])) for text in texts)

    prose_count = count_distinct_prose(indices)
    filled_count = sum(any(parse_texts(cells[i]) for i in indices) for cells in sample)
    if prose_count > 1 and 2 * filled_count >= len(sample):
        return
    used_indices = set(table.columns.get_indices(*FLAG_BY_ROLE))
    for index in sorted(set(range(len(header))[:SAMPLE_COLUMNS]) - used_indices):
        if count_distinct_prose([index]) > max(2 * prose_count, 2):
            raise UserError(
                f"{table.columns.where} may have its captions in {header[indices[0]].strip()} or "
                f"in {header[index].strip()}. Name one with --caption_column."
            )


def _parse_strings(cell: Any) -> list[str]:
    return parse_texts(cell) if isinstance(cell, str | list | dict) else []


def read_rows(table: Table, source: DataSource) -> Iterator[Entry]:
    """Yields the columns, then a row for each image and caption of each record."""
    rows = [record.cells for record in table.records if isinstance(record, Record)]
    columns = table.columns
    if source.split_column is None:
        columns = detect_split_columns(columns, rows)
    yield columns
    parser = _RecordParser(columns, rows)
    for record in table.records:
        if isinstance(record, Skipped):
            yield record
        else:
            yield from parser.parse_record(*record)


class _RecordParser:
    def __init__(self, columns: Columns, rows: Sequence[Cells]) -> None:
        self.split_parser = SplitParser(columns, rows)
        self.header, self.caption_values = columns.header, columns.roles.get("caption", [])
        self.used_indices = columns.get_indices()
        self.used_names = [_fold_cell(self.header[index]) for index in self.used_indices]
        self.all_names = set(map(_fold_cell, self.header))
        self.name_index = (columns.get_indices("image") or columns.get_indices("key"))[0]
        self.image_indices = columns.get_indices("image")
        self.review_indices = columns.get_indices("review")
        self.key_indices = columns.get_indices("key")
        self.category_indices = columns.get_indices("category")
        self.token_indices = {
            index
            for index in columns.get_indices("caption")
            if are_token_lists((cells[index] for cells in rows), columns.where)
        }
        self.group_names = {
            index: normalize_name(self.header[index])
            for index in _list_group_indices(columns, rows)
        }

    def parse_record(self, where: str, cells: Cells) -> Iterator[Row | Skipped]:
        if self._is_repeated_header(where, cells):
            yield Skipped(where, "a repeated header")
            return
        if any(is_rejection(self.header[index], cells[index]) for index in self.review_indices):
            yield Skipped(where, REJECTED_REASON)
            return
        images = [name for i in self.image_indices for name in parse_image_references(cells[i])]
        captions = []
        for indices in self.caption_values:
            parts: list[Any] = [
                join_tokens(cells[i]) if i in self.token_indices else parse_literal(cells[i])
                for i in indices
            ]
            if not is_conversation(parts[0]):
                captions += _parse_captions(parts)
                continue
            replies = list_replies(parts[0])
            if len(images) > 1 and len(replies) > 1:
                yield Skipped(where, "the conversation has several images and several replies")
                return
            captions += replies[:1]
            yield from (Skipped(where, "a reply to a follow-up question") for _ in replies[1:])
        yield from self._create_rows(where, cells, images, captions)

    def _create_rows(
        self, where: str, cells: Cells, images: list[str], captions: list[str]
    ) -> Iterator[Row]:
        key = next((parse_identifier(cells[index]) for index in self.key_indices), None)
        category = next((parse_label(cells[index]) for index in self.category_indices), None)
        groups = [(name, parse_identifier(cells[i])) for i, name in self.group_names.items()]
        identifiers = tuple((name, value) for name, value in groups if value)
        if not (images or captions or key or category or identifiers):
            return
        split = self.split_parser.parse_split(where, cells)
        key = key or (where if len(images) > 1 else None)
        group = groups[0][1] if groups else None
        for caption in captions or [""]:
            for image in dict.fromkeys(images) or [""]:
                yield Row(image, caption, where, split, None, key, group, category, (), identifiers)

    def _is_repeated_header(self, where: str, cells: Cells) -> bool:
        """Concatenated files each bring their header."""
        first_cell = cells[self.name_index]
        if not isinstance(first_cell, str) or _fold_cell(first_cell) not in self.all_names:
            return False
        names = [_fold_cell(convert_cell_to_text(cells[i])) for i in self.used_indices]
        if names == self.used_names:
            return True
        if len(set(names) - {""}) == len(names) and self.all_names.issuperset(names):
            raise UserError(
                f"{where} repeats the header with the columns in another order. Save each part "
                "as a separate file, and give --data for each."
            )
        return False


def _fold_cell(text: str) -> str:
    return text.strip(' "\ufeff').casefold()


def _list_group_indices(columns: Columns, rows: Sequence[Cells]) -> list[int]:
    """Returns the group columns by priority. Those without any identifier come last."""

    def is_empty(index: int) -> bool:
        return not any(canonicalize_identifier(parse_label(cells[index]) or "") for cells in rows)

    return sorted((index for (index,) in columns.roles.get("group", [])), key=is_empty)


def _parse_captions(parts: list[Any]) -> list[str]:
    texts = [text for part in parts for text in parse_texts(part)]
    if len(parts) > 1:
        texts = [text for text in texts if text.strip() not in NULL_MARKERS]
    if len(parts) == 1 or not texts:
        return texts
    # Each section of a report ends a sentence, whether or not its author typed the full stop.
    *sections, last_section = map(str.strip, texts)
    sentences = (text if TERMINAL_PUNCTUATION.search(text) else f"{text}." for text in sections)
    return [" ".join([*sentences, last_section])]
