"""Dropout whose mask is a hash of each element's position, under a key drawn for each call.

XLA fuses the hash into the ops around it, while its random number generator is slow on a CPU.
"""

import keras
import tensorflow as tf

# The shifts and multipliers of MurmurHash3's finaliser.
MIXING_ROUNDS = ((16, 0x85EBCA6B), (13, 0xC2B2AE35))


def draw_dropout_mask(
    shape: tf.Tensor, rate: float, seeds: keras.random.SeedGenerator
) -> tf.Tensor:
    """Returns a mask that is true with the probability `rate`."""
    keys = tf.random.stateless_uniform([2], tf.cast(seeds.next(), tf.int32), None, None, tf.uint32)
    hashes = tf.cast(tf.range(tf.reduce_prod(shape)), tf.uint32)
    for key, (shift, multiplier) in zip(tf.unstack(keys), MIXING_ROUNDS, strict=True):
        hashes += key
        hashes = tf.bitwise.bitwise_xor(hashes, tf.bitwise.right_shift(hashes, shift)) * multiplier
    return tf.reshape(hashes < int(rate * 2**32), shape)


def apply_dropout(x: tf.Tensor, rate: float, seeds: keras.random.SeedGenerator) -> tf.Tensor:
    if not rate:
        return x
    return tf.where(
        draw_dropout_mask(tf.shape(x), rate, seeds), tf.zeros([], x.dtype), x * (1 / (1 - rate))
    )
