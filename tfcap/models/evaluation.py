"""Captions a split's records with a trained model, and scores the captions."""

import logging
from collections.abc import Container, Mapping
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfcap.errors import UserError
from tfcap.metrics.results_file import format_results
from tfcap.metrics.scores import compute_group_scores, compute_scores
from tfcap.models.caption_model import CaptionModel
from tfcap.models.perplexity import Perplexity
from tfcap.records.tfrecords import Records, Reference
from tfcap.runs.captions_file import write_captions_file
from tfcap.runs.directory import RunDirectory

log = logging.getLogger(__name__)

MIN_CATEGORY_SIZE = 30
# A model that uses its images has at least this much more perplexity when they are shuffled.
MIN_SHUFFLED_PERPLEXITY_RATIO = 1.03


class CaptionedSplit(NamedTuple):
    records: Records
    images: list[Reference]
    tokens: list[np.ndarray]
    captions: list[str]

    def write(self, file: Path) -> None:
        pairs = zip(self.images, self.captions, strict=True)
        results = ((image.image_id, image.image, caption) for image, caption in pairs)
        write_captions_file(file, format_results(results).encode())


def open_records(run: RunDirectory, split: str) -> Records:
    records = Records(run.records, split)
    if not records.files:
        raise UserError(f"{run.records} holds no {split} split. Name a data set with --data.")
    return records


def evaluate_records(
    run: RunDirectory,
    model: CaptionModel,
    records: Records,
    captions_file: Path,
    categories: Mapping[str, str] | None = None,
    resamples: int = 0,
) -> dict[str, Any]:
    """`categories` maps image names to labels, each of which is also scored separately."""
    labels = _look_up_labels(records, categories) if categories else None
    captioned = caption_split(model, records)
    captioned.write(captions_file)
    return score_split(run, model, captioned, labels, resamples)


def caption_split(
    model: CaptionModel, records: Records, only: Container[str] | None = None
) -> CaptionedSplit:
    images = list(records.iterate_references())
    is_selected = np.array([only is None or image.image in only for image in images])
    tokens = model.search_best_tokens(records, is_selected)
    selected = list(compress(images, is_selected))
    return CaptionedSplit(records, selected, tokens, model.vocabulary.decode_texts(tokens))


def score_split(
    run: RunDirectory,
    model: CaptionModel,
    captioned: CaptionedSplit,
    labels: list[str] | None = None,
    resamples: int = 0,
) -> dict[str, Any]:
    records, images, _, captions = captioned
    history, references = run.read_history(), [image.captions for image in images]
    measure_perplexity = Perplexity(model.decoder, records)
    perplexity, shuffled = measure_perplexity(), measure_perplexity(shuffle_images=True)
    scores = compute_scores(captions, references, resamples) | {
        "perplexity": perplexity,
        "shuffled_perplexity": shuffled,
        "parameters": model.decoder.count_parameters(),
        "train_seconds": sum(epoch["train_seconds"] for epoch in history) if history else None,
    }
    if len(images) > 1 and shuffled < MIN_SHUFFLED_PERPLEXITY_RATIO * perplexity:
        log.warning(
            "The model ignores the image: it predicts these captions as well from other images. "
            "Check that captions and images belong together, or train on more or for longer."
        )
    if labels:
        scores["groups"] = groups = compute_group_scores(captions, references, labels)
        if small_count := sum(group["images"] < MIN_CATEGORY_SIZE for group in groups.values()):
            message = "%d of %d categories have under %d images, so their scores are imprecise."
            log.warning(message, small_count, len(groups), MIN_CATEGORY_SIZE)
    return scores


def _look_up_labels(records: Records, categories: Mapping[str, str]) -> list[str]:
    names = [reference.image for reference in records.iterate_references()]
    if missing := [name for name in names if name not in categories]:
        raise UserError(
            f"The run's data no longer has {missing[0]}, so its category is unknown. "
            "Restore it, or score the data as it is now with --data."
        )
    return [categories[name] for name in names]
