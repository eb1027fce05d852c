"""Attention over the encoder's grid. It follows the recurrence, so all steps run at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfcap.layers.products import apply_affine


class AttentionMemory(NamedTuple):
    keys: tf.Tensor  # [images, heads, cells, head size]
    values: tf.Tensor  # [images, heads, cells, head size]


@keras.saving.register_keras_serializable("tfcap")
class GridAttention(keras.layers.Layer):
    """Multi-head attention from queries to the cells of their image's grid.

    Args:
        cells: The number of cells in a grid.
        units: The size of the keys and values, summed over the heads.
        heads: The number of attention heads.

    >>> attention = GridAttention(cells=16, units=64)
    >>> reads, maps = attention(keras.ops.ones((8, 20, 32)), keras.ops.ones((8, 16, 768)))
    >>> reads.shape, maps.shape
    (TensorShape([8, 20, 32]), TensorShape([8, 20, 16]))
    """

    def __init__(self, cells: int, units: int, heads: int = 4, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if units % heads:
            raise ValueError(f"units={units} must be divisible by heads={heads}.")
        self.cells, self.units, self.heads = cells, units, heads

    def build(self, queries_shape: Sequence[Any], grids_shape: Sequence[Any]) -> None:
        def add_dense(name: str, inputs: int, outputs: int) -> list[keras.Variable]:
            kernel = self.add_weight((inputs, outputs), "glorot_uniform", name=f"{name}_kernel")
            return [kernel, self.add_weight((outputs,), "zeros", name=f"{name}_bias")]

        self.to_cell = add_dense("cell", grids_shape[-1], self.units)
        self.positions = self.add_weight((self.cells, self.units), "zeros", name="positions")
        self.to_key = self.add_weight((self.units,) * 2, "glorot_uniform", name="key_kernel")
        self.to_query = add_dense("query", queries_shape[-1], self.units)
        self.to_output = add_dense("read", self.units, queries_shape[-1])

    def call(self, queries: tf.Tensor, grids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Maps [batch, time, size] and [batch, cells, cell size] to reads and maps."""
        batch, time = tf.shape(queries)[0], tf.shape(queries)[1]
        query_indices = tf.reshape(tf.range(batch * time), [batch, time])
        return self.read_memory(queries, self.build_memory(grids), query_indices, time)

    def build_memory(self, grids: tf.Tensor) -> AttentionMemory:
        """Projects grids [images, cells, cell size] to keys and values, once for all queries."""
        values = self._apply_dense(grids, self.to_cell)
        values += tf.cast(self.positions, self.compute_dtype)
        # Softmax is invariant to a bias on the keys.
        keys = self._apply_dense(values, [self.to_key, tf.zeros(self.units)])
        return AttentionMemory(self._split_heads(keys), self._split_heads(values))

    def read_memory(
        self,
        queries: tf.Tensor,
        memory: AttentionMemory,
        query_indices: tf.Tensor,
        queries_per_image: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns reads shaped like `queries` [..., size], and maps [..., cells] that sum to 1.

        `query_indices` [...] holds each query's unique index in a flattened [images,
        queries_per_image] array, or -1 for padding. Grouping queries by image avoids copying grids.
        """
        shape = [tf.shape(memory.keys)[0], queries_per_image, self.units]
        scaled = self._apply_dense(queries, self.to_query) * (self.units // self.heads) ** -0.5
        grouped = tf.math.unsorted_segment_sum(scaled, query_indices, shape[0] * shape[1])
        grouped = self._split_heads(tf.reshape(grouped, shape))
        maps = tf.nn.softmax(tf.matmul(grouped, memory.keys, transpose_b=True))
        reads = tf.transpose(tf.matmul(maps, memory.values), [0, 2, 1, 3])

        def ungroup_queries(x: tf.Tensor, size: int) -> tf.Tensor:
            return tf.gather(tf.reshape(x, [-1, size]), tf.maximum(query_indices, 0))

        reads = self._apply_dense(ungroup_queries(reads, self.units), self.to_output)
        return reads, ungroup_queries(tf.reduce_mean(maps, axis=1), self.cells)

    def _split_heads(self, x: tf.Tensor) -> tf.Tensor:
        shape = [tf.shape(x)[0], tf.shape(x)[1], self.heads, self.units // self.heads]
        return tf.transpose(tf.reshape(x, shape), [0, 2, 1, 3])

    def _apply_dense(self, x: tf.Tensor, weights: Sequence[keras.Variable]) -> tf.Tensor:
        return apply_affine(x, *(tf.cast(weight, self.compute_dtype) for weight in weights))

    def get_config(self) -> dict[str, Any]:
        config = {"cells": self.cells, "units": self.units, "heads": self.heads}
        return super().get_config() | config
