"""Caption lengths, token counts and feature moments of a split, computed in one pass."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tfcap.records.tfrecords import Records
from tfcap.text.tokens import END


@dataclass(frozen=True)
class SplitStatistics:
    lengths: np.ndarray  # [captions], in tokens
    token_counts: np.ndarray  # [vocabulary], with an end token for each caption
    feature_mean: np.ndarray
    feature_variance: np.ndarray

    @classmethod
    def from_records(cls, records: Records, vocabulary_size: int) -> Self:
        lengths, image_counts, means, variances = [], [], [], []
        counts = np.zeros(vocabulary_size, np.int64)
        for pool in records.iterate_pools():
            lengths.append(pool.lengths)
            counts += np.bincount(pool.tokens, minlength=vocabulary_size)
            counts[END] += len(pool.lengths)
            image_counts.append(len(pool.features))
            means.append(pool.features.mean(axis=0, dtype=np.float64))
            variances.append(pool.features.var(axis=0, dtype=np.float64))
        mean = np.average(means, axis=0, weights=image_counts)
        variance = np.average(variances + np.square(means - mean), axis=0, weights=image_counts)
        return cls(np.concatenate(lengths), counts, mean, variance)
