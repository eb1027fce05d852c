"""A table in JSON or JSON Lines."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfcap.datasets.readers.cleaning import clean_text
from tfcap.datasets.readers.columns import HEADER_SEARCH_ROWS, ColumnFinder, Columns
from tfcap.datasets.readers.json_flattening import Located, flatten_objects, list_keys
from tfcap.datasets.readers.json_objects import list_objects
from tfcap.datasets.readers.rows import NoCaptionsError, Skipped
from tfcap.datasets.readers.table import Record, Table
from tfcap.datasets.text_files import parse_json

SUFFIXES = (".json", ".jsonl", ".ndjson")


class JsonLines(dict[int, Any]):
    """The values of a JSON Lines file by line number. An invalid line has the value None."""


def parse_document(file: Path, text: str) -> Any:
    """Decides by content, because JSON Lines is often named `.json`, and a list `.jsonl`."""
    first_line, _, rest = text.strip().partition("\n")
    opens_document = first_line.strip() == "{" or first_line.startswith("[")
    is_named_json_lines = file.suffix.lower() != ".json" and not opens_document
    if not (is_named_json_lines or (rest and isinstance(_parse_line(first_line), dict | list))):
        return parse_json(file, text)
    lines = enumerate(text.split("\n"), 1)
    values = JsonLines({number: _parse_line(line) for number, line in lines if line.strip()})
    return values if any(values.values()) else parse_json(file, text)


def _parse_line(line: str) -> Any:
    try:
        return json.loads(line.strip().lstrip("\ufeff").removesuffix(","), strict=False)
    except ValueError, RecursionError:
        return None


def read_table(file: Path, document: Any, finder: ColumnFinder) -> Table:
    if isinstance(document, JsonLines):
        objects = [(f"{file.name}:{number}", value) for number, value in document.items()]
    else:
        values = enumerate(list_objects(document, finder), 1)
        objects = [(f"{file.name}: record {number}", value) for number, value in values]
    if not objects:
        raise NoCaptionsError(
            f"{file} is in no layout that tfcap reads. Convert it to a list of objects with "
            "`image` and `caption`."
        )
    return build_table(objects, file, finder)


def build_table(objects: Iterable[Located], file: Path, finder: ColumnFinder) -> Table:
    rows = flatten_objects(objects, finder)
    keys = list_keys(value for _, value in rows)
    header = list(map(clean_text, keys))
    sample = [
        [cell if isinstance(cell := value.get(key), str) else "" for key in keys]
        for _, value in rows[:HEADER_SEARCH_ROWS]
        if isinstance(value, dict)
    ]
    if not (columns := finder.find_columns(header, file.name, sample)):
        raise finder.create_error(file, [[name.replace(".", "_") for name in header]])
    return Table(columns, list(_create_records(rows, keys, columns)))


def _create_records(
    rows: list[Located], keys: list[str], columns: Columns
) -> Iterator[Record | Skipped]:
    index_by_key = {key: index for index, key in enumerate(keys)}
    used_keys = [keys[index] for index in columns.get_indices()]
    for where, value in rows:
        if not isinstance(value, dict):
            yield Skipped(where, "not a valid JSON object")
        elif value and value.keys().isdisjoint(used_keys):
            yield Skipped(where, f"it has none of the keys {clean_text(', '.join(used_keys))}")
        else:
            cells = {index_by_key[key]: cell for key, cell in value.items()}
            yield Record(where, defaultdict(str, cells))
