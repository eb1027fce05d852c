"""The scores, diagnostics and token explanations that a report shows for one run."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from statistics import fmean
from typing import Any

import numpy as np

from tfcap.metrics.bootstrap import RESAMPLE_COUNT
from tfcap.metrics.scores import compute_cider_per_image
from tfcap.models.caption_model import CaptionModel
from tfcap.models.evaluation import (
    MIN_SHUFFLED_PERPLEXITY_RATIO,
    CaptionedSplit,
    open_records,
    score_split,
)
from tfcap.reports.diagnostics import CaptionDiagnostics, Diagnostic
from tfcap.reports.explanation import TokenExplanation, explain_tokens
from tfcap.runs.directory import RunDirectory


@dataclass
class RunAnalysis:
    run: RunDirectory
    model: CaptionModel
    captioned: CaptionedSplit

    @cached_property
    def references(self) -> dict[str, list[str]]:
        """The human captions by image name, in the order of `captioned`."""
        return {reference.image: reference.captions for reference in self.captioned.images}

    @cached_property
    def scores(self) -> dict[str, Any]:
        return score_split(self.run, self.model, self.captioned, resamples=RESAMPLE_COUNT)

    @cached_property
    def cider_by_image(self) -> dict[str, float]:
        scores = compute_cider_per_image(self.captioned.captions, list(self.references.values()))
        return dict(zip(self.references, scores.tolist(), strict=True))

    @cached_property
    def _checks(self) -> CaptionDiagnostics:
        training_references = open_records(self.run, "train").iterate_references()
        return CaptionDiagnostics(
            self.captioned.captions,
            list(self.references.values()),
            [caption for reference in training_references for caption in reference.captions],
        )

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        """The first is that of repeated words."""
        return [
            self._checks.check_repeated_words(),
            self._checks.check_distinct_captions(),
            self._checks.check_copied_captions(),
            self._checks.check_dangling_endings(),
            self._checks.check_image_dependence(
                fmean(self.cider_by_image.values()),
                self.scores["perplexity"],
                self.scores["shuffled_perplexity"],
                MIN_SHUFFLED_PERPLEXITY_RATIO,
            ),
        ]

    @cached_property
    def images_with_repetitions(self) -> set[str]:
        return set(compress(self.references, self._checks.repetition_flags[0]))

    def explain_captions(self, images: Collection[str]) -> dict[str, list[TokenExplanation]]:
        records, selected = self.captioned.records, set(images)
        token_ids = {
            image: ids
            for image, ids in zip(self.references, self.captioned.tokens, strict=True)
            if image in selected
        }
        mask = np.array([reference.image in selected for reference in records.iterate_references()])
        features = np.concatenate(list(self.model.iterate_feature_batches(records, mask)))
        explanations = explain_tokens(self.model, features, list(token_ids.values()))
        return dict(zip(token_ids, explanations, strict=True))
