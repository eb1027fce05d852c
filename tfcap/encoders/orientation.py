"""Applies the EXIF orientation, which TensorFlow's decoders ignore."""

import tensorflow as tf

ORIENTATION_TAG = 0x0112
UPRIGHT = 1
ENTRY_BYTES = 12  # tag (2), type (2), count (4), value (4)
TIFF_MAGIC = [b"II*\0", b"MM\0*"]


def read_orientation(exif: tf.Tensor) -> tf.Tensor:
    """Returns the orientation, 1 to 8, of an EXIF block. A missing or invalid one is upright."""
    magic = tf.strings.substr(exif, 0, 4)
    is_exif = tf.reduce_any(tf.equal(magic, TIFF_MAGIC))
    return tf.cond(is_exif, lambda: _find_orientation(exif), lambda: tf.constant(UPRIGHT))


def _find_orientation(exif: tf.Tensor) -> tf.Tensor:
    data = tf.io.decode_raw(exif, tf.uint8)
    is_little_endian = tf.equal(data[0], ord("I"))

    def read_integers(offsets: tf.Tensor, byte_count: int) -> tf.Tensor:
        powers = tf.range(byte_count, dtype=tf.int64)
        indices = tf.minimum(offsets[..., None] + powers, tf.size(data, tf.int64) - 1)
        digits = tf.cast(tf.gather(data, indices), tf.int64)
        return tf.reduce_sum(digits * 256 ** tf.where(is_little_endian, powers, powers[::-1]), -1)

    directory_offset = read_integers(tf.constant(4, tf.int64), 4)
    entry_count = read_integers(directory_offset, 2)
    entry_offsets = directory_offset + 2 + ENTRY_BYTES * tf.range(entry_count)
    values = tf.cast(read_integers(entry_offsets + 8, 2), tf.int32)
    is_orientation = tf.equal(read_integers(entry_offsets, 2), ORIENTATION_TAG) & (values <= 8)
    return tf.maximum(tf.reduce_max(tf.where(is_orientation, values, UPRIGHT)), UPRIGHT)


def apply_orientation(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Returns `image`, [height, width, channels], upright."""

    def is_one_of(*orientations: int) -> tf.Tensor:
        return tf.reduce_any(tf.equal(orientation, orientations))

    image = tf.cond(is_one_of(5, 6, 7, 8), lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    flipped_axes = tf.where([is_one_of(3, 4, 7, 8), is_one_of(2, 3, 6, 7)])[:, 0]
    return tf.cond(is_one_of(UPRIGHT), lambda: image, lambda: tf.reverse(image, flipped_axes))
