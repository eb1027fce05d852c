"""Decodes an image without TensorFlow, to the pixels that the encoder receives."""

import base64
import io
from pathlib import Path

from PIL import Image

from tfcap.images.decoding import open_image
from tfcap.images.files import open_image_file
from tfcap.images.limits import ImageError
from tfcap.images.normalization import normalize_image
from tfcap.images.samples import composite_on_background


def read_rgb_image(path: Path, max_side: int | None = None) -> Image.Image:
    """Returns the upright 8-bit RGB image without metadata, reduced to fit `max_side`.

    Raises `ImageError` if `path` cannot be decoded.
    """
    # The last factor of 2 is left to a better filter.
    image = read_draft_image(path, max_side and 2 * max_side)
    if max_side:
        image.thumbnail((max_side, max_side))
    image.info = {}
    return image


def read_draft_image(path: Path, min_side: int | None) -> Image.Image:
    """Returns the upright RGB image, reduced to no less than `min_side` where that saves time."""
    with open_image_file(path) as file:
        decoded = open_image(file, min_side=min_side).decode()
        return composite_on_background(normalize_image(decoded, min_side))


def create_thumbnail(path: Path | None, side: int) -> bytes:
    """Returns a JPEG without the file's metadata, or no bytes if `path` cannot be read."""
    if path is None:
        return b""
    try:
        image = read_rgb_image(path, side)
    except ImageError:
        return b""
    image.save(file := io.BytesIO(), "JPEG", quality=75 if side < 500 else 90)
    return file.getvalue()


def encode_data_url(content: bytes, media_type: str = "image/jpeg") -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}" if content else ""
