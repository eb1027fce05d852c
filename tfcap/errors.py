"""The exception that the command line prints without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """An error that the user can correct. Its message names the cause and the fix."""


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that suggests the closest known name, or lists them all."""
    known = sorted(known)
    if closest := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {closest[0]}?"
    return f"Choose from {', '.join(known)}."
