"""Turns the errors of image libraries into `ImageError`, and suppresses their other output."""

import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, UnidentifiedImageError

from tfcap.errors import UserError
from tfcap.images.limits import TOO_MANY_PIXELS, ImageError

# A logger's filters do not apply to its children, so each is listed.
LOGGER_NAMES = [
    "PIL.TiffImagePlugin",
    "imagecodecs",
    "tifffile",
    "pydicom",
    "pydicom.pixels.utils",
    "pydicom.pixels.decoders.base",
]
WARNING_MODULES = re.compile(r"PIL\.|tifffile|pydicom|tfcap\.images")
_LOG_FILTER_LOCK = threading.Lock()


@contextmanager
def translate_decode_errors() -> Iterator[None]:
    """Decoders raise almost any exception type for a damaged file."""
    try:
        with suppress_library_diagnostics():
            yield
    except UserError, MemoryError:
        raise
    except UnidentifiedImageError as error:
        raise ImageError("not an image in a format that tfcap reads") from error
    except Image.DecompressionBombError as error:
        raise ImageError(TOO_MANY_PIXELS) from error
    except Exception as error:
        reason = getattr(error, "strerror", None) or f"damaged or cut off ({error})"
        raise ImageError(reason) from error


@contextmanager
def suppress_library_diagnostics() -> Iterator[None]:
    """These warnings and log records name no file, and pydicom's quote patient data.

    Each call removes only the filters that it added: `warnings.catch_warnings` restores a
    snapshot, which is not thread-safe.
    """
    thread_id = threading.get_ident()

    def is_from_other_thread(_: logging.LogRecord) -> bool:
        return threading.get_ident() != thread_id

    loggers = [logging.getLogger(name) for name in LOGGER_NAMES]
    warning_filter = ("ignore", None, Warning, WARNING_MODULES, 0)
    warning_filters: list = warnings.filters  # type: ignore[assignment]
    warning_filters.insert(0, warning_filter)
    with _LOG_FILTER_LOCK:  # The lists are replaced, as other threads may be iterating over them.
        for logger in loggers:
            logger.filters = [*logger.filters, is_from_other_thread]
    try:
        yield
    finally:
        with _LOG_FILTER_LOCK:
            for logger in loggers:
                logger.filters = [f for f in logger.filters if f is not is_from_other_thread]
        if warning_filter in warning_filters:
            warning_filters.remove(warning_filter)
