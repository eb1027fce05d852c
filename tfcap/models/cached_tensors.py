"""Tensors that a graph computes on its first call and then caches, in Python and in an export."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


class CachedTensors(tf.Module):
    """Caches the result of `compute`, a nest of tensors. The cache is empty in a saved model."""

    def __init__(self, compute: Callable[[], Any]) -> None:
        super().__init__()
        self._compute = tf.function(compute, autograph=False).get_concrete_function()
        self._is_filled = tf.Variable(False)
        self._cache = [
            tf.Variable(tf.zeros(0, output.dtype), trainable=False, shape=tf.TensorShape(None))
            for output in self._compute.outputs
        ]

    def invalidate_cache(self) -> None:
        self._is_filled.assign(False)
        for variable in self._cache:
            variable.assign(tf.zeros(0, variable.dtype))

    def __call__(self) -> Any:
        # Concurrent requests may each fill the cache, with the same values.
        with tf.control_dependencies([tf.cond(self._is_filled, lambda: True, self._fill_cache)]):
            pairs = zip(self._cache, self._compute.outputs, strict=True)
            values = [tf.ensure_shape(variable, output.shape) for variable, output in pairs]
        return tf.nest.pack_sequence_as(self._compute.structured_outputs, values)

    def _fill_cache(self) -> tf.Tensor:
        pairs = zip(self._cache, tf.nest.flatten(self._compute()), strict=True)
        with tf.control_dependencies([variable.assign(value) for variable, value in pairs]):
            return tf.identity(self._is_filled.assign(True))
