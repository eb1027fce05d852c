"""Joins each caption to its image file or feature vector."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfcap.datasets.given_splits import resolve_given_splits
from tfcap.datasets.image_lookup import FeatureCatalog, ImageCatalog, LocatedImage
from tfcap.datasets.image_names import have_same_stem, is_image_name
from tfcap.datasets.readers import Captions, concatenate_captions, read_inputs
from tfcap.datasets.readers.columns import Columns
from tfcap.datasets.readers.rows import Skipped
from tfcap.datasets.source import DataSource
from tfcap.errors import UserError


class Examples(NamedTuple):
    """`table` has the fields of `Row`, and `digest`, `path` and `local_name`.

    `local_name` is the image's path in the image directory of its input. `image` is the shortest
    name that is unique across all inputs.
    """

    table: pd.DataFrame
    skipped: list[Skipped]
    features: Mapping[str, np.ndarray] | None  # by digest, if they are precomputed
    columns: list[Columns]


def read_examples(source: DataSource) -> Examples:
    parts, images = [], []
    for captions, catalog in read_inputs(source):
        located_captions, located_images = _locate_images(captions, catalog)
        parts.append(located_captions)
        images += located_images
    table, skipped, columns = concatenate_captions(parts)
    input_indices = np.repeat(range(len(parts)), [len(part.table) for part in parts])

    names = _choose_unique_names(images)
    choose_id = cache(_choose_default_id)
    image_ids = [
        choose_id(reference, name) if image_id is None else image_id
        for image_id, reference, name in zip(table["image_id"], table["image"], names, strict=True)
    ]
    table = table.assign(
        image=names,
        image_id=pd.Series(image_ids, dtype=object),
        local_name=[image.name for image in images],
        digest=[image.digest for image in images],
        path=[image.path for image in images],
    )
    if len(parts) > 1:
        table["split"] = _combine_given_splits(table, input_indices, source)
    features = None
    if isinstance(catalog, FeatureCatalog):
        features = {image.digest: catalog.vectors[image.name] for image in images}
    return Examples(table, skipped, features, columns)


def _combine_given_splits(
    table: pd.DataFrame, input_indices: np.ndarray, source: DataSource
) -> pd.Series:
    """Beside an input that has a train split, the images of an input without splits train too."""
    parts = [resolve_given_splits(part, source) for _, part in table.groupby(input_indices)]
    splits = pd.concat(parts)
    if (splits == "train").any():
        is_unsplit_input = np.array([part.isna().all() for part in parts])[input_indices]
        has_split = table["image"].isin(table["image"][splits.notna()])
        splits[is_unsplit_input & ~has_split] = "train"
    return splits


def _locate_images(
    captions: Captions, catalog: ImageCatalog
) -> tuple[Captions, list[LocatedImage]]:
    """Returns the captions whose image is usable, and the image of each."""
    table, skipped, columns = captions
    references = list(table["image"].unique())
    images, errors = catalog.locate_images(references)
    is_missing = table["image"].isin(errors)
    missing = [
        Skipped(where, f"{_describe_reference(reference)}: {errors[reference]}")
        for reference, where in table.loc[is_missing, ["image", "where"]].to_numpy()
    ]
    if len(errors) > len(references) / 2:
        has_features = isinstance(catalog, FeatureCatalog)
        advice = "" if has_features else " Name their directory with --images."
        if columns and (column_names := columns[-1].describe_roles().get("image")):
            advice += f" If the column {column_names[0]} does not name them, give --image_column."
        raise UserError(
            f"Only {len(images)} of {len(references)} images are usable in {catalog.location} "
            f"({missing[0].where}: {missing[0].reason}).{advice}"
        )
    table = table[~is_missing]
    return Captions(table, skipped + missing, columns), [images[name] for name in table["image"]]


def _describe_reference(reference: str) -> str:
    """Several words may be a misplaced part of a medical report, which no message quotes."""
    is_word = reference.isascii() and " " not in reference
    return reference if is_word or is_image_name(reference) else "its image"


def _choose_default_id(reference: str, name: str) -> str:
    """Scoring matches the id to the references, where `000139.jpg` may appear only as `139`."""
    return name if have_same_stem(reference, name) else reference


def _choose_unique_names(images: Sequence[LocatedImage]) -> list[str]:
    """Returns file names if they are unique, or else local names, or else longer paths."""
    identities = {
        image: os.path.abspath(image.path) if image.path else image.name  # noqa: PTH100
        for image in dict.fromkeys(images)
    }
    local_names = {identity: image.name for image, identity in identities.items()}
    names = {identity: name.rpartition("/")[2] for identity, name in local_names.items()}
    if not _are_unique(names.values()):
        names = local_names
    if not _are_unique(names.values()):
        root = os.path.commonpath(list(names))
        names = {identity: os.path.relpath(identity, root) for identity in names}
    return [names[identities[image]] for image in images]


def _are_unique(names: Collection[str]) -> bool:
    return len(set(names)) == len(names)
