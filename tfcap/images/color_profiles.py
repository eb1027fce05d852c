"""Converts pixels from an embedded ICC profile to sRGB, on which the encoders were trained."""

import functools
import io
import itertools

import numpy as np
from PIL import Image, ImageCms

SRGB_TOLERANCE = 3  # of 255; the variants of the sRGB profile differ by this much


def find_srgb_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """Returns None if the profile is missing, equivalent to sRGB or, as viewers do, invalid."""
    if not isinstance(profile := image.info.get("icc_profile"), bytes):
        return None
    if image.mode == "CMYK":
        return _build_transform(profile, "CMYK")
    is_gray = Image.getmodebase(image.mode) == "L" and image.mode != "PA"
    return _build_transform(profile, "L" if is_gray else "RGB")


@functools.lru_cache(maxsize=32)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:
        return None
    colors = list(itertools.product(range(0, 256, 51), repeat=Image.getmodebands(mode)))
    probe = Image.frombytes(mode, (len(colors), 1), np.array(colors, np.uint8).tobytes())
    errors = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(errors).max() > SRGB_TOLERANCE else None
