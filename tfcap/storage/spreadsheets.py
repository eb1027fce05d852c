"""Writes rows so that a spreadsheet shows each cell as text, and evaluates none as a formula."""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfcap.storage.protected_files import replace_if_unmodified

ENCODING = "utf-8-sig"  # Excel detects UTF-8 only by its byte-order mark.
# A spreadsheet that expects semicolons starts a new cell after each, and after a line break.
FORMULA_STARTS = re.compile(r"^(?=\s*[-+=@])|(?<=[;\r\n])(?=[-+=@])")


def write_spreadsheet(
    path: Path,
    rows: Iterable[Iterable],
    delimiter: str = ",",
    metadata: Mapping[str, Any] | None = None,
) -> None:
    with (
        replace_if_unmodified(path, metadata) as staged_path,
        staged_path.open("w", encoding=ENCODING, newline="") as file,
    ):
        csv.writer(file, delimiter=delimiter).writerows(map(_format_cell, row) for row in rows)


def read_spreadsheet(path: Path, delimiter: str = ",") -> Iterator[list[str]]:
    """Reads a file that `write_spreadsheet` wrote. Its text stays escaped."""
    with path.open(encoding=ENCODING, newline="") as file:
        yield from csv.reader(file, delimiter=delimiter)


def escape_cell(text: str) -> str:
    """Escapes formulas, and the undecodable bytes of a file name. It is idempotent."""
    return FORMULA_STARTS.sub("'", text).encode(errors="backslashreplace").decode()


def _format_cell(cell: object) -> object:
    if isinstance(cell, float):
        return "" if math.isnan(cell) else f"{cell:.4f}"
    return escape_cell(cell) if isinstance(cell, str) else cell
