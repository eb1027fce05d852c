"""Selects the decoder for a file from its header."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import BinaryIO, NamedTuple

from PIL import Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from tfcap.images import png
from tfcap.images.color_profiles import find_srgb_transform
from tfcap.images.limits import (
    LARGE_PIXELS,
    MAX_PIXELS,
    MAX_UNDECLARED_BANDS,
    REDUCED_SIDE,
    ImageError,
    check_pixel_count,
)
from tfcap.images.samples import PREPROCESSING_VERSION

GRAPH_FORMATS = ("JPEG", "MPO", "PNG", "WEBP", "GIF")
# Pillow's default list would also pass a PostScript file to Ghostscript.
PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM")
_PILLOW_LIMIT_LOCK = threading.Lock()


class OpenedImage(NamedTuple):
    decode: Callable[[], Image.Image]
    is_graph_input: bool = False  # whether the graph decodes the file's bytes correctly


def open_image(
    file: BinaryIO, version: int = PREPROCESSING_VERSION, min_side: int | None = None
) -> OpenedImage:
    """Reads and checks the header. A JPEG may be decoded at a size of only `min_side`."""
    if is_dicom(file):
        reader = import_dicom_reader()
        return OpenedImage(partial(reader.decode_frame, file, reader.read_header(file), version))
    prefix = _read_prefix(file, 16)
    try:
        image = _open_with_pillow(
            png.remove_text_chunks(file) if prefix[:4] == b"\x89PNG" else file
        )
    except UnidentifiedImageError:
        if prefix[4:8] == b"ftyp" and prefix[8:11] in (b"hei", b"hev", b"mif", b"msf"):
            return OpenedImage(_open_heif(file))
        if prefix[:4] not in TiffImagePlugin.PREFIXES:
            raise
        return OpenedImage(_open_tiff(file))
    if version == 1:
        return OpenedImage(partial(_load_with_pillow, image), image.format in GRAPH_FORMATS)
    if isinstance(image, TiffImagePlugin.TiffImageFile) and not _is_plain_tiff(image):
        return OpenedImage(_open_tiff(file))

    def decode() -> Image.Image:
        if min_side or image.width * image.height > 2 * LARGE_PIXELS:
            image.draft(None, (min_side or REDUCED_SIDE,) * 2)
        _load_with_pillow(image)
        if image.format == "PNG" and _read_prefix(file, png.BIT_DEPTH_OFFSET + 1)[-1] == 16:
            converted = png.decode_16_bit_png(file.read())
            converted.info = {key: image.info.get(key) for key in ("exif", "icc_profile")}
            return converted
        return image

    return OpenedImage(decode, image.format in GRAPH_FORMATS and not find_srgb_transform(image))


def is_dicom(file: BinaryIO) -> bool:
    return _read_prefix(file, 132)[128:] == b"DICM"


def import_dicom_reader() -> ModuleType:
    if not find_spec("pydicom"):
        raise ImageError("DICOM needs the pydicom package; install it in tfcap's environment")
    from tfcap.images import dicom

    return dicom


def _read_prefix(file: BinaryIO, byte_count: int) -> bytes:
    """Also rewinds `file`."""
    file.seek(0)
    prefix = file.read(byte_count)
    file.seek(0)
    return prefix


def _open_with_pillow(file: BinaryIO) -> ImageFile.ImageFile:
    try:
        image = Image.open(file, formats=PILLOW_FORMATS)
    except Image.DecompressionBombError:
        with _override_pillow_limit(MAX_PIXELS // 2):  # Pillow refuses twice its limit.
            image = Image.open(file, formats=PILLOW_FORMATS)
    check_pixel_count(*image.size)
    return image


def _load_with_pillow(image: Image.Image) -> Image.Image:
    is_large = image.width * image.height > LARGE_PIXELS
    # The AVIF decoder refuses half of the limit.
    with _override_pillow_limit(2 * MAX_PIXELS) if is_large else nullcontext():
        image.load()
    return image


@contextmanager
def _override_pillow_limit(pixel_count: int) -> Iterator[None]:
    """The limit is global, so it is changed only while an image that needs it is read."""
    with _PILLOW_LIMIT_LOCK:
        previous_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, pixel_count
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = previous_limit


def _is_plain_tiff(image: TiffImagePlugin.TiffImageFile) -> bool:
    """Returns whether Pillow reads all of the file's bits and bands."""
    tags = image.tag_v2
    return image.mode == "LAB" or (
        max(tags.get(TiffImagePlugin.BITSPERSAMPLE, [1])) <= 8
        and set(tags.get(TiffImagePlugin.SAMPLEFORMAT, [1])) == {1}
        and tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) == len(image.getbands())
        and not (image.is_animated and image.width <= MAX_UNDECLARED_BANDS)  # see tiff.py
    )


def _open_tiff(file: BinaryIO) -> Callable[[], Image.Image]:
    from tfcap.images.tiff import open_tiff

    return open_tiff(file)


def _open_heif(file: BinaryIO) -> Callable[[], Image.Image]:
    """Does not register pi-heif's plugin, which would change Pillow for the caller."""
    import pi_heif

    file.seek(0)
    container = pi_heif.open_heif(file.read())
    check_pixel_count(*container.size)
    return container.to_pillow
