"""Translates an out-of-memory error into a message that names the settings to reduce."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from tfcap.errors import UserError
from tfcap.storage.disk_space import DISK_FULL_MESSAGES


@contextmanager
def translate_memory_error(task: str, setting_names: str) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        if any(message in str(error) for message in DISK_FULL_MESSAGES):  # It has the same type.
            raise
        raise UserError(
            f"{task} ran out of memory. Lower {setting_names}, "
            "or stop other programs that use the device."
        ) from error
