"""Finds image files, checks their headers, and converts any image to bytes for the graph."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from tfcap.images.decoding import is_dicom, open_image
from tfcap.images.diagnostics import translate_decode_errors
from tfcap.images.limits import MAX_FILE_BYTES, ImageError, check_pixel_count
from tfcap.images.normalization import normalize_image, normalize_image_version_1
from tfcap.images.png import encode_png
from tfcap.images.samples import PREPROCESSING_VERSION, convert_array
from tfcap.settings import FULL_IMAGE_SIZE

type ImageLike = str | os.PathLike | bytes | BinaryIO | Image.Image | np.ndarray
type ImageSnapshot = str | os.PathLike | bytes | Image.Image | np.ndarray

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"),
    *(".heic", ".heif", ".hif", ".jp2", ".ppm", ".pgm", ".pbm", ".dcm", ".dicom", ".ima"),
}
MAX_GRAPH_FILE_BYTES = 200 * 10**6  # The graph copies a file several times.
MIN_CONVERTED_SIDE = 3 * FULL_IMAGE_SIZE  # The final resize hides a reduction to this size.


def walk_images(
    directory: Path, on_error: Callable[[OSError], None] | None = None
) -> Iterator[Path]:
    """Yields the image files in and below `directory`, except hidden ones.

    A directory that cannot be listed is skipped, and its error is passed to `on_error`.
    """
    visited = set()
    for parent, subdirectories, names in os.walk(directory, onerror=on_error, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:  # a link to a visited directory
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from filter(_is_image, paths)


def _is_image(path: Path) -> bool:
    if path.suffix and not path.suffix[1:].isdigit():
        return path.suffix.lower() in IMAGE_SUFFIXES
    # Scanners write IM0001 or 1.2.840.5, and an index named DICOMDIR.
    if path.name.upper() == "DICOMDIR" or not (os.access(path, os.R_OK) and path.is_file()):
        return False
    with path.open("rb") as file:
        return is_dicom(file)


def check_header(path: Path) -> None:
    """Raises `ImageError` for an unknown format, an invalid header or a size past the limits."""
    with open_image_file(path) as file:
        open_image(file)


def read_image_bytes(image: ImageLike, preprocessing_version: int = PREPROCESSING_VERSION) -> bytes:
    """Returns bytes that an exported model decodes: the file's if possible, or else a PNG.

    `image` is a path, encoded bytes, a binary file object, a Pillow image or a NumPy array.
    Raises `ImageError`, a `UserError`, if it cannot be read.
    """

    def convert(decoded: Image.Image) -> bytes:
        if preprocessing_version == 1:
            return encode_png(normalize_image_version_1(decoded))
        return encode_png(normalize_image(decoded, MIN_CONVERTED_SIDE))

    image = snapshot_image(image, should_copy=False)
    if isinstance(image, np.ndarray):
        image = convert_array(image)
    if isinstance(image, Image.Image):
        check_pixel_count(*image.size)
        with translate_decode_errors():
            return convert(image)
    with open_image_file(image) as file:
        opened = open_image(file, preprocessing_version, MIN_CONVERTED_SIDE)
        if not opened.is_graph_input or _get_size(file) > MAX_GRAPH_FILE_BYTES:
            return convert(opened.decode())
        file.seek(0)
        return file.read()


def snapshot_image(image: ImageLike, should_copy: bool = True) -> ImageSnapshot:
    """Returns the current content of `image`, which the caller may then change or close."""
    if isinstance(image, str | os.PathLike | bytes):
        return image
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        _load_pillow_image(image)
        return image.copy() if should_copy else image
    if hasattr(image, "__array__"):
        return np.asarray(image).copy() if should_copy else np.asarray(image)
    if hasattr(image, "read"):
        return _read_file_object(image)
    raise ImageError(
        f"object of type {type(image).__name__}; expected a path, bytes, a binary file, "
        "a Pillow image or a NumPy array"
    )


def _load_pillow_image(image: Image.Image) -> None:
    try:
        with translate_decode_errors():
            image.load()
    except ImageError as error:
        raise ImageError("Pillow image that is closed or damaged") from error


def _read_file_object(file: BinaryIO) -> bytes:
    if getattr(file, "closed", False) or isinstance(file, io.TextIOBase):
        raise ImageError('file that is closed or in text mode; open it with "rb"')
    with translate_decode_errors():
        if getattr(file, "seekable", bool)():
            file.seek(0)  # as Pillow does, so a buffer that was just written can be passed
        return file.read()


@contextmanager
def open_image_file(source: str | os.PathLike | bytes) -> Iterator[BinaryIO]:
    """Errors inside the block are raised as `ImageError`."""
    with (
        translate_decode_errors(),
        io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file,
    ):
        if _get_size(file) > MAX_FILE_BYTES:
            raise ImageError(f"more than {MAX_FILE_BYTES:,} bytes; save it smaller")
        yield file


def _get_size(file: BinaryIO) -> int:
    position = file.tell()
    size = file.seek(0, os.SEEK_END)
    file.seek(position)
    return size
