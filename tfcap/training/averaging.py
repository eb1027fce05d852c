"""A moving average of the weights, which is validated and saved instead of them.

Keras's `use_ema` would add optimizer variables, so stored checkpoints would no longer load.
"""

import keras
import tensorflow as tf


class WeightAverage:
    """The arithmetic mean for the first `horizon` steps, and an exponential average after them."""

    def __init__(self, weights: dict[str, keras.Variable], horizon: float) -> None:
        self._weights, self._horizon = weights, max(horizon, 1.0)
        self.means = {
            name: keras.Variable("zeros", weight.shape) for name, weight in weights.items()
        }

    def update_means(self, step_count: tf.Tensor) -> None:
        rate = 1 / tf.clip_by_value(tf.cast(step_count, tf.float32), 1.0, self._horizon)
        for name, mean in self.means.items():
            mean.assign_add(rate * (self._weights[name].value - mean.value))
