"""Parses a Boolean cell, as programs and people write it."""

from typing import Any

TRUE_TEXTS, FALSE_TEXTS = ("true", "1", "1.0", "yes", "y", "x"), ("false", "0", "0.0", "no", "n")


def parse_boolean(cell: Any) -> bool | None:
    """Returns None for any other value, including an empty one."""
    text = str(cell).strip().lower()
    return text in TRUE_TEXTS if text in TRUE_TEXTS + FALSE_TEXTS else None
