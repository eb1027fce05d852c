"""Reads the TIFF files that Pillow cannot: over 8 bits, signed, float, or with many bands."""

import math
from collections.abc import Callable
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import Image, ImageOps
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from tfcap.images.limits import (
    MAX_FILE_BYTES,
    MAX_UNDECLARED_BANDS,
    ImageError,
    check_pixel_count,
    get_subsampling_step,
)
from tfcap.images.normalization import apply_orientation
from tfcap.images.samples import build_image, find_inlier_range, scale_to_8_bits

GDAL_NODATA_TAG, ORIENTATION_TAG = 42113, 274
# Rasters mark missing data with these values, often without declaring them.
CONVENTIONAL_NODATA = (-9999, -32768, float(np.finfo(np.float32).min))
MIN_EXTREME_FRACTION = 0.01  # Unlike an alpha channel, a measured band is seldom 0 or maximal.
MAX_NARROW_RANGE = 0.1  # relative to the maximum


def open_tiff(file: BinaryIO) -> Callable[[], Image.Image]:
    """Checks the header, and returns a function that decodes the first image."""
    file.seek(0)
    tiff = tifffile.TiffFile(file)
    page = tiff.pages.first
    check_pixel_count(page.imagewidth, page.imagelength)
    source = tiff.series[0] if _has_rows_as_pages(tiff) else page
    chunk_bytes = math.prod(page.chunks) * page.bitspersample // 8
    if max(source.nbytes, chunk_bytes) > MAX_FILE_BYTES:
        raise ImageError(f"more than {MAX_FILE_BYTES:,} bytes when decoded; save fewer bands")

    def decode() -> Image.Image:
        if source is page:
            # [planes, depth, height, width, samples]; planes or samples is 1
            planes = page.asarray(squeeze=False)[:, 0]
            samples = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        else:
            samples = source.asarray()
        step = get_subsampling_step(*samples.shape[:2])
        image = _render_bands(samples[::step, ::step], page)
        image.info["icc_profile"] = page.iccprofile
        return apply_orientation(image, page.tags.valueof(ORIENTATION_TAG, 1))

    return decode


def _has_rows_as_pages(tiff: tifffile.TiffFile) -> bool:
    """tifffile and scikit-image save an array of [height, width, bands] as one page per row."""
    if not tiff.is_shaped or tiff.pages.first.samplesperpixel > 1:
        return False
    shape = tiff.series[0].shape
    return len(shape) == 3 and shape[2] <= MAX_UNDECLARED_BANDS and shape[2] < min(shape[:2])


def _has_narrow_range(values: np.ndarray) -> bool:
    """True for measurements with an offset, such as temperatures, and for a mask of few labels."""
    if not values.size:
        return False
    low, high = find_inlier_range(values)
    return 0 < high - low <= MAX_NARROW_RANGE * max(high, 255)


def _render_bands(samples: np.ndarray, page: tifffile.TiffPage) -> Image.Image:
    """`samples` is [height, width, bands]. Three or more bands give RGB from the first three."""
    if samples.dtype.kind == "c":
        samples = np.abs(samples)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        return build_image(page.colormap.T[samples[..., 0]])
    if page.photometric == PHOTOMETRIC.SEPARATED:
        inks = scale_to_8_bits(samples[..., :4])
        return Image.frombytes("CMYK", inks.shape[1::-1], inks.tobytes())
    if page.photometric > PHOTOMETRIC.YCBCR:
        raise ImageError("TIFF in Lab or raw sensor colors; save it as RGB")
    alpha = None
    if set(page.extrasamples[-1:]) & {EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA}:
        samples, alpha = samples[..., :-1], samples[..., -1]
        # Writers declare a fourth band, such as near infrared, as alpha by default.
        if np.isin(alpha, [0, alpha.max()]).mean() < MIN_EXTREME_FRACTION:
            alpha = None
    color = samples[..., : 3 if samples.shape[-1] >= 3 else 1]
    is_valid = color != float(page.tags.valueof(GDAL_NODATA_TAG, "nan"))
    is_valid &= ~np.isin(color, CONVENTIONAL_NODATA)
    if color.dtype == np.uint16 and color.shape[-1] == 1 and _has_narrow_range(color[is_valid]):
        color = np.interp(color, find_inlier_range(color[is_valid]), [0, 1])
    image = build_image(color, alpha, is_valid)
    is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE and alpha is None
    return ImageOps.invert(image) if is_inverted else image
