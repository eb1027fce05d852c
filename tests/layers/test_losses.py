import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfcap.layers.losses import compute_cross_entropy
from tfcap.text.tokens import PADDING


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_loss_and_gradient_match_keras(smoothing):
    rng = np.random.default_rng(0)
    logits = tf.constant(rng.normal(0, 3, (6, 4, 9)), tf.float32)
    targets = rng.integers(9, size=(6, 4))
    assert PADDING in targets
    is_token = np.float32(targets != PADDING)
    weights = is_token * rng.normal(size=targets.shape).astype("f4")

    def compute_keras_loss(smoothing, weights):
        losses = keras.losses.categorical_crossentropy(np.eye(9)[targets], logits, True, smoothing)
        return tf.reduce_sum(tf.cast(losses, tf.float32) * weights)

    with tf.GradientTape(persistent=True) as tape:
        tape.watch(logits)
        smoothed, plain = compute_cross_entropy(logits, targets, weights, smoothing)
        expected = compute_keras_loss(smoothing, weights)
    assert_allclose([smoothed, plain], [expected, compute_keras_loss(0.0, is_token)], rtol=1e-5)
    assert_allclose(tape.gradient(smoothed, logits), tape.gradient(expected, logits), atol=1e-5)
