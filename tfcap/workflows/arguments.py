"""Converts a workflow's keyword arguments, which are named like the flags, to typed values."""

import os
from collections.abc import Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, overload

from tfcap.datasets.source import DataSource
from tfcap.errors import UserError, suggest_name
from tfcap.runs.directory import RunDirectory
from tfcap.runtime.configuration import configure_runtime
from tfcap.storage.remote import URL, parse_path

type PathLike = str | os.PathLike[str]

READER_OPTIONS = tuple(field.name for field in fields(DataSource) if field.name != "data")


@overload
def parse_path_argument(name: str, value: PathLike, allow_url: bool = False) -> Path: ...
@overload
def parse_path_argument(
    name: str, value: PathLike | None, allow_url: bool = False
) -> Path | None: ...
def parse_path_argument(name: str, value: PathLike | None, allow_url: bool = False) -> Path | None:
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike):
        raise UserError(f"{name} must be a path, not {type(value).__name__}.")
    if value == "":  # most likely an unset shell variable
        raise UserError(f"--{name} is empty. Give it a path.")
    if isinstance(value, str) and URL.match(value):
        if not allow_url:
            raise UserError(f"--{name} takes a local path, not a URL. Use a local copy of {value}.")
        configure_runtime()  # URLs are read through TensorFlow.
    return parse_path(value)


def parse_run_argument(name: str, value: PathLike) -> RunDirectory:
    if value is None:
        raise UserError(f"--{name} is missing. Name a run directory.")
    return RunDirectory(parse_path_argument(name, value, allow_url=True))


def partition_options(options: Mapping[str, Any], *groups: Collection[str]) -> list[dict[str, Any]]:
    """Returns the options named in each group, without those that are None."""
    known = {name for group in groups for name in group}
    if unknown := min(options.keys() - known, default=None):
        raise UserError(f"There is no option {unknown}. {suggest_name(unknown, known)}")
    given = {name: value for name, value in options.items() if value is not None}
    return [{name: value for name, value in given.items() if name in group} for group in groups]


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise UserError(f"--{name} cannot be {value}. {suggest_name(str(value), choices)}")
