"""Partitions the vocabulary into blocks, so that search selects a block and then a token in it.

The result is exact, and avoids a top-k or a cumulative sum over the entire vocabulary, which
TensorFlow does not vectorize.
"""

import tensorflow as tf

BLOCK_SIZE = 64


def split_into_blocks(values: tf.Tensor, padding_value: float) -> tf.Tensor:
    """Maps [rows, vocabulary] to [rows, blocks, BLOCK_SIZE]."""
    size = values.shape[-1]
    padded = tf.pad(values, [[0, 0], [0, -size % BLOCK_SIZE]], constant_values=padding_value)
    return tf.reshape(padded, [-1, padded.shape[-1] // BLOCK_SIZE, BLOCK_SIZE])


def gather_blocks(blocks: tf.Tensor, rows: tf.Tensor, block_indices: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(blocks, [-1, BLOCK_SIZE]), rows * blocks.shape[1] + block_indices)
