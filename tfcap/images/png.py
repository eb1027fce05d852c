"""The parts of PNG that Pillow does not handle: large text chunks and 16-bit color."""

import io
import os
import struct
from typing import BinaryIO

from PIL import Image

from tfcap.images.limits import get_subsampling_step
from tfcap.images.samples import build_image

SIGNATURE = b"\x89PNG\r\n\x1a\n"
BIT_DEPTH_OFFSET = 24
CHUNK_HEADER, CHECKSUM_BYTES = struct.Struct(">I4s"), 4
TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")


def encode_png(image: Image.Image) -> bytes:
    """Returns an uncompressed PNG without metadata."""
    image.save(file := io.BytesIO(), "PNG", compress_level=0, icc_profile=None)
    return file.getvalue()


def remove_text_chunks(file: BinaryIO) -> BinaryIO:
    """Pillow refuses a PNG with over 1 MB of text, which image generators and editors write."""
    kept_ranges, start = [], 0
    offset = file.seek(len(SIGNATURE))
    while len(header := file.read(CHUNK_HEADER.size)) == CHUNK_HEADER.size:
        length, chunk_type = CHUNK_HEADER.unpack(header)
        if not chunk_type.isalpha():
            break
        end = file.seek(length + CHECKSUM_BYTES, os.SEEK_CUR)
        if chunk_type in TEXT_CHUNKS:
            kept_ranges.append(slice(start, offset))
            start = end
        offset = end
    file.seek(0)
    if not kept_ranges:
        return file
    contents = memoryview(file.read())
    return io.BytesIO(b"".join(contents[kept] for kept in [*kept_ranges, slice(start, None)]))


def decode_16_bit_png(contents: bytes) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit color, which leaves 12-bit data almost black."""
    import imagecodecs

    samples = imagecodecs.png_decode(contents)
    height, width = samples.shape[:2]
    step = get_subsampling_step(width, height)
    samples = samples.reshape(height, width, -1)[::step, ::step]
    if samples.shape[-1] in (2, 4):
        return build_image(samples[..., :-1], samples[..., -1] / 65535)
    return build_image(samples)
