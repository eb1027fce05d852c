"""Reads fields from an image file's bytes in the graph, to check its size before decoding."""

import tensorflow as tf

from tfcap.images.limits import MAX_PIXELS, TOO_MANY_PIXELS


def slice_bytes(contents: tf.Tensor, start: int | tf.Tensor, end: int | tf.Tensor) -> tf.Tensor:
    """Returns `contents[start:end]`, which may lie past the end of a truncated file."""
    start, end = tf.cast(start, tf.int64), tf.cast(end, tf.int64)
    length = tf.cast(tf.strings.length(contents), tf.int64)
    return tf.strings.substr(contents, tf.minimum(start, length), end - start)


def get_bytes_after(contents: tf.Tensor, marker: bytes) -> tf.Tensor:
    """Returns the bytes after the first `marker`, or none if it does not occur."""
    return tf.concat([tf.strings.split(contents, marker, maxsplit=1), [b""]], 0)[1]


def read_integer(
    contents: tf.Tensor, offset: int | tf.Tensor, byte_count: int = 1, big_endian: bool = False
) -> tf.Tensor:
    """Returns an unsigned integer as int64. Bytes past the end count as 0."""
    field = slice_bytes(contents, offset, offset + byte_count)
    digits = tf.cast(tf.io.decode_raw(field, tf.uint8, fixed_length=byte_count), tf.int64)
    weights = 256 ** tf.range(byte_count, dtype=tf.int64)
    return tf.reduce_sum(digits * (weights[::-1] if big_endian else weights))


def enforce_pixel_limit(contents: tf.Tensor, width: tf.Tensor, height: tf.Tensor) -> tf.Tensor:
    """Returns `contents` after the check, so that no decoder starts before it."""
    is_allowed = tf.cast(width, tf.float64) * tf.cast(height, tf.float64) <= MAX_PIXELS
    with tf.control_dependencies([tf.Assert(is_allowed, [f"The image has {TOO_MANY_PIXELS}."])]):
        return tf.identity(contents)
