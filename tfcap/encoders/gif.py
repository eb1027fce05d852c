"""Decodes the first frame of a GIF with its transparency.

TensorFlow decodes every frame to return one, and makes transparent pixels black.
"""

from functools import partial

import tensorflow as tf

from tfcap.encoders.headers import enforce_pixel_limit, read_integer, slice_bytes

SCREEN_SIZE, SCREEN_FLAGS, SCREEN_BYTES = 6, 10, 13  # offsets in the file
FRAME_POSITION, FRAME_SIZE, FRAME_FLAGS, FRAME_BYTES = 1, 5, 9, 10  # offsets in a frame
EXTENSION, TRAILER = 0x21, b";"


def decode_first_frame(contents: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns RGB, with white for transparent pixels, and alpha: uint8 [height, width, 3 and 1]."""
    get_range = partial(slice_bytes, contents)

    def read_rows_and_columns(offset: int | tf.Tensor) -> tf.Tensor:
        return tf.stack([read_integer(contents, offset + 2, 2), read_integer(contents, offset, 2)])

    global_palette_end = SCREEN_BYTES + _get_palette_size(read_integer(contents, SCREEN_FLAGS))
    (frame_start,) = tf.while_loop(
        lambda offset: tf.equal(read_integer(contents, offset), EXTENSION),
        lambda offset: [_skip_blocks(contents, offset + 2)],
        [global_palette_end],
    )
    local_palette_start = frame_start + FRAME_BYTES
    frame_flags = read_integer(contents, frame_start + FRAME_FLAGS)
    local_palette_end = local_palette_start + _get_palette_size(frame_flags)
    frame_end = _skip_blocks(contents, local_palette_end + 1)

    position = read_rows_and_columns(frame_start + FRAME_POSITION)
    size = read_rows_and_columns(frame_start + FRAME_SIZE)
    canvas = tf.maximum(read_rows_and_columns(SCREEN_SIZE), position + size)

    def decode_frame(global_palette: tf.Tensor, local_palette: tf.Tensor) -> tf.Tensor:
        parts = [
            get_range(0, SCREEN_BYTES),
            global_palette,
            get_range(global_palette_end, frame_start + FRAME_POSITION),
            b"\0\0\0\0",  # TensorFlow would crop a frame that is not at the origin.
            get_range(frame_start + FRAME_SIZE, local_palette_start),
            local_palette,
            get_range(local_palette_end, frame_end),
            TRAILER,
        ]
        file = enforce_pixel_limit(tf.strings.join(parts), canvas[1], canvas[0])
        return tf.io.decode_gif(file)[0]

    palettes = [
        get_range(SCREEN_BYTES, global_palette_end),
        get_range(local_palette_start, local_palette_end),
    ]
    # With all-white palettes, only transparent pixels are black.
    white_palettes = (tf.strings.substr(b"\xff" * 768, 0, tf.strings.length(p)) for p in palettes)
    alpha = decode_frame(*white_palettes)[..., :1]
    margins = tf.concat([tf.stack([position, canvas - position - size], 1), [[0, 0]]], 0)
    color = tf.pad(decode_frame(*palettes) + (255 - alpha), margins, constant_values=255)
    return color, tf.pad(alpha, margins)


def _get_palette_size(flags: tf.Tensor) -> tf.Tensor:
    """Returns the size in bytes."""
    return 3 * 2 ** (flags % 8 + 1) * (flags // 128)


def _skip_blocks(contents: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
    """Each block starts with its length, and an empty block terminates the sequence."""
    (terminator_offset,) = tf.while_loop(
        lambda offset: read_integer(contents, offset) > 0,
        lambda offset: [offset + 1 + read_integer(contents, offset)],
        [offset],
    )
    return terminator_offset + 1
