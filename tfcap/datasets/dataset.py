"""A data set as the rest of tfcap sees it: captions joined to their images, in splits."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Self
from unicodedata import normalize

import numpy as np
import pandas as pd

from tfcap.datasets.examples import read_examples
from tfcap.datasets.given_splits import resolve_given_splits
from tfcap.datasets.leaks import describe_leaks, describe_placeholders
from tfcap.datasets.readers.columns import Columns
from tfcap.datasets.readers.rows import Skipped
from tfcap.datasets.source import DataSource
from tfcap.datasets.splits import SPLITS, complete_splits
from tfcap.datasets.units import assign_units
from tfcap.errors import UserError
from tfcap.settings.feature_layout import FeatureLayout
from tfcap.storage.hashing import hash_json

log = logging.getLogger(__name__)

MAX_LOGGED_REASON_COUNT = 10


@dataclass(frozen=True)
class Dataset:
    """`table` has one row per caption: the columns of `Examples.table`, `given_split` and `unit`.

    Rows with the same `unit` share a photo, a study, a patient or a group, transitively.
    """

    table: pd.DataFrame
    skipped: list[Skipped]
    features: Mapping[str, np.ndarray] | None = None  # by digest, if they were precomputed
    columns: list[Columns] = field(default_factory=list)  # of each table that was read
    warnings: list[str] = field(default_factory=list)

    @property
    def has_given_splits(self) -> bool:
        return bool(self.table["given_split"].notna().any())

    def get_split(self, name: str) -> pd.DataFrame:
        return self.table if name == "all" else self.table[self.table["split"] == name]

    def get_paths_by_digest(self, split: str) -> dict[str, Path]:
        """Returns the image paths of `split` by digest."""
        table = self.get_split(split)
        return dict(zip(table["digest"], table["path"], strict=True))

    def get_image_paths(self) -> dict[str, Path]:
        """Returns the image paths by name. With precomputed features there are none."""
        table = self.table.dropna(subset="path")
        return dict(zip(table["image"], table["path"], strict=True))

    def count_images_by_split(self) -> dict[str, int]:
        return {name: self.get_split(name)["image"].nunique() for name in SPLITS}

    def count_cleaned_captions(self) -> dict[str, int]:
        """Returns the number of captions that had each kind of repair."""
        return dict(Counter(kind for kinds in self.table["cleaned"] for kind in kinds))

    def require_trainable(self) -> None:
        for split, image_count in self.count_images_by_split().items():
            if image_count:
                continue
            if split == "train" and self.has_given_splits:
                raise UserError(
                    "The data has no train images: it gives only held-out splits. Add a train "
                    "split, or pass an empty --split_column= to ignore the given ones."
                )
            raise UserError(
                f"The data has no {split} images. A run needs three different images or more, "
                "from three groups or studies if it has those, and two of them must be new to "
                "the run that it starts from."
            )

    def require_grid(self, grid_size: int) -> None:
        """Refuses precomputed features whose grid differs from the model's `grid_size`."""
        if self.features is None:
            return
        shape = next(iter(self.features.values())).shape
        layout = FeatureLayout(shape[-1], grid_size)
        if shape == layout.shape:
            return
        if grid_size:
            raise UserError(
                f"This recipe attends over a grid, so each image needs {layout.vector_count} "
                f"vectors: the pooled one, then {grid_size} x {grid_size} cells. These features "
                f"are {list(shape)}. Omit --features, or train without attention: --grid_size=0."
            )
        raise UserError(
            f"Each image has {shape[0]} vectors, and this model takes one. If they are the "
            "pooled one and a square grid, train with its side as --grid_size."
        )

    def compute_fingerprint(self) -> str:
        """Changes with any image, caption or split, but not with row order or file paths."""
        rows = self.table.dropna(subset="split")[["digest", "caption", "split"]].to_numpy().tolist()
        normalized = ([digest, normalize("NFC", text), split] for digest, text, split in rows)
        return hash_json(sorted(normalized))

    def exclude_images(self, digests: Collection[str]) -> Self:
        return replace(self, table=self.table[~self.table["digest"].isin(digests)])

    def get_categories(self) -> dict[str, str]:
        """Returns each image's value in the column `group_by`, case-insensitively."""
        table = self.table.dropna(subset="category")
        labels = table["category"].groupby(table["category"].str.casefold()).transform("min")
        table = table.assign(category=labels).drop_duplicates(["image", "category"])
        if len(conflicts := table[table.duplicated("image")]):
            conflict = conflicts.iloc[0]
            raise UserError(
                f"{conflict['where']} puts {conflict['image']} in a second category. "
                "--group_by needs a column with one value for each image."
            )
        categories = dict(zip(table["image"], table["category"], strict=True))
        return dict.fromkeys(self.table["image"], "(empty)") | categories

    def log_warnings(self) -> None:
        for warning in self.warnings:
            log.warning("%s", warning)

    def log_problems(self) -> None:
        if self.skipped:
            log.warning("%s", describe_skipped(self.skipped))
        self.log_warnings()


def describe_skipped(skipped: Sequence[Skipped]) -> str:
    """Counts the skipped captions, and locates the first one for each reason."""
    locations: dict[str, str] = {}
    for where, reason in skipped:
        locations.setdefault(reason, where)
    examples = [f"\n  {where}: {reason}" for reason, where in locations.items()]
    summary = f"Skipped {len(skipped)} captions, which `tfcap inspect` lists. Among them:"
    return summary + "".join(examples[:MAX_LOGGED_REASON_COUNT])


def read_dataset(
    source: DataSource, known_splits: Mapping[str, str] = MappingProxyType({})
) -> Dataset:
    """Reads `source` and completes its splits.

    `known_splits` maps digests to the splits that a stored run recorded. Where tfcap makes the
    split, such an image keeps it and the rest of its unit follows. A given split takes precedence.
    """
    table, skipped, features, columns = read_examples(source)
    table = table.assign(given_split=resolve_given_splits(table, source))
    table, warnings = assign_units(
        table,
        use_dicom_patients=source.group_column != "",
        compare_pixels=not set(SPLITS) <= set(table["given_split"]),
    )
    table = table.assign(split=complete_splits(table, known_splits)).drop(columns="unit_name")
    warnings += describe_leaks(table) + describe_placeholders(table)
    return Dataset(table, skipped, features, columns, warnings)
