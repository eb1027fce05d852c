"""Finds a table's header, and the role of each column."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from tfcap.datasets.image_names import URL, is_image_name, is_one_image
from tfcap.datasets.readers.box_labels import is_box_label
from tfcap.datasets.readers.column_names import (
    GENERIC_IMAGE_PATTERNS,
    IMAGE_ID_PATTERN,
    PATIENT_PATTERNS,
    PATTERNS_BY_ROLE,
    find_all_by_patterns,
    find_by_patterns,
    get_name_stem,
    normalize_name,
)
from tfcap.datasets.readers.rows import NoCaptionsError
from tfcap.errors import UserError

HEADER_SEARCH_ROWS = 30
SAMPLE_ROWS, SAMPLE_COLUMNS = 500, 100  # for the detection of a column by its values
FLAG_BY_ROLE = {role: f"--{role}_column" for role in ("image", "caption", "key", "split", "group")}
FLAG_BY_ROLE["category"] = "--group_by"

type TextRows = Sequence[Sequence[str]]


class Columns(NamedTuple):
    where: str
    header: Sequence[str]
    # For each role, the column indices of each of its values. Only a caption joins several.
    roles: dict[str, list[list[int]]]

    def get_indices(self, *roles: str) -> list[int]:
        """Returns the columns that have one of `roles`, or any role if none is given."""
        values = (value for role in roles or self.roles for value in self.roles.get(role, []))
        return sorted({index for value in values for index in value})

    def describe_roles(self) -> dict[str, list[str]]:
        names, used = [name.strip() for name in self.header], set(self.get_indices())
        return {
            role: ["+".join(names[index] for index in value) for value in values]
            for role, values in self.roles.items()
        } | {"ignored": [name for index, name in enumerate(names) if name and index not in used]}


@dataclass(frozen=True)
class ColumnFinder:
    names_by_role: dict[str, Sequence[str] | None]  # None: detect the columns of this role
    required_roles: Sequence[str]

    def find_columns(
        self, header: Sequence[str], where: str, sample: TextRows = (), may_guess: bool = True
    ) -> Columns | None:
        """With `may_guess`, the image column may also be found by its values or a generic name."""
        roles = {role: self.match_role(role, header) for role in self.names_by_role}
        if may_guess and self.is_detected("image") and not roles["image"]:
            guesses = ([index] for index in _guess_image_columns(header, sample))
            roles["image"] = [value for value in guesses if value not in roles.get("caption", [])]
        if self.is_detected("image"):
            roles["image"] = _merge_aliases(roles["image"], sample)
            roles["image"] += _find_contradicting_columns(roles["image"], header, sample)
        required_values = [roles[role] for role in self.required_roles]
        if not all(required_values) or required_values[0] == required_values[-1]:
            return None
        for role in (FLAG_BY_ROLE.keys() & roles) - {"group"}:
            self._require_unambiguous(role, [header[i].strip() for i, *_ in roles[role]], where)
        return Columns(where, header, {role: values for role, values in roles.items() if values})

    def search_header(self, rows: TextRows, file_name: str) -> tuple[int, Columns] | None:
        """Returns the header's row number, or 0 for a table of two columns without a header."""
        for may_guess in (False, True):
            for number, cells in enumerate(rows, 1):
                if any(is_image_name(word) for cell in cells for word in cell.split()[:1]):
                    break
                where = f"{file_name}:{number}"
                if columns := self.find_columns(cells, where, rows[number:], may_guess):
                    return number, columns
        if any(self.names_by_role[role] for role in self.required_roles):
            return None
        columns = _find_headerless_columns(rows, file_name)
        return (0, columns) if columns else None

    def search_headers(
        self, rows_by_name: Mapping[str, TextRows], file_name: str
    ) -> dict[str, tuple[int, Columns]]:
        """Applies `search_header` to each sheet, or to the rows that each delimiter gives."""
        return {
            name: header
            for name, rows in rows_by_name.items()
            if (header := self.search_header(rows, file_name))
        }

    def match_role(self, role: str, header: Sequence[str]) -> list[list[int]]:
        """Returns the columns of each value of `role`, by their names alone."""
        if (names := self.names_by_role.get(role, ())) is not None:
            matches = [_find_named_columns(name, header, role == "caption") for name in names]
            return [value for values in matches for value in values] if all(matches) else []
        if role != "group":
            return [[index] for index in find_by_patterns(PATTERNS_BY_ROLE[role], header)]
        # The key groups each study already. Its column must not hide another table's patients.
        patterns = PATIENT_PATTERNS if "key" in self.names_by_role else PATTERNS_BY_ROLE[role]
        return [[index] for index in find_all_by_patterns(patterns, header)]

    def create_error(self, table_name: Path | str, rows: TextRows) -> NoCaptionsError:
        """Explains why none of `rows` is the header."""
        header = max(filter(_has_only_names, rows), key=len, default=[])
        roles = self.required_roles
        missing_roles = [role for role in roles if not self.match_role(role, header)] or roles
        expected = " and no column ".join(
            ",".join(self.names_by_role[role] or [f"of {role}s"]) for role in missing_roles
        )
        advice = "Name yours with" if header else "Add a header if it has none, or name yours with"
        flags = " and ".join(FLAG_BY_ROLE[role] for role in missing_roles)
        return NoCaptionsError(
            f"Found no column {expected} in {table_name}.{format_header(header)} {advice} {flags}."
        )

    def is_detected(self, role: str) -> bool:
        return self.names_by_role.get(role, ()) is None

    def _require_unambiguous(self, role: str, names: Sequence[str], where: str) -> None:
        allows_several = role in ("image", "caption")
        is_series = len(set(map(get_name_stem, names))) == 1
        if len(names) > 1 and not (allows_several and (self.names_by_role[role] or is_series)):
            advice = "Name one or several" if allows_several else "Name one"
            raise UserError(
                f"{where} has {' and '.join(names)}. {advice} with {FLAG_BY_ROLE[role]}."
            )


