"""Converts a decoded image to upright 8-bit sRGB."""

from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tfcap.images.color_profiles import find_srgb_transform
from tfcap.images.limits import get_subsampling_step
from tfcap.images.samples import build_image

TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def normalize_image(image: Image.Image, min_side: int | None = None) -> Image.Image:
    """Returns RGB or RGBA. A color conversion is slow, so it first reduces to `min_side`."""
    image = _subsample_large_image(image)
    orientation, transform = _read_orientation(image), find_srgb_transform(image)
    if image.mode.startswith(("I", "F")):
        image = build_image(np.asarray(image)[..., None])
    if image.has_transparency_data:
        image = image.convert("RGBA")
    if transform:
        factor = max(min(image.size) // min_side, 1) if min_side else 1
        converted = transform.apply(image.convert(transform.input_mode).reduce(factor))
        if image.mode == "RGBA":
            converted.putalpha(image.getchannel("A").reduce(factor))
        image = converted
    elif image.mode not in ("RGB", "RGBA"):
        image = image.convert("RGB")
    return apply_orientation(image, orientation)


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    transpose = TRANSPOSE_BY_ORIENTATION.get(orientation)
    return image if transpose is None else image.transpose(transpose)


def _read_orientation(image: Image.Image) -> int:
    """Like the graph, ignores XMP and treats an invalid EXIF block as upright."""
    with suppress(Exception):
        (exif := Image.Exif()).load(image.info["exif"])
        return int(exif[ExifTags.Base.Orientation])
    return 1


def _subsample_large_image(image: Image.Image) -> Image.Image:
    if (step := get_subsampling_step(*image.size)) == 1:
        return image
    width, height = (max(side // step, 1) for side in image.size)
    return image.resize((width, height), Image.Resampling.NEAREST)


def normalize_image_version_1(image: Image.Image) -> Image.Image:
    """The conversion that runs of preprocessing version 1 were trained with. Do not change it."""
    image = ImageOps.exif_transpose(_subsample_large_image(image))
    if not image.mode.startswith(("I", "F")):
        return image.convert("RGBA" if image.has_transparency_data else "RGB")
    samples = np.asarray(image)
    if samples.dtype.kind == "f" or samples.min() < 0 or samples.max() > 65535:
        samples = np.nan_to_num(samples.astype(np.float64), posinf=0, neginf=0)
        samples = np.round((samples - samples.min()) / (np.ptp(samples) or 1) * 65535)
    return Image.fromarray(samples.astype(np.uint16))
