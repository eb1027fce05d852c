"""The boundary between a caller and a workflow: one exception type, and no side effects."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tfcap.errors import UserError
from tfcap.process.global_state import isolate_logging, preserve_random_state
from tfcap.storage.disk_space import translate_disk_full_error


def define_workflow[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Decorates a function of the public API."""

    @functools.wraps(function)
    def call_workflow(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with translate_system_errors(), isolate_logging(), preserve_random_state():
            return function(*args, **kwargs)

    return call_workflow


@contextmanager
def translate_system_errors() -> Iterator[None]:
    try:
        with translate_disk_full_error("a temporary file or the output"):
            yield
    except BrokenPipeError:
        raise
    except OSError as error:
        message = f"{error.filename}: {os.strerror(error.args[0])}." if error.filename else error
        raise UserError(message) from error
    except MemoryError as error:
        raise UserError("Out of memory. Use less data, or close other programs.") from error
