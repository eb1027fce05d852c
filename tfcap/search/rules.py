"""Constraints under every strategy: minimum and maximum length, no special tokens, no repeats."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfcap.text.tokens import END, FIRST_WORD

IMPOSSIBLE = -1e9  # finite, since JSON has no infinity
# These constraints are soft, so search returns a caption even if none satisfies them.
REPEAT_PENALTY, EARLY_END_PENALTY = -1e4, -1e5


class SearchRules(NamedTuple):
    max_words: int
    min_words: int = 1
    no_repeat: int = 0  # the size of n-grams that may not be repeated; 0 allows all
    word_bonus: float = 0.0
    forbidden_ids: Sequence[int] = ()  # never generated, like the special tokens
    doubled_ids: Sequence[int] | None = None  # the tokens that may follow themselves; None is all

    def apply(self, log_probabilities: tf.Tensor, prefixes: tf.Tensor) -> tf.Tensor:
        """Adds the bonus and penalties to [batch, vocabulary], given `prefixes` [batch, time]."""
        ids, length = np.arange(log_probabilities.shape[-1]), tf.shape(prefixes)[1]
        is_allowed = (ids >= FIRST_WORD) & ~np.isin(ids, self.forbidden_ids)
        is_word = tf.logical_and(is_allowed, length < self.max_words)
        is_end = tf.logical_and(ids == END, length > 0)
        end_offset = tf.where(length < min(self.min_words, self.max_words), EARLY_END_PENALTY, 0.0)
        log_probabilities += tf.where(
            is_word, float(self.word_bonus), tf.where(is_end, end_offset, IMPOSSIBLE)
        )
        repeats = [_find_repeats(prefixes, self.no_repeat)] if self.no_repeat else []
        if self.doubled_ids is not None:
            is_single = is_allowed & ~np.isin(ids, self.doubled_ids)
            last_tokens = prefixes[:, -1:]
            repeats.append(_select_tokens(last_tokens, tf.gather(is_single, last_tokens)))
        if not repeats:
            return log_probabilities
        indices = tf.concat(repeats, axis=0)
        penalized = tf.gather_nd(log_probabilities, indices) + REPEAT_PENALTY
        return tf.tensor_scatter_nd_update(log_probabilities, indices, penalized)


def _find_repeats(prefixes: tf.Tensor, size: int) -> tf.Tensor:
    """Returns each (row, token) that would complete a repeated n-gram of `size` tokens."""
    length = tf.shape(prefixes)[1]
    padded = tf.pad(prefixes, [[0, 0], [size, 0]], constant_values=-1)
    has_same_context = tf.ones_like(prefixes, tf.bool)  # [batch, time]
    for offset in range(1, size):
        shifted = padded[:, size - offset : size - offset + length]
        has_same_context &= tf.equal(shifted, padded[:, -offset, None])
    return _select_tokens(prefixes, has_same_context)


def _select_tokens(tokens: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """Returns (row, token) for each of `tokens` [batch, time] where `mask` is true."""
    indices = tf.cast(tf.where(mask), tf.int32)
    return tf.stack([indices[:, 0], tf.gather_nd(tokens, indices)], axis=1)
