"""Builds a run's vocabulary, and tokenizes a split into TFRecords."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from tfcap.errors import UserError
from tfcap.records.tfrecords import write_records
from tfcap.runs.directory import RunDirectory
from tfcap.runs.inheritance import Inheritance
from tfcap.settings import DataSettings, Settings
from tfcap.storage.hashing import hash_json
from tfcap.text.tokenization import is_control, is_punctuation
from tfcap.text.tokens import UNKNOWN
from tfcap.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

type Features = Mapping[str, np.ndarray]

UNKNOWN_WARNING_FRACTION = 0.2


def write_split(
    directory: Path,
    split: str,
    table: pd.DataFrame,
    features: Features,
    vocabulary: Vocabulary,
    settings: Settings,
) -> int:
    """Returns the number of tokens in the longest caption."""
    table = table.sort_values(["image", "caption"])
    is_training = split == "train"
    max_length = (settings.data.max_words or None) if is_training else None
    lengths, unknown_counts = [], []

    def encode_captions() -> Iterator[list[int]]:
        # Held-out captions follow the same rule, or perplexity would count spelling never trained.
        for ids in vocabulary.encode(list(table["caption"]), settings.data, table["unit"]):
            del ids[max_length or len(ids) :]
            lengths.append(len(ids))
            unknown_counts.append(ids.count(UNKNOWN))
            yield ids

    write_records(directory, split, table, encode_captions(), features)
    if is_training and sum(unknown_counts) > UNKNOWN_WARNING_FRACTION * sum(lengths):
        log.warning(
            "%.0f%% of the training tokens are outside the vocabulary, so the model cannot write "
            "them. It holds up to %d words (--max_vocabulary) that occur %s.",
            100 * sum(unknown_counts) / sum(lengths),
            settings.data.max_vocabulary,
            _describe_thresholds(settings.data),
        )
    return max(lengths, default=0)


def build_vocabulary(
    run: RunDirectory, table: pd.DataFrame, settings: Settings, inherited: Inheritance | None
) -> Vocabulary:
    if run.exists() and run.has_vocabulary():
        return Vocabulary(run.read_vocabulary())
    vocabulary = Vocabulary(inherited.words if inherited else []).build_extension(
        list(table["caption"]), settings.data, table["unit"]
    )
    if all(is_control(token) or is_punctuation(token) for token in vocabulary.words):
        raise UserError(
            f"No word occurs {_describe_thresholds(settings.data)}. Add captions, or lower it."
        )
    if run.exists() and run.read_manifest().vocabulary_fingerprint != hash_json(vocabulary.words):
        raise UserError(f"{run.vocabulary_file} is damaged, and cannot be rebuilt. Copy it again.")
    return vocabulary


def _describe_thresholds(settings: DataSettings) -> str:
    thresholds = []
    if settings.min_word_count > 1:
        thresholds.append(f"{settings.min_word_count} times (--min_word_count)")
    if settings.min_word_images > 1:
        thresholds.append(
            f"with {settings.min_word_images} training images of different groups "
            "(--min_word_images, which keeps names out of the model)"
        )
    return " and ".join(thresholds) or "in the training captions"
