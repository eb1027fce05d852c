"""The real data and options that the sections share."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from tfcap.datasets.dataset import Dataset, read_dataset
from tfcap.datasets.source import DataSource
from tfcap.encoders.pretrained import PretrainedEncoder
from tfcap.records.features import encode_split
from tfcap.runtime.precision import choose_precision, choose_unscaled_precision


@dataclass(frozen=True)
class Inputs:
    data: Path
    features: Path | None  # SigLIP's, precomputed
    fast_run: Path | None
    scratch: Path
    rows: str  # a regular expression
    rounds: int
    all_settings: bool

    @cached_property
    def dataset(self) -> Dataset:
        return read_dataset(DataSource(self.data))

    @property
    def precisions(self) -> list[str]:
        return sorted({choose_precision(), "float32"})

    @property
    def likely_precisions(self) -> list[str]:
        return self.precisions if self.all_settings else [choose_precision()]

    def is_selected(self, row: str) -> bool:
        return bool(re.search(self.rows, row))

    def select_images(self, split: str, count: int) -> pd.DataFrame:
        table = self.dataset.get_split(split)
        return table[table["image"].isin(table["image"].unique()[:count])]

    def encode_images(self, table: pd.DataFrame, encoder: str) -> Mapping[str, np.ndarray]:
        """Encodes the images of one split as `prepare` does, so that they share its cache."""
        (split,) = table["split"].unique()
        precision = choose_unscaled_precision("auto") if split == "train" else "float32"
        part = replace(self.dataset, table=table)
        return encode_split(part, split, PretrainedEncoder.find(encoder), precision)[1]
