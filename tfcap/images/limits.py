"""The size limits of an image, and the error for an unreadable one."""

import math

from tfcap.errors import UserError

MAX_PIXELS = 2**28  # 16,384 squared; phone cameras reach 200 million
MAX_FILE_BYTES = 2 * 10**9
TOO_MANY_PIXELS = f"more than {MAX_PIXELS:,} pixels; scale it down"

# A larger image is reduced directly after decoding, before it is copied.
LARGE_PIXELS = 2**25
REDUCED_SIDE = 2048

MAX_UNDECLARED_BANDS = 32  # in a TIFF that stores each row of an array as a page


class ImageError(UserError):
    """One image cannot be read. The message gives the reason; the caller adds the file name."""


def check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ImageError(TOO_MANY_PIXELS)


def get_subsampling_step(width: int, height: int) -> int:
    """Returns the stride of rows and columns that reduces a large image, or 1 for any other."""
    pixel_count = width * height
    return math.isqrt(pixel_count) // REDUCED_SIDE if pixel_count > LARGE_PIXELS else 1
