"""Reads a user's text and JSON files. Errors name the file and the line."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfcap.datasets.limits import check_bytes, check_count
from tfcap.errors import UserError
from tfcap.storage.text_files import find_encoding, read_text


def validate_encoding(name: str) -> None:
    if find_encoding(name) is None:
        raise UserError(f"--encoding={name} is unknown. Try utf-8 or windows-1252.")


def read_text_file(file: Path, encoding: str = "utf-8") -> str:
    """Returns the text of `file`, with each line ending converted to a newline."""
    validate_encoding(encoding)
    check_bytes(file, file.stat().st_size)
    try:
        text = read_text(file, encoding)
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{file}:{line_number} is not {error.encoding} text. Save it as UTF-8, or name its "
            "encoding, as in --encoding=windows-1252."
        ) from error
    except UnicodeError as error:
        raise UserError(f"{file} is not {encoding} text. Name another --encoding.") from error
    if "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(
            f"{file}:{line_number} contains a NUL character. Remove it or, if the file is UTF-16 "
            "without a byte-order mark, give --encoding=utf-16le."
        )
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    check_count(file, text.count("\n"), "lines")
    return text


@contextmanager
def translate_recursion_error(name: Path | str) -> Iterator[None]:
    """The JSON parser accepts values that are nested more deeply than Python code can recurse."""
    try:
        yield
    except RecursionError as error:
        raise UserError(f"{name} holds a value that is nested too deeply.") from error


def parse_json(file: Path, text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise UserError(f"{file}:{error.lineno} is not valid JSON: {error.msg}.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is nested too deeply, or has too long a number.") from error
