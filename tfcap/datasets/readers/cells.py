"""Converts a cell of any table format to the text that was typed."""

import ast
import json
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tfcap.datasets.embedded_images import extract_embedded_images
from tfcap.datasets.groups import normalize_identifier
from tfcap.datasets.image_names import CAPTION_NUMBER, is_image_name
from tfcap.datasets.readers.cleaning import clean_text

type Cells = Sequence[Any] | defaultdict[int, Any]  # by column index

STRING_LITERAL = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+" """.strip())
# JSON and Python separate a list's items with commas, and NumPy with spaces.
LIST_LITERAL = re.compile(rf"\s*+\[\s*+(?:(?:{STRING_LITERAL.pattern})[,\s]*+)*+\]\s*")
NAME_SEPARATOR = re.compile(r"[,;|\n]")
TEXT_FIELDS = ("raw", "caption", "text", "assistant", "path", "file_name")
OBJECT_START = re.compile(r"""\s*+(\[\s*+)?\{\s*+["']""")
MAX_LITERAL_CHARACTERS = 100_000


def convert_cell_to_text(cell: Any) -> str:
    match cell:
        case str():
            return cell
        case None:
            return ""
        case float() if math.isnan(cell):
            return ""
        case float() if cell.is_integer():  # Excel stores every number as a float.
            return str(int(cell))
        case bytes():
            return cell.decode(errors="replace")
        case dict():
            return convert_cell_to_text(_get_text_field(cell))
        case list():
            return " ".join(map(convert_cell_to_text, cell))
    return str(cell)


def _get_text_field(cell: dict[str, Any]) -> Any:
    values = [cell[name] for name in TEXT_FIELDS if name in cell]
    return next(iter(values or (cell.values() if len(cell) == 1 else ())), None)


def parse_literal(cell: Any) -> Any:
    """Restores an object, or a list of objects, that a CSV export wrote as JSON or as Python."""
    if isinstance(cell, str) and OBJECT_START.match(cell) and len(cell) < MAX_LITERAL_CHARACTERS:
        value = _evaluate_literal(cell.strip())
        return value if isinstance(value, dict | list) else cell
    return cell


def parse_label(cell: Any) -> str | None:
    return " ".join(clean_text(convert_cell_to_text(cell)).split()) or None


def parse_identifier(cell: Any) -> str | None:
    return normalize_identifier(parse_label(cell) or "")


def parse_texts(cell: Any) -> list[str]:
    """Returns the non-blank items of a list or a list literal, or else the cell's one text."""
    if isinstance(cell, str):
        if not LIST_LITERAL.fullmatch(cell):
            return [cell] if cell.strip() else []
        cell = [_evaluate_literal(item) or item[1:-1] for item in STRING_LITERAL.findall(cell)]
    elif isinstance(cell, dict):
        cell = _get_text_field(cell)
    texts = map(convert_cell_to_text, cell if isinstance(cell, list) else [cell])
    return [text for text in texts if text.strip()]


def parse_image_references(cell: Any) -> list[str]:
    """Also splits `a.jpg, b.jpg`, which is how shops export a product's images."""
    names = parse_texts(extract_embedded_images(cell))
    parts = [part for name in names for part in NAME_SEPARATOR.split(name) if part.strip()]
    if len(parts) > len(names) and all(map(is_image_name, parts)):
        return parts
    return [CAPTION_NUMBER.sub("", name) if "." in name else name for name in names]


def _evaluate_literal(literal: str) -> Any:
    """Returns None if `literal` is neither JSON nor Python."""
    for parse in (json.loads, ast.literal_eval):
        with warnings.catch_warnings(action="ignore"):  # SyntaxWarning: invalid escape sequence
            try:
                return parse(literal)
            except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
                continue
    return None
