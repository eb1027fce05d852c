"""Maps samples of any type to 8 bits, and composites transparency.

encoders/decoders.py applies the same constants in the graph.
"""

import math

import numpy as np
from PIL import Image

from tfcap.images.limits import ImageError

# Part of the feature cache's key and of each run: increment it whenever a file's pixels change.
PREPROCESSING_VERSION = 2

# Cameras and scanners store 8 to 14 bits in 16-bit files. 15 is omitted, because it would double
# the brightness of many dark 16-bit photos.
WHITE_LEVELS = [2**bits - 1 for bits in (8, 9, 10, 11, 12, 13, 14, 16)]
OUTLIER_FRACTION = 0.005  # of the samples; hot pixels and burnt-in labels do not set the range
MAX_SAMPLED_ROWS = 256  # evenly spaced, for the statistics of an image
NOMINAL_WHITES = (1, 255)  # of float and signed samples
OVERSHOOT = 0.25  # beyond a nominal range, as left by resampling
# In Hounsfield units, where air is -1000.
MAX_CT_PADDING, MIN_CT_VALUE, MAX_CT_VALUE = -1500, -1200, 8191
MIN_CT_PADDING_FRACTION = 0.9  # of the values below `MIN_CT_VALUE`; resampling blurs the edge

# Content that would be invisible on white is composited on black.
NEAR_WHITE = 0.85
MIN_VISIBLE_FRACTION = 0.02


def scale_to_8_bits(samples: np.ndarray, is_valid: np.ndarray | bool = True) -> np.ndarray:
    """Returns uint8 of the same shape. Samples that are not valid or not finite become black."""
    is_usable = np.isfinite(samples) & is_valid
    if not is_usable.any():
        return np.zeros(samples.shape, np.uint8)
    if samples.dtype.kind == "u" and samples.itemsize <= 2:
        white = _find_white_level(_sample_rows(samples)[_sample_rows(is_usable)])
        lookup_table = quantize_intensities(np.arange(2**16) / white)
        return lookup_table[samples] * is_usable
    intensities = np.interp(samples, _find_display_range(samples[is_usable]), [0, 1])
    return quantize_intensities(np.where(is_usable, intensities, 0))


def _sample_rows(samples: np.ndarray) -> np.ndarray:
    return samples[:: math.ceil(len(samples) / MAX_SAMPLED_ROWS)]


def quantize_intensities(intensities: np.ndarray) -> np.ndarray:
    """Maps [0, 1] to uint8."""
    return np.round(np.clip(intensities, 0, 1) * 255).astype(np.uint8)


def find_inlier_range(values: np.ndarray) -> tuple[float, float]:
    """Returns the minimum and maximum of `values`, without the few that lie far from the rest."""
    values = _remove_ct_padding(values)
    low = float(np.quantile(values, OUTLIER_FRACTION, method="lower"))
    high = float(np.quantile(values, 1 - OUTLIER_FRACTION, method="higher"))
    if margin := (high - low) / 2:
        values = values[(values >= low - margin) & (values <= high + margin)]
    return float(values.min()), float(values.max())


def _remove_ct_padding(values: np.ndarray) -> np.ndarray:
    """Scanners fill the corners with a constant far below air, often without declaring it."""
    if (minimum := values.min()) > MAX_CT_PADDING:
        return values
    is_scanned = values >= MIN_CT_VALUE
    is_constant = np.mean(values[~is_scanned] == minimum) >= MIN_CT_PADDING_FRACTION
    scanned = values[is_scanned]
    is_ct = scanned.size and scanned.min() < scanned.max() <= MAX_CT_VALUE
    return scanned if is_constant and is_ct else values


def _find_white_level(values: np.ndarray) -> int:
    max_outliers = OUTLIER_FRACTION * values.size
    return next(white for white in WHITE_LEVELS if np.count_nonzero(values > white) <= max_outliers)


def _find_display_range(values: np.ndarray) -> tuple[float, float]:
    low, high = find_inlier_range(values)
    white = _find_nominal_white(low, high)
    # Measurements, such as heights or reflectances, may cover only a small part of such a range.
    if white and (high - low >= white / 2 or high == low):
        return 0, white
    return low, high


def _find_nominal_white(low: float, high: float) -> int | None:
    for white in NOMINAL_WHITES:
        if low >= -OVERSHOOT * min(high, white) and high <= (1 + OVERSHOOT) * white:
            return white
    return None


def build_image(
    color: np.ndarray, alpha: np.ndarray | None = None, is_valid: np.ndarray | bool = True
) -> Image.Image:
    """`color` is [height, width, 1 or 3] and `alpha` is [height, width], of any sample type."""
    color = color if color.dtype == np.uint8 else scale_to_8_bits(color, is_valid)
    image = Image.fromarray(color[..., 0] if color.shape[-1] == 1 else color)
    if alpha is not None:
        opaque = 1 if alpha.dtype.kind in "bf" and alpha.max() <= 1 else _find_opaque_level(alpha)
        image.putalpha(Image.fromarray(quantize_intensities(alpha / opaque)))
    return image


def _find_opaque_level(alpha: np.ndarray) -> int:
    return next((white for white in WHITE_LEVELS if alpha.max() <= white), WHITE_LEVELS[-1])


def convert_array(array: np.ndarray) -> Image.Image:
    """Converts [height, width] or [height, width, channels]: gray or RGB, with optional alpha."""
    samples = array[..., None] if array.ndim == 2 else array
    if samples.ndim != 3 or samples.shape[-1] > 4 or not samples.size:
        raise ImageError(
            f"array of shape {array.shape}; expected (height, width) or (height, width, 1 to 4)"
        )
    if samples.dtype.kind not in "buif":
        raise ImageError(f"array of type {array.dtype}; expected numbers")
    if samples.dtype not in (np.uint8, np.uint16):
        low, high = float(samples.min()), float(samples.max())
        if not (white := _find_nominal_white(low, high)):
            raise ImageError(
                f"array with values from {low:g} to {high:g}; expected 0 to 1, 0 to 255, or uint16"
            )
        samples = quantize_intensities(samples / np.float32(white))
    if samples.shape[-1] in (2, 4):
        return build_image(samples[..., :-1], samples[..., -1])
    return build_image(samples)


def composite_on_background(image: Image.Image) -> Image.Image:
    """Maps RGB or RGBA to a new RGB image."""
    if image.mode == "RGB":
        return image.copy()
    pixels = _sample_rows(np.asarray(image))
    alpha, is_visible = pixels[..., 3], pixels[..., :3].min(axis=-1) < NEAR_WHITE * 255
    is_invisible = alpha[is_visible].sum() < MIN_VISIBLE_FRACTION * alpha.sum()
    canvas = Image.new("RGB", image.size, "black" if is_invisible else "white")
    canvas.paste(image, mask=image)
    return canvas
