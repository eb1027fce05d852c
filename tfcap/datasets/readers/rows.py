"""What every reader yields: rows of captions, and the entries that it skipped."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfcap.datasets.readers.booleans import parse_boolean
from tfcap.errors import UserError

REJECTED_REASON = "the annotation is marked as rejected"
REVIEW_FIELD = re.compile(
    r"(?P<rejection>(is)?rejected|isprecanned|wascancelled)|(?P<approval>(is)?(approved|accepted))"
    r"|\w*status|review(result)?|verdict|decision|answer"
)

type Identifiers = tuple[tuple[str, str], ...]  # pairs of a column's normalized name and its value


class Row(NamedTuple):
    image: str
    caption: str
    where: str  # the file and the line, for messages
    split: str | None = None
    image_id: float | str | None = None  # only if the layout has ids as well as file names
    key: str | None = None  # shared by the images of one study, or of one table row
    group: str | None = None
    category: str | None = None
    cleaned: tuple[str, ...] = ()  # the repairs made to the caption, which `inspect` counts
    identifiers: Identifiers = ()  # of all group columns, whereas `group` is the first column's


class Skipped(NamedTuple):
    where: str
    reason: str


class NoCaptionsError(UserError):
    """A file is in no known layout. Another file of its directory may have the captions."""


def is_rejection(field_name: str, value: Any) -> bool:
    """Recognizes review flags, as in VizWiz and Label Studio, and the status `rejected`."""
    if not (field := REVIEW_FIELD.fullmatch("".join(filter(str.isalpha, field_name.lower())))):
        return False
    if field["rejection"] or field["approval"]:
        return parse_boolean(value) is bool(field["rejection"])
    return str(value).strip().lower() in ("rejected", "reject", "ignore")


def is_rejected(annotation: Mapping[str, Any]) -> bool:
    return any(is_rejection(name, value) for name, value in annotation.items())
