"""CIDEr-D over token ids, in plain graph ops: the self-critical reward and the consensus metric.

The end token counts as a word. Otherwise a truncated caption, such as "a dog in a", scores higher.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfcap.text.tokens import PADDING

MAX_ORDER, LENGTH_SIGMA = 4, 6.0
HASH_MULTIPLIER = 0x5851F42D4C957F2D  # odd, and so a bijection of 64-bit integers


def _update_hash(key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    return (key + tf.cast(value, tf.int64)) * HASH_MULTIPLIER


def hash_ngrams(tokens: tf.Tensor) -> tf.Tensor:
    """Hashes the 1- to 4-grams of [..., time] to [..., 4, time]. One that ends in padding is 0."""
    tokens, keys = tf.cast(tokens, tf.int64), []
    key = tf.zeros_like(tokens)
    for _ in range(MAX_ORDER):
        key = _update_hash(key, tokens)
        keys.append(tf.where(tf.equal(tokens, PADDING), tf.zeros_like(key), key))
        tokens = tf.concat([tokens[..., 1:], tf.zeros_like(tokens[..., :1])], axis=-1)
    return tf.stack(keys, axis=-2)


class _Ngrams(NamedTuple):
    """Each field is [batch, captions, 4, time], except `lengths`, which is [batch, captions]."""

    keys: tf.Tensor  # hashes of the n-gram, its image, and its occurrence index in the caption
    weights: tf.Tensor  # IDF, divided by the norm of the caption's TF-IDF vector of that order
    counts: tf.Tensor  # occurrences of the n-gram in the caption
    lengths: tf.Tensor


class Cider:
    """Weights n-grams by their inverse document frequency (IDF) in a corpus.

    Args:
        keys: The sorted `hash_ngrams` keys. Any other n-gram counts as one of a single image.
        counts: The number of images for each key.
        image_count: The number of images in the corpus.
    """

    def __init__(self, keys: np.ndarray, counts: np.ndarray, image_count: int) -> None:
        # The sentinel holds the IDF of absent n-grams, and keeps `searchsorted` in range.
        self._keys = tf.constant(np.append(keys, np.iinfo(np.int64).max))
        self._idf = tf.constant(np.log(image_count / np.append(counts, 1)), tf.float32)

    def __call__(self, captions: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
        """Scores [batch, m, time] against [batch, n, time], of which some may be all padding."""
        is_present = tf.reduce_any(tf.not_equal(references, PADDING), axis=-1)
        counts = tf.math.count_nonzero(is_present, axis=-1, keepdims=True, dtype=tf.float32)
        return tf.reduce_sum(self._score_pairs(captions, references), axis=-1) / counts

    def _score_pairs(self, captions: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
        """Returns each caption's score against each single reference: [batch, m, n].

        CIDEr-D clips a count to the reference's. That equals an exact match of keys, since a key
        includes the n-gram's occurrence index.
        """
        candidate, reference = self._extract_ngrams(captions), self._extract_ngrams(references)
        keys = tf.concat([tf.reshape(ngrams.keys, [-1]) for ngrams in (candidate, reference)], 0)
        distinct, ids = tf.unique(keys)
        candidate_ids = tf.reshape(ids[: tf.size(candidate.keys)], tf.shape(candidate.keys))
        reference_ids = tf.reshape(ids[tf.size(candidate.keys) :], tf.shape(reference.keys))

        reference_count = tf.shape(references)[1]
        segment_ids = reference_ids * reference_count + tf.range(reference_count)[:, None, None]
        table = tf.math.unsorted_segment_sum(
            reference.weights * reference.counts, segment_ids, tf.size(distinct) * reference_count
        )
        table = tf.reshape(table, [-1, reference_count])
        matched = tf.gather(table, candidate_ids)  # [batch, m, 4, time, n]
        cosines = tf.einsum("bmot,bmotn->bmn", candidate.weights, matched)
        length_differences = candidate.lengths[:, :, None] - reference.lengths[:, None]
        length_penalties = tf.exp(-(length_differences**2) / (2 * LENGTH_SIGMA**2))
        return cosines * length_penalties * (10 / MAX_ORDER)

    def _extract_ngrams(self, tokens: tf.Tensor) -> _Ngrams:
        keys = hash_ngrams(tokens)
        shape = tf.shape(keys)
        distinct, ids = tf.unique(tf.reshape(keys, [-1]))
        # Sorting makes equal n-grams adjacent, which avoids a pairwise comparison.
        ids = tf.sort(tf.reshape(ids, [tf.reduce_prod(shape[:-1]), shape[-1]]))
        starts, stops = (
            tf.reshape(tf.searchsorted(ids, ids, side), shape) for side in ("left", "right")
        )
        ids, counts = tf.reshape(ids, shape), tf.cast(stops - starts, tf.float32)

        keys, weights = tf.gather(distinct, ids), tf.gather(self._look_up_idf(distinct), ids)
        norms = tf.sqrt(tf.reduce_sum(weights**2 * counts, axis=-1, keepdims=True))
        occurrence_indices = tf.range(shape[-1]) - starts
        image_indices = tf.range(shape[0])[:, None, None, None]
        occurrence_keys = _update_hash(_update_hash(keys, occurrence_indices), image_indices)
        keys = tf.where(tf.equal(keys, 0), keys, occurrence_keys)
        lengths = tf.math.count_nonzero(tokens, axis=-1, dtype=tf.float32)
        return _Ngrams(keys, tf.math.divide_no_nan(weights, norms), counts, lengths)

    def _look_up_idf(self, keys: tf.Tensor) -> tf.Tensor:
        indices = tf.searchsorted(self._keys, keys)
        is_known = tf.equal(tf.gather(self._keys, indices), keys)
        idf = tf.gather(self._idf, tf.where(is_known, indices, tf.size(self._keys) - 1))
        return tf.where(tf.equal(keys, 0), 0.0, idf)
