"""A run's copy of its parent's model, and how it initializes a model with more words."""

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from tfcap.datasets.dataset import Dataset
from tfcap.errors import UserError
from tfcap.runs.directory import RunDirectory
from tfcap.runs.manifest import ParentRecord
from tfcap.runs.weights import read_best_weights
from tfcap.storage.snapshots import Arrays, CorruptSnapshotError, read_snapshot, write_snapshot
from tfcap.text.tokens import FIRST_WORD

if TYPE_CHECKING:
    import keras

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inheritance:
    weights: Arrays
    words: list[str]
    max_words: int
    trained_on: list[str]  # the digests of every ancestor's training images

    @classmethod
    def from_parent(cls, parent: RunDirectory) -> Self:
        weights, max_words = read_best_weights(parent), parent.read_manifest().max_words
        return cls(
            weights, parent.read_vocabulary(), max_words, sorted(list_trained_images(parent))
        )

    @classmethod
    def read_from(cls, run: RunDirectory) -> Self | None:
        with suppress(FileNotFoundError, CorruptSnapshotError):
            weights, notes = read_snapshot(run.initial_weights)
            return cls(weights, notes["words"], notes["max_words"], notes["trained_on"])
        return None

    @classmethod
    def find(
        cls, run: RunDirectory, record: ParentRecord, parent: RunDirectory | None = None
    ) -> Self:
        """Returns the run's copy, or reads the parent again if that copy is corrupt."""
        if copy := cls.read_from(run):
            return copy
        if not (parent and parent.exists() and parent.read_manifest().identity == record.identity):
            raise UserError(
                f"{run.initial_weights} is damaged or missing. Run `tfcap prepare` with "
                f"--init_from, naming the run that it came from (recorded as {record.path})."
            )
        return cls.from_parent(parent)

    def write_to(self, run: RunDirectory) -> None:
        notes = {"words": self.words, "max_words": self.max_words, "trained_on": self.trained_on}
        write_snapshot(run.initial_weights, self.weights, notes)

    def assign_to(self, variables: Mapping[str, keras.Variable], vocabulary_size: int) -> None:
        """A new word starts as the mean of the old words, and keeps its initial bias."""
        old_size = FIRST_WORD + len(self.words)
        for name, variable in variables.items():
            value, initial = self.weights[name], variable.numpy()
            for axis, sizes in enumerate(zip(value.shape, initial.shape, strict=True)):
                if sizes == (old_size, vocabulary_size) and old_size < vocabulary_size:
                    new_words = np.take(initial, range(old_size, vocabulary_size), axis)
                    if value.ndim > 1:
                        old_words = np.take(value, range(FIRST_WORD, old_size), axis)
                        new_words[...] = old_words.mean(axis, keepdims=True)
                    value = np.concatenate([value, new_words], axis)
            variable.assign(value)


def list_trained_images(run: RunDirectory) -> set[str]:
    """Returns the digests of the images that the run or any of its ancestors trained on."""
    inheritance = Inheritance.read_from(run)
    return {*run.read_splits().get("train", []), *(inheritance.trained_on if inheritance else [])}


def read_known_splits(run: RunDirectory) -> dict[str, str]:
    """Maps each digest that the run or its ancestors used to its split."""
    recorded = {digest: split for split, digests in run.read_splits().items() for digest in digests}
    return dict.fromkeys(list_trained_images(run), "train") | recorded


def exclude_leaks(dataset: Dataset, trained_on: Collection[str], split: str) -> Dataset:
    """Removes from `split` the images in `trained_on`, which would inflate the scores."""
    table = dataset.table
    is_in_split = table["split"] == split
    is_leak = is_in_split & table["digest"].isin(trained_on)
    if is_leak.equals(is_in_split):
        log.warning("All %s images were trained on, so their scores are too high.", split)
    elif count := table["image"][is_leak].nunique():
        log.info("Left out %d %s images that were trained on.", count, split)
        return replace(dataset, table=table[~is_leak])
    return dataset
