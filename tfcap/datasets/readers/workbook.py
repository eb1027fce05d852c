"""A table on a sheet of an Excel workbook."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from tfcap.datasets.limits import check_bytes, check_count
from tfcap.datasets.readers.cells import convert_cell_to_text
from tfcap.datasets.readers.columns import HEADER_SEARCH_ROWS, ColumnFinder, Columns
from tfcap.datasets.readers.table import Record, Table
from tfcap.datasets.split_names import find_splits_in_paths
from tfcap.errors import UserError, suggest_name

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")  # the last two get a message
FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]+)(\d+)[^<>]*+(?<!/)>""")
SHARED_TEXT = re.compile(rb"""\st=["']s["'][^<>]*+><(?:\w+:)?v>(\d+)""")


def read_table(file: Path, finder: ColumnFinder, sheet: str | None) -> Table:
    try:
        _check_size(file)
        sheets = dict(_read_sheets(file, sheet))
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(
            f"{file} is damaged, has a password or is not a workbook. Save it as .xlsx or CSV."
        ) from error
    top_rows = {
        name: [list(map(convert_cell_to_text, row)) for row in rows[:HEADER_SEARCH_ROWS]]
        for name, rows in sheets.items()
    }
    if not (headers := finder.search_headers(top_rows, file.name)):
        raise finder.create_error(file, [row for rows in top_rows.values() for row in rows[:3]])
    if len(headers) > 1:
        return _concatenate_split_sheets(file, sheets, headers)
    ((name, (start, columns)),) = headers.items()
    rows = enumerate(sheets[name][start:], start + 1)
    return Table(columns, [Record(f"{file.name}:{number}", row) for number, row in rows])


def _concatenate_split_sheets(
    file: Path, sheets: dict[str, list[list[Any]]], headers: dict[str, tuple[int, Columns]]
) -> Table:
    """Adds each sheet's name as a column, whose values then give the splits."""
    (_, columns), *others = headers.values()
    splits = find_splits_in_paths(headers)
    is_split_layout = bool(splits) and all(splits.values())
    if not is_split_layout or any(other.header != columns.header for _, other in others):
        raise UserError(f"{file} has the sheets {' and '.join(headers)}. Name one with --sheet.")
    records = [
        Record(f"{file.name}: {name}:{number}", [*row, splits[name]])
        for name, (start, _) in headers.items()
        for number, row in enumerate(sheets[name][start:], start + 1)
    ]
    return Table(columns._replace(header=[*columns.header, "sheet (split)"]), records)


def _read_sheets(file: Path, sheet_name: str | None) -> Iterator[tuple[str, list[list[Any]]]]:
    with file.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
        if sheet_name and sheet_name not in book.sheet_names:
            raise UserError(
                f"{file} has no sheet {sheet_name}. {suggest_name(sheet_name, book.sheet_names)}"
            )
        visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        for name in [sheet_name] if sheet_name else visible:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            rows = sheet.to_python(skip_empty_area=False)
            # A cell merged downwards, such as an image beside its five captions, fills each row.
            for (top, left), (bottom, _) in sheet.merged_cell_ranges:
                for row in rows[top + 1 : bottom + 1]:
                    row[left : left + 1] = rows[top][left : left + 1]
            yield name, rows


def _check_size(file: Path) -> None:
    """calamine allocates every cell up to the last, and copies a shared string for each use."""
    check_bytes(file, file.stat().st_size)
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise UserError(f"{file} is not in a format that tfcap reads. Save it as .xlsx or CSV.")
        parts = [part for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))]
        check_bytes(file, sum(part.file_size for part in parts))
        lengths: list[int] = []
        for part in parts:
            if part.filename.lower().endswith("sharedstrings.xml"):
                lengths = [len(item) for item in re.split(rb"</(?:\w+:)?si>", archive.read(part))]
        cell_count = text_bytes = 0
        for sheet in (archive.read(part) for part in parts if "worksheets/" in part.filename):
            width = height = 0
            for cell in FILLED_CELL.finditer(sheet):
                width, height = (
                    max(width, _parse_column_letters(cell[1])),
                    max(height, int(cell[2])),
                )
            cell_count += width * height
            uses = (int(use[1]) for use in SHARED_TEXT.finditer(sheet))
            text_bytes += sum(lengths[use] for use in uses if use < len(lengths))
    check_count(
        file, cell_count, "cells", "Clear any stray cell far from the table, or save it as CSV."
    )
    check_bytes(file, text_bytes)


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1][:4]))
