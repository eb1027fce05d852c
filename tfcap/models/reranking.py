"""Selects the scorer's weight in a search, and measures the gain."""

import logging
from typing import Any

import numpy as np

from tfcap.metrics.bootstrap import RESAMPLE_COUNT, compute_p_value
from tfcap.metrics.scores import compute_cider, compute_scores
from tfcap.models.caption_model import CaptionModel
from tfcap.models.scorer import Scorer
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory

log = logging.getLogger(__name__)

# A wide range, since a beam's scores are log-probabilities and those of consensus are CIDEr.
WEIGHTS = [0.0, *(2.0**power for power in range(-2, 8))]
REPORTED_METRICS = ("bleu4", "meteor", "cider")


class Candidates:
    """A split's hypotheses. Each array is [images, width]."""

    def __init__(self, model: CaptionModel, scorer: Scorer, records: Records) -> None:
        self.references = [image.captions for image in records.iterate_references()]
        batches = []
        for features in model.iterate_feature_batches(records, np.full(len(self.references), True)):
            tokens, scores = model.search_hypotheses(features)
            similarities = scorer.compute_similarities(features, tokens)
            batches.append((model.vocabulary.decode(tokens), scores, similarities))
        self.texts, self.scores, self.similarities = map(np.concatenate, zip(*batches, strict=True))

    def select_captions(self, weight: float) -> list[str]:
        indices = np.argmax(self.scores + weight * self.similarities, axis=1)
        return [text.decode() for text in self.texts[np.arange(len(indices)), indices]]


def evaluate_reranking(
    run: RunDirectory, model: CaptionModel, scorer: Scorer, split: str
) -> dict[str, Any]:
    """Chooses the weight on the validation split, and scores `split` with and without it."""
    val = Candidates(model, scorer, Records(run.records, "val"))
    weight = max(
        WEIGHTS, key=lambda weight: compute_cider(val.select_captions(weight), val.references)
    )
    scored = val if split == "val" else Candidates(model, scorer, Records(run.records, split))
    baseline, reranked = (
        compute_scores(scored.select_captions(value), scored.references, RESAMPLE_COUNT)
        for value in (0, weight)
    )
    if weight:
        log.info("To rerank in `evaluate`, `caption` or `export`, set --rerank_weight=%g.", weight)
    else:
        log.info("No weight raises the validation CIDEr.")
    scores: dict[str, Any] = {"rerank_weight": weight}
    for name in REPORTED_METRICS:
        draws = [result["resampled"].get(name) for result in (reranked, baseline)]
        scores |= {name: baseline[name], f"reranked_{name}": reranked[name]}
        is_testable = all(draws) and split != "val"  # The weight was selected on val.
        scores[f"{name}_p"] = compute_p_value(np.subtract(*draws)) if is_testable else None
    return scores
