"""Intervals and paired tests, from each run's scores on the same resamples of the images."""

import zlib

import numpy as np
from numpy.typing import ArrayLike

CONFIDENCE, RESAMPLE_COUNT = 0.95, 2_000
MIN_IMAGE_COUNT = 10  # With 5, a sixth of the tests of equal systems give p < 0.05.


def average_over_seeds(resampled: ArrayLike, name: str) -> np.ndarray:
    """Maps [seeds, resamples] to [resamples], resampling the seeds independently per `name`."""
    resampled = np.asarray(resampled)
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    seed_indices = rng.integers(len(resampled), size=resampled.shape)
    return np.take_along_axis(resampled, seed_indices, axis=0).mean(axis=0)


def compute_interval(resampled: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def compute_p_value(differences: np.ndarray) -> float:
    """Returns the two-sided p-value of resampled `differences`, with add-one smoothing."""
    tail_count = min(np.count_nonzero(differences <= 0), np.count_nonzero(differences >= 0))
    return min(2 * (int(tail_count) + 1) / (len(differences) + 1), 1.0)
