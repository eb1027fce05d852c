"""The splits that the data gives, by label or by directory."""

from posixpath import dirname

import pandas as pd

from tfcap.datasets.groups import canonicalize_identifier
from tfcap.datasets.source import DataSource
from tfcap.datasets.split_names import find_splits_in_paths
from tfcap.errors import UserError


def resolve_given_splits(table: pd.DataFrame, source: DataSource) -> pd.Series:
    """Returns the split of each row's image, or None. Refuses a study or group in two splits."""
    labeled = table.dropna(subset="split")
    if labeled.empty:
        directories = table["local_name"].map(dirname)
        by_directory = {} if source.split_column == "" else find_splits_in_paths(set(directories))
        splits = [by_directory.get(directory) for directory in directories]
    else:
        _refuse_conflict(labeled, "image", "{image}", "Keep it in one.")
        by_image = dict(zip(labeled["image"], labeled["split"], strict=True))
        splits = [by_image.get(image) for image in table["image"]]
    table = table.assign(split=pd.Series(splits, table.index, object))
    labeled = table.dropna(subset="split")
    for column, subject, hint in (
        ("key", "its study", "Keep it in one."),
        ("group", "its group", "Keep it in one, or allow this with an empty --group_column=."),
    ):
        identifiers = list(filter(canonicalize_identifier, labeled[column].dropna().unique()))
        _refuse_conflict(labeled[labeled[column].isin(identifiers)], column, subject, hint)
    return table["split"]


def _refuse_conflict(table: pd.DataFrame, column: str, subject: str, hint: str) -> None:
    pairs = table.drop_duplicates([column, "split"])
    if len(conflicts := pairs[pairs.duplicated(column)]):
        second = conflicts.iloc[0]
        first = pairs[pairs[column] == second[column]].iloc[0]
        raise UserError(
            f"{second['where']} puts {subject.format(image=second['image'])} in a second split, "
            f"{second['split']}, after {first['split']} at {first['where']}. {hint}"
        )
