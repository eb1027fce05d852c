"""Streams captions to and from TSV, CSV, JSON Lines and COCO results files."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from tfcap.errors import UserError
from tfcap.storage.protected_files import replace_if_unmodified
from tfcap.storage.spreadsheets import (
    FORMULA_STARTS,
    escape_cell,
    read_spreadsheet,
    write_spreadsheet,
)

DELIMITERS = {".tsv": "\t", ".csv": ","}
SUFFIXES = (*DELIMITERS, ".jsonl", ".json")
COCO_FILE_STEM = re.compile(r"(?:COCO_\w+_)?(\d{12})")


class CaptionRow(NamedTuple):
    image: str
    caption: str
    score: float

    def to_json(self) -> str:
        return json.dumps(self._asdict(), ensure_ascii=False)


def require_format(path: Path, n_best: int) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"--out names its format by its suffix: {', '.join(SUFFIXES)}.")
    if path.suffix.lower() == ".json" and n_best > 1:
        raise UserError("COCO results hold one caption per image. Name a .jsonl file.")


def escape_image_name(path: Path, name: str) -> str:
    """Returns `name` as it is stored in the file `path`. It is idempotent."""
    if path.suffix.lower() not in DELIMITERS:
        return name
    # After ./ a name is not a formula, and still names its file.
    return escape_cell(f"./{name}" if FORMULA_STARTS.match(name) else name)


def write_rows(path: Path, rows: Iterable[CaptionRow], metadata: Mapping[str, Any]) -> None:
    suffix = path.suffix.lower()
    if suffix in DELIMITERS:
        escaped = (row._replace(image=escape_image_name(path, row.image)) for row in rows)
        write_spreadsheet(path, chain([CaptionRow._fields], escaped), DELIMITERS[suffix], metadata)
        return
    lines = _format_coco_results(rows) if suffix == ".json" else (f"{r.to_json()}\n" for r in rows)
    # The undecodable bytes of a file name become JSON escapes.
    with (
        replace_if_unmodified(path, metadata) as staged_path,
        staged_path.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.writelines(lines)


def _format_coco_results(rows: Iterable[CaptionRow]) -> Iterator[str]:
    yield "["
    for index, (image, caption, score) in enumerate(rows):
        coco_match = COCO_FILE_STEM.fullmatch(Path(image).stem)
        names = {"image_id": int(coco_match[1]) if coco_match else image, "file_name": image}
        entry = json.dumps(names | {"caption": caption, "score": score}, ensure_ascii=False)
        yield f"{',' if index else ''}\n{entry}"
    yield "\n]\n"


def read_rows(path: Path) -> Iterator[CaptionRow]:
    """Reads a file that `write_rows` wrote. Writing the rows again gives the same text."""
    image_key = "file_name" if path.suffix.lower() == ".json" else "image"
    try:
        for record in _read_records(path):
            yield CaptionRow(record[image_key], record["caption"], float(record["score"]))
    except (ValueError, KeyError, TypeError, RecursionError, csv.Error) as error:
        raise UserError(f"{path} holds other results. Choose another --out.") from error


def _read_records(path: Path) -> Iterator[dict[str, Any]]:
    if delimiter := DELIMITERS.get(path.suffix.lower()):
        lines = read_spreadsheet(path, delimiter)
        if tuple(next(lines, ())) != CaptionRow._fields:
            raise ValueError("The header is not that of captions.")
        yield from (dict(zip(CaptionRow._fields, cells, strict=True)) for cells in lines)
        return
    with path.open(encoding="utf-8") as file:  # COCO results also have one entry per line.
        yield from (json.loads(line.rstrip(",\n")) for line in file if line not in ("[\n", "]\n"))