def format_header(header: Sequence[str]) -> str:
    names = [name.strip() for name in header if name.strip()]
    return f" Its columns are {', '.join(names[:40])}." if names else ""


def _find_named_columns(name: str, header: Sequence[str], may_join: bool) -> list[list[int]]:
    for normalize in (str.strip, normalize_name, lambda text: text.rpartition(".")[2]):
        expected = normalize(name)
        if values := [[i] for i, actual in enumerate(header) if normalize(actual) == expected]:
            return values
    if may_join and "+" in name:
        parts = [_find_named_columns(part, header, may_join=False) for part in name.split("+")]
        return [[index for part in parts for (index,) in part]] if all(parts) else []
    return []


def _list_values(sample: TextRows, index: int) -> list[str]:
    return [text for row in sample if index < len(row) and (text := row[index].strip())]


def _guess_image_columns(header: Sequence[str], sample: TextRows) -> list[int]:
    def has_image_names(index: int) -> bool:
        values = _list_values(sample, index)
        return bool(header[index].strip()) and 2 * sum(map(is_image_name, values)) > len(values)

    indices = list(filter(has_image_names, range(len(header))))
    return indices or find_by_patterns(GENERIC_IMAGE_PATTERNS, header)


def _merge_aliases(values: list[list[int]], sample: TextRows) -> list[list[int]]:
    """Of columns that name the same image in each row, keeps the one with the longest names."""
    if len(values) < 2:
        return values
    rows = [row for row in sample if len(row) > values[-1][0] and "".join(row).strip()]
    names = [[row[index].strip() for (index,) in values] for row in rows]
    if not names or not all(map(is_one_image, names)):
        return values
    return [max(values, key=lambda value: sum(map(len, _list_values(rows, value[0]))))]


def _find_contradicting_columns(
    values: list[list[int]], header: Sequence[str], sample: TextRows
) -> list[list[int]]:
    """Finds file names that lack the number in the id column, which may then be a row number."""
    if len(values) != 1 or not re.fullmatch(IMAGE_ID_PATTERN, get_name_stem(header[values[0][0]])):
        return []
    id_index = values[0][0]
    rows = [row for row in sample if len(row) >= len(header) and row[id_index].isdecimal()]

    def is_contradiction(number: str, name: str) -> bool:
        return is_image_name(name) and not URL.match(name) and number.lstrip("0") not in name

    return [
        [index]
        for index in range(len(header))
        if 2 * sum(is_contradiction(row[id_index], row[index]) for row in rows) > len(rows)
    ]


def _find_headerless_columns(rows: TextRows, file_name: str) -> Columns | None:
    """Accepts two columns, of which one has file names, or has ids such as `ROCO_00017`."""
    filled_indices = ([index for index, cell in enumerate(row) if cell.strip()] for row in rows)
    first_row, indices = next(
        (pair for pair in zip(rows, filled_indices, strict=True) if len(pair[1]) > 1), ((), [])
    )
    for image, caption in permutations(indices) if len(indices) == 2 else ():
        name = first_row[image]
        is_file_name = is_image_name(name) and not re.search("[\t;|]", name)
        id_count = sum(map(_is_identifier, _list_values(rows, image)))
        has_ids = _is_identifier(name) and 2 * id_count > sum(any(row) for row in rows)
        text = first_row[caption]
        if (is_file_name or (has_ids and any(map(str.isalpha, text)))) and not is_box_label(text):
            header = [f"column {index + 1}" for index in range(indices[-1] + 1)]
            return Columns(file_name, header, {"image": [[image]], "caption": [[caption]]})
    return None


def _is_identifier(text: str) -> bool:
    return bool(re.fullmatch(r"(?=\D*\d)[\w-]+", text.strip(), re.ASCII))


def _has_only_names(cells: Sequence[str]) -> bool:
    """Keeps a data row, which may be a patient's report, out of messages."""
    data_pattern = re.compile(r"^\s*\d|\d{3}|\w\.\w{3}|\w{4}\.|(\S+\s+){3}\S")
    return not any(data_pattern.search(cell[:200]) for cell in cells)
