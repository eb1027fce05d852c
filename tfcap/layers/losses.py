"""Softmax cross-entropy over a packed batch."""

from collections.abc import Callable

import tensorflow as tf

from tfcap.layers.products import define_gradient
from tfcap.text.tokens import PADDING


def compute_cross_entropy(
    logits: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor, label_smoothing: float = 0.0
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the smoothed, weighted loss, and the unsmoothed loss of the non-padding tokens.

    The gradient is explicit, so that label smoothing does not materialize the smoothed targets.
    """
    size = logits.shape[-1]
    targets, weights = tf.reshape(targets, [-1]), tf.reshape(weights, [-1])
    is_token = tf.cast(tf.not_equal(targets, PADDING), tf.float32)

    @define_gradient
    def compute_losses(flat: tf.Tensor) -> tuple[tuple[tf.Tensor, tf.Tensor], Callable]:
        normalizer = tf.reduce_logsumexp(flat, axis=-1)  # [positions]
        unsmoothed = normalizer - tf.gather(flat, targets, batch_dims=1)
        smoothed = unsmoothed
        if label_smoothing:
            smoothed += label_smoothing * (normalizer - tf.reduce_mean(flat, axis=-1) - unsmoothed)

        def compute_gradients(upstream: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
            off_value = label_smoothing / size
            expected = tf.one_hot(targets, size, 1 - label_smoothing + off_value, off_value)
            predicted = tf.exp(flat - normalizer[:, None])
            return (predicted - expected) * (upstream * weights)[:, None]

        return (
            tf.reduce_sum(smoothed * weights),
            tf.reduce_sum(unsmoothed * is_token),
        ), compute_gradients

    smoothed, unsmoothed = compute_losses(tf.reshape(logits, [-1, size]))
    return smoothed, tf.stop_gradient(unsmoothed)
