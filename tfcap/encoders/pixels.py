"""The preprocessing from an image file's bytes to pixels, shared by training and serving."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from tfcap.encoders import decoders
from tfcap.encoders.headers import get_bytes_after, slice_bytes
from tfcap.encoders.orientation import apply_orientation, read_orientation
from tfcap.images.samples import PREPROCESSING_VERSION

EXIF_PREFIX = b"Exif\0\0"
# (format, magic bytes, their offset)
REFUSED_FORMATS = [
    ("TIFF", b"II*\0", 0),
    ("TIFF", b"MM\0*", 0),
    ("HEIC or AVIF", b"ftyp", 4),
    ("DICOM", b"DICM", 128),
]


def decode_pixels(
    contents: tf.Tensor, size: int, version: int = PREPROCESSING_VERSION
) -> tf.Tensor:
    """Returns the upright image, resized to a square without cropping: uint8 [size, size, 3]."""
    pixels = decode_image(contents, version, partial(_resize_image, size=size))
    return tf.ensure_shape(pixels, [size, size, 3])


def decode_image(
    contents: tf.Tensor, version: int, convert: Callable[[tf.Tensor], tf.Tensor]
) -> tf.Tensor:
    """Returns `convert` of the upright image, [height, width, 3] from 0 to 255.

    `convert` is traced twice: a JPEG remains uint8, to save memory, and the others are float32.
    """

    def decode_upright(decode: Callable[[], tf.Tensor]) -> tf.Tensor:
        image = tf.ensure_shape(decode(), [None, None, 3])
        return convert(apply_orientation(image, orientation))

    def select_branch(*branches: tuple[tf.Tensor, Callable], default: Callable) -> tf.Tensor:
        conditions, functions = zip(*branches, (True, default), strict=True)
        return tf.switch_case(tf.cast(tf.where(conditions)[0, 0], tf.int32), list(functions))

    is_jpeg = _has_magic(contents, b"\xff\xd8\xff")
    is_png, is_webp = _has_magic(contents, b"\x89PNG"), _has_magic(contents, b"WEBP", 8)
    exif = select_branch(
        (is_jpeg, lambda: get_bytes_after(contents, EXIF_PREFIX)),
        (is_png, lambda: get_bytes_after(contents, b"eXIf")),
        (is_webp, lambda: _remove_prefix(get_bytes_after(contents, b"EXIF"), 4)),  # its length
        default=lambda: tf.constant(b""),
    )
    if version > 1:  # Converters copy JPEG's prefix into the chunks of PNG and WebP.
        exif = _remove_prefix(exif, tf.where(_has_magic(exif, EXIF_PREFIX), len(EXIF_PREFIX), 0))
    orientation = read_orientation(exif)

    decode_other_format = partial(
        select_branch,
        (is_png, lambda: decoders.decode_png(contents, version)),
        (is_webp, lambda: decoders.decode_webp(contents, version)),
        (_has_magic(contents, b"GIF8"), lambda: decoders.decode_gif(contents, version)),
        (_has_magic(contents, b"BM"), lambda: decoders.decode_bmp(contents)),
        default=lambda: _refuse_format(contents),
    )
    return tf.cond(
        is_jpeg,
        lambda: decode_upright(lambda: decoders.decode_jpeg(contents)),
        lambda: decode_upright(decode_other_format),
    )


def _resize_image(image: tf.Tensor, size: int) -> tf.Tensor:
    """Resizes the width, rounds, then the height, as Pillow does: SigLIP is sensitive to both."""

    def resize_columns(matrix: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
        # TensorFlow is fastest at transposing a matrix and resizing one column of many channels.
        column = tf.reshape(tf.transpose(matrix), [length, 1, -1])
        column = tf.image.resize(column, [size, 1], "bicubic", antialias=True)
        return tf.saturate_cast(column + 0.5, tf.uint8)

    height, width, _ = tf.unstack(tf.shape(image))
    narrow = resize_columns(tf.reshape(image, [height, -1]), width)  # [size, 1, 3 * height]
    return tf.reshape(resize_columns(tf.reshape(narrow, [-1, height]), height), [size, size, 3])


def _has_magic(contents: tf.Tensor, magic: bytes, offset: int = 0) -> tf.Tensor:
    return tf.equal(slice_bytes(contents, offset, offset + len(magic)), magic)


def _remove_prefix(contents: tf.Tensor, byte_count: int | tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(contents, tf.minimum(byte_count, tf.strings.length(contents)), -1)


def _refuse_format(contents: tf.Tensor) -> tf.Tensor:
    description = tf.constant("no image of a known format")
    for name, magic, offset in REFUSED_FORMATS:
        description = tf.where(_has_magic(contents, magic, offset), name, description)
    message = "The file is " + description + ". Send JPEG, PNG, WebP, GIF or BMP."
    with tf.control_dependencies([tf.raw_ops.Assert(condition=False, data=[message])]):
        return tf.identity(tf.zeros([1, 1, 3]))
