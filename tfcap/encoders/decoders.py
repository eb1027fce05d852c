"""Decodes each format that the graph reads to [height, width, 3], from 0 to 255.

`version` is the preprocessing version. images/samples.py has the same rules without TensorFlow.
"""

import tensorflow as tf

from tfcap.encoders import gif
from tfcap.encoders.headers import enforce_pixel_limit, get_bytes_after, read_integer
from tfcap.images.limits import LARGE_PIXELS, REDUCED_SIDE
from tfcap.images.samples import (
    MAX_SAMPLED_ROWS,
    MIN_VISIBLE_FRACTION,
    NEAR_WHITE,
    OUTLIER_FRACTION,
    WHITE_LEVELS,
)

PNG_WIDTH, PNG_HEIGHT, PNG_BIT_DEPTH, PNG_COLOR_TYPE = 16, 20, 24, 25  # header offsets
WEBP_VARIANT, WEBP_WIDTH, WEBP_HEIGHT = 15, 24, 27
BMP_WIDTH, BMP_HEIGHT, BMP_BIT_DEPTH = 18, 22, 28
MAX_UNREDUCED_SIDE = 2**16
VERSION_1_WHITE_LEVELS = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]


def _convert_to_float(image: tf.Tensor) -> tf.Tensor:
    """A large image is also reduced, because its floats would take gigabytes."""
    size = tf.shape(image)[:2]
    is_large = (tf.reduce_prod(size) > LARGE_PIXELS) | (tf.reduce_max(size) > MAX_UNREDUCED_SIDE)
    return tf.cond(
        is_large,
        lambda: tf.image.resize(image, tf.minimum(size, REDUCED_SIDE), "area"),
        lambda: tf.cast(image, tf.float32),
    )


def _sample_rows(image: tf.Tensor) -> tf.Tensor:
    return image[:: (tf.shape(image)[0] - 1) // MAX_SAMPLED_ROWS + 1]


def _composite_on_background(image: tf.Tensor, white: float, version: int) -> tf.Tensor:
    """Maps [height, width, RGB or RGBA], from 0 to `white`, to RGB."""

    def composite_alpha() -> tf.Tensor:
        color, alpha, background = image[..., :3], image[..., 3:] / white, white
        if version > 1:
            rows = _sample_rows(image)
            is_visible = tf.reduce_min(rows[..., :3], -1) < NEAR_WHITE * white
            visible_area = tf.reduce_sum(tf.where(is_visible, rows[..., 3], 0.0))
            is_invisible = visible_area < MIN_VISIBLE_FRACTION * tf.reduce_sum(rows[..., 3])
            background = tf.where(is_invisible, 0.0, white)
        return color * alpha + background * (1 - alpha)

    return tf.cond(tf.equal(tf.shape(image)[-1], 4), composite_alpha, lambda: image)


def decode_jpeg(contents: tf.Tensor) -> tf.Tensor:
    height, width, _ = tf.unstack(tf.image.extract_jpeg_shape(contents, tf.int64), 3)
    contents = enforce_pixel_limit(contents, width, height)

    def decode_at(ratio: int) -> tf.Tensor:
        return tf.io.decode_jpeg(contents, channels=3, ratio=ratio, dct_method="INTEGER_ACCURATE")

    # These pixels remain uint8, so more of them fit in memory.
    return tf.cond(width * height > 2 * LARGE_PIXELS, lambda: decode_at(4), lambda: decode_at(1))


def decode_png(contents: tf.Tensor, version: int) -> tf.Tensor:
    size = (read_integer(contents, at, 4, big_endian=True) for at in (PNG_WIDTH, PNG_HEIGHT))
    contents = enforce_pixel_limit(contents, *size)
    header = tf.strings.split(contents, b"IDAT", maxsplit=1)[0]
    has_color_key = tf.not_equal(get_bytes_after(header, b"tRNS"), "")
    has_alpha = (read_integer(contents, PNG_COLOR_TYPE) >= 4) | has_color_key

    def decode_as(dtype: tf.DType) -> tf.Tensor:
        # With channels=4, an opaque palette image would get an alpha of 1 in 255.
        return tf.cond(
            has_alpha,
            lambda: _convert_to_float(tf.io.decode_png(contents, channels=4, dtype=dtype)),
            lambda: _convert_to_float(tf.io.decode_png(contents, channels=3, dtype=dtype)),
        )

    image = tf.cond(
        tf.equal(read_integer(contents, PNG_BIT_DEPTH), 16),
        lambda: _scale_to_16_bits(decode_as(tf.uint16), version),
        lambda: decode_as(tf.uint8) * 257,
    )
    return _composite_on_background(image, 65535.0, version) / 257


def _scale_to_16_bits(image: tf.Tensor, version: int) -> tf.Tensor:
    """The lowest white level that holds the samples, except for outliers, becomes 65535."""
    color, alpha = image[..., :3], image[..., 3:]
    if version == 1:
        levels = tf.constant(VERSION_1_WHITE_LEVELS, tf.float32)
        white = tf.reduce_min(levels[levels >= tf.round(tf.reduce_max(color))])
    else:
        white = _find_white_level(_sample_rows(color))
        color = tf.minimum(color, white)
    return tf.concat([color * (65535 / white), alpha], -1)


def _find_white_level(values: tf.Tensor) -> tf.Tensor:
    histogram = tf.math.bincount(tf.cast(tf.round(values), tf.int32), minlength=2**16)
    outlier_counts = tf.gather(tf.cumsum(histogram, exclusive=True, reverse=True), WHITE_LEVELS)
    is_sufficient = outlier_counts / tf.size(values) <= OUTLIER_FRACTION
    return tf.reduce_min(tf.constant(WHITE_LEVELS, tf.float32)[is_sufficient])


def decode_gif(contents: tf.Tensor, version: int) -> tf.Tensor:
    color, alpha = map(_convert_to_float, gif.decode_first_frame(contents))
    if version == 1:
        return color
    return _composite_on_background(tf.concat([color, alpha], -1), 255.0, version)


def decode_webp(contents: tf.Tensor, version: int) -> tf.Tensor:
    # Only the extended variant, VP8X, can declare a size past the limit.
    is_extended = tf.equal(read_integer(contents, WEBP_VARIANT), ord("X"))
    size = (
        tf.where(is_extended, read_integer(contents, offset, 3) + 1, 0)
        for offset in (WEBP_WIDTH, WEBP_HEIGHT)
    )
    image = tf.io.decode_image(enforce_pixel_limit(contents, *size), 0, expand_animations=False)
    image = _convert_to_float(tf.ensure_shape(image, [None] * 3))
    return _composite_on_background(image, 255.0, version)


def decode_bmp(contents: tf.Tensor) -> tf.Tensor:
    width, height = (read_integer(contents, offset, 4) for offset in (BMP_WIDTH, BMP_HEIGHT))
    absolute_height = tf.minimum(height, 2**32 - height)  # negative if the rows run top to bottom
    contents = enforce_pixel_limit(contents, width, absolute_height)
    # TensorFlow would read palette indices as gray values.
    is_24_bit = tf.equal(read_integer(contents, BMP_BIT_DEPTH), 24)
    with tf.control_dependencies([tf.Assert(is_24_bit, ["Only 24-bit BMP can be decoded."])]):
        return _convert_to_float(tf.io.decode_bmp(contents, channels=3))
