"""Ranks captions by how well they agree with samples of the same model: minimum Bayes risk.

The most probable caption seldom has the highest expected n-gram overlap with references.
"""

from collections.abc import Callable

import tensorflow as tf

from tfcap.search.loop import Hypotheses
from tfcap.search.rules import IMPOSSIBLE

# Scores captions [batch, m, time] against references [batch, n, time]: [batch, m].
type Metric = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def rank_by_consensus(candidates: Hypotheses, samples: Hypotheses, metric: Metric) -> Hypotheses:
    """Returns `candidates` by descending score against `samples`."""
    scores = metric(candidates.tokens, samples.tokens)
    scores = tf.where(candidates.scores > IMPOSSIBLE / 2, scores, IMPOSSIBLE)
    return Hypotheses(candidates.tokens, scores).sort_by_score()
