"""Joins ratings to their key, and computes each source's mean and the raters' agreement."""

from typing import Any

import numpy as np
import pandas as pd

from tfcap.metrics.bootstrap import MIN_IMAGE_COUNT, RESAMPLE_COUNT, compute_interval
from tfcap.reports.rating.study import HUMAN, Study

COLUMNS = ("image", "source", "caption", "rater", "rating")


def join_ratings(study: Study, ratings: pd.DataFrame) -> pd.DataFrame:
    rows = [
        (item.image, source, item.caption, rater, int(rating))
        for item, (_, item_ratings) in zip(study.items, ratings.iterrows(), strict=True)
        for rater, rating in item_ratings.dropna().items()
        for source in item.sources
    ]
    return pd.DataFrame(sorted(rows), columns=COLUMNS)


def compute_summary(study: Study, ratings: pd.DataFrame) -> dict[str, Any]:
    """Images are weighted equally. `lead`, the difference from human, pairs by image and rater."""
    rows = join_ratings(study, ratings)
    table = rows.pivot(index=["image", "rater"], columns="source", values="rating")
    table = table.reindex(columns=study.sources)
    sources = {
        source: {"ratings": int(table[source].count())} | _estimate_mean("mean", table[source])
        for source in study.sources
    }
    for source in study.sources[1:]:
        sources[source] |= _estimate_mean("lead", table[source] - table[HUMAN])
    return {
        "raters": {rater: int(count) for rater, count in ratings.count().items()},
        "captions": len(study.items),
        "sources": sources,
        "agreement": compute_krippendorff_alpha(ratings.to_numpy()),
    }


def _estimate_mean(key: str, values: pd.Series) -> dict[str, Any]:
    means = values.dropna().groupby("image").mean().to_numpy()
    interval = None
    if len(means) >= MIN_IMAGE_COUNT:
        resamples = np.random.default_rng(0).choice(means, (RESAMPLE_COUNT, len(means)))
        interval = compute_interval(resamples.mean(axis=1))
    return {key: float(means.mean()) if means.size else None, f"{key}_interval": interval}


def compute_krippendorff_alpha(ratings: np.ndarray) -> float | None:
    """Takes [items, raters] on an interval scale, with NaN for a missing rating."""
    counts = np.count_nonzero(~np.isnan(ratings), axis=1)
    ratings, counts = ratings[counts > 1], counts[counts > 1]
    if not counts.size or not (variance := np.nanvar(ratings, ddof=1)):
        return None
    return float(1 - np.average(np.nanvar(ratings, axis=1, ddof=1), weights=counts) / variance)
