"""Converts a workflow's `data` argument and reader options to a `DataSource`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfcap.datasets.source import COLUMN_LISTS, PATH_FIELDS, DataInput, DataSource
from tfcap.errors import UserError
from tfcap.workflows.arguments import parse_path_argument


def build_data_source(
    data: Any, reader_options: Mapping[str, Any], argument_name: str = "data"
) -> DataSource:
    """`data` is a path, a pandas DataFrame, or a list of them."""
    values = data if isinstance(data, list | tuple) else [data]
    if data is None or not values:
        raise UserError(
            f"--{argument_name} is missing. Name a data set's directory or caption file."
        )
    inputs = tuple(_parse_input(argument_name, value) for value in values)
    options = {name: value for name, value in reader_options.items() if value is not None}
    for name, value in options.items():
        if name in PATH_FIELDS:
            options[name] = parse_path_argument(name, value)
        elif name in COLUMN_LISTS:
            names = value if isinstance(value, list | tuple) else str(value).split(",")
            options[name] = tuple(filter(None, map(str, names)))
        else:
            options[name] = str(value)
    return DataSource(inputs if len(inputs) > 1 else inputs[0], **options)


def _parse_input(name: str, value: Any) -> DataInput:
    if isinstance(value, str | Path):
        return parse_path_argument(name, value)
    from pandas import DataFrame  # slow to import

    if isinstance(value, DataFrame):
        return value
    if not hasattr(value, "__fspath__"):
        raise UserError(f"{name} must be a path or a pandas DataFrame, not {type(value).__name__}.")
    return parse_path_argument(name, value)


def require_separate_output(source: DataSource, output_directory: Path) -> None:
    if any(path.resolve() == output_directory.resolve() for path in source.data_paths):
        raise UserError(
            "--out is the data directory, where the run's files would be read as data. "
            f"Choose another, such as --out={output_directory / 'run'}."
        )
