"""A table in delimited text, such as CSV or TSV, written by a program or by hand."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfcap.datasets.image_names import is_image_name
from tfcap.datasets.limits import MAX_TEXT_BYTES
from tfcap.datasets.readers.columns import HEADER_SEARCH_ROWS, ColumnFinder, Columns
from tfcap.datasets.readers.rows import Skipped
from tfcap.datasets.readers.table import Record, Table

DELIMITERS = "\t,;|"


def read_table(file: Path, text: str, finder: ColumnFinder) -> Table:
    lines = text.split("\n")
    top_rows = {delimiter: _parse_top_rows(lines, delimiter) for delimiter in DELIMITERS}
    if not (headers := finder.search_headers(top_rows, file.name)):
        first_rows = [row for rows in top_rows.values() for row in rows[:3] if row[1:]]
        raise finder.create_error(file, first_rows)
    delimiter = min(headers, key=lambda delimiter: headers[delimiter][0] or HEADER_SEARCH_ROWS + 1)
    header_number, columns = headers[delimiter]
    with _allow_long_fields():
        parser = _LineParser(lines, delimiter, columns)
        return Table(columns, list(parser.parse_records(file.name, header_number)))


@contextmanager
def _allow_long_fields() -> Iterator[None]:
    """A long cell must be parsed as one cell, to be skipped as one. The limit is process-wide."""
    previous_limit = csv.field_size_limit(MAX_TEXT_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def _parse_top_rows(lines: list[str], delimiter: str) -> list[list[str]]:
    return [
        next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
        for line in lines[:HEADER_SEARCH_ROWS]
    ]


class _LineParser:
    """Parses well-formed quotes as CSV, and keeps other quotes as text.

    With `csv` alone, one unclosed quote would merge all following rows into its cell.
    """

    def __init__(self, lines: list[str], delimiter: str, columns: Columns) -> None:
        self.lines, self.delimiter, self.width = lines, delimiter, len(columns.header)
        self.name_index = (columns.get_indices("image") or columns.get_indices("key"))[0]
        captions = columns.get_indices("caption")
        self.min_width = max([self.name_index, *captions[:1]]) + 1
        is_last = len(captions) == 1 and not "".join(columns.header[captions[0] + 1 :]).strip()
        self.trailing_caption_index = captions[0] if is_last else None

    def parse_records(self, file_name: str, start: int) -> Iterator[Record | Skipped]:
        is_header_quoted = start > 0 and '"' in self.lines[start - 1]
        unclosed_until = 0  # Lines that one unclosed quote spanned are not scanned again.
        while start < len(self.lines):
            raw_cells = self.lines[start].split(self.delimiter)
            cells, end = raw_cells, start + 1
            if '"' in self.lines[start]:
                stop = start + 1 if start < unclosed_until else len(self.lines)
                parsed_cells, end = self._parse_quoted_record(start, stop)
                if parsed_cells is None:
                    unclosed_until, end = max(unclosed_until, end - 1), start + 1
                elif is_header_quoted or not self._has_literal_quotes(raw_cells, parsed_cells):
                    cells = parsed_cells
            where, start = f"{file_name}:{start + 1}", end
            if not "".join(cells).strip():
                continue
            cells = self._merge_extra_cells(cells, raw_cells)
            if self.min_width <= len(cells) <= self.width:
                yield Record(where, cells + [""] * (self.width - len(cells)))
            else:
                yield Skipped(where, f"its cells do not fit the table's {self.width} columns")

    def _parse_quoted_record(self, start: int, stop: int) -> tuple[list[str] | None, int]:
        """Returns the cells of the record at line `start` if it is well formed, and its end."""

        def iterate_lines() -> Iterator[str]:
            for index in range(start, stop):
                if index > start and self._is_record_start(self.lines[index]):
                    return
                yield self.lines[index] + "\n"

        reader = csv.reader(
            iterate_lines(), delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        try:
            return next(reader), start + reader.line_num
        except csv.Error:
            pass
        # A space after the closing quote is a typo, and does not make the quotes literal.
        line = self.lines[start].rstrip(" ")
        if reader.line_num == 1 and line != self.lines[start]:
            self.lines[start] = line
            return self._parse_quoted_record(start, start + 1)
        return None, start + reader.line_num

    def _is_record_start(self, line: str) -> bool:
        """Distinguishes a record after an unclosed quote from a line break inside a cell."""
        cells = line.split(self.delimiter)
        if len(cells) < self.width or '"' in "".join(cells[: self.name_index]):
            return False
        name = cells[self.name_index]
        return is_image_name(name) or bool(self.delimiter == "\t" and re.fullmatch(r"\d+", name))

    def _has_literal_quotes(self, raw_cells: list[str], parsed_cells: list[str]) -> bool:
        """In TSV, quotes that no CSV writer would have needed belong to the caption."""
        return (
            self.delimiter == "\t"
            and len(raw_cells) == len(parsed_cells) > self.name_index
            and '"' not in raw_cells[self.name_index]
            and not re.search('[,;"\n]', "".join(parsed_cells))
        )

    def _merge_extra_cells(self, cells: list[str], raw_cells: list[str]) -> list[str]:
        """Drops empty cells past the last column, and rejoins a caption with unquoted commas."""
        if len(cells) <= self.width:
            return cells
        while not cells[-1].strip():
            cells = cells[:-1]
        if (index := self.trailing_caption_index) is None or len(cells) <= index + 1:
            return cells + [""] * (self.width - len(cells))
        is_unquoted_line = '"' not in "".join(raw_cells[:index]) and "\n" not in "".join(cells)
        caption = self.delimiter.join((raw_cells if is_unquoted_line else cells)[index:])
        return [*cells[:index], caption.rstrip(self.delimiter + " ")]
