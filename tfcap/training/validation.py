"""Scores an epoch's weights on the validation split, in float32 as the export runs them."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tfcap.metrics.scores import compute_cider
from tfcap.models.caption_model import CaptionModel
from tfcap.models.perplexity import Perplexity
from tfcap.models.seeding import seed_initializers
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory
from tfcap.training.trainer import Trainer

SAMPLE_COUNT = 6
PROXY_BEAM_SIZE = 3  # replaces the searches that sample, which are slower and noisier


class ValidationScores(NamedTuple):
    perplexity: float
    cider: float | None = None
    sample_captions: list[str] | None = None


class Validator:
    """Builds its model on first use, as only the chief of a cluster validates."""

    def __init__(self, run: RunDirectory, trainer: Trainer, has_images: bool) -> None:
        self._run, self._trainer = run, trainer
        self._records = Records(run.records, "val")
        self.references = list(self._records.iterate_references())
        self.samples = self.references[:SAMPLE_COUNT] if has_images else []

    @cached_property
    def model(self) -> CaptionModel:
        settings = self._trainer.settings.search
        beam_size = settings.beam_size if settings.search == "beam" else PROXY_BEAM_SIZE
        search = {"search": "beam", "beam_size": beam_size, "caption_precision": "float32"}
        with seed_initializers(0):
            return CaptionModel(self._run, self._trainer.ngram_statistics, **search)

    @cached_property
    def _compute_perplexity(self) -> Perplexity:
        return Perplexity(self.model.decoder, self._records)

    def compute_scores(self, needs_cider: bool) -> ValidationScores:
        """Copies the trainer's current weights into `model`, and scores it."""
        self.model.assign_weights(self._trainer.primary.get_inference_weights())
        if not math.isfinite(perplexity := self._compute_perplexity()):
            return ValidationScores(perplexity)
        image_count = len(self.references if needs_cider else self.samples)
        is_selected = np.arange(len(self.references)) < image_count
        tokens = self.model.search_best_tokens(self._records, is_selected)
        captions = self.model.vocabulary.decode_texts(tokens)
        references = [reference.captions for reference in self.references]
        cider = compute_cider(captions, references) if needs_cider else None
        return ValidationScores(perplexity, cider, captions[: len(self.samples)] or None)
