"""Isolates a caller's logging and random state from tfcap and the libraries that it calls."""

import logging
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

LIBRARY_LOGGERS = ("tensorflow", "absl")


@contextmanager
def isolate_logging() -> Iterator[None]:
    """Hides TensorFlow's log, and prints tfcap's messages unless the caller handles them."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logger = logging.getLogger("tfcap")
    with ExitStack() as cleanup:
        # absl adds a root handler when it first logs.
        cleanup.callback(setattr, logging.root, "handlers", list(logging.root.handlers))
        for library in map(logging.getLogger, LIBRARY_LOGGERS):
            library.addFilter(is_error)
            cleanup.callback(library.removeFilter, is_error)
        if not logger.hasHandlers():
            cleanup.enter_context(log_to_stderr())
        yield


@contextmanager
def log_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("tfcap"), logging.StreamHandler(sys.stderr)
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Keras draws from Python's generator for each layer that it builds."""
    with ExitStack() as cleanup:
        cleanup.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            cleanup.callback(numpy.random.set_state, numpy.random.get_state(legacy=False))
        yield
