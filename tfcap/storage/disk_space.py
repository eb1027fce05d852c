"""Translates the errors of a full or unsuitable file system into a `UserError`."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from tfcap.errors import UserError

DISK_FULL_MESSAGES = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


@contextmanager
def translate_disk_full_error(target: object) -> Iterator[None]:
    """Matches the message, as TensorFlow's errors have no errno. `target` names the output."""
    try:
        yield
    except Exception as error:
        if cause := next((cause for cause in DISK_FULL_MESSAGES if cause in str(error)), None):
            raise UserError(
                f"Cannot write {target}: {cause.lower()}. Nothing that was saved is lost. "
                "Free some disk space, and run the same command again."
            ) from error
        if isinstance(error, OSError) and error.errno in (errno.ENOSYS, errno.ENOTSUP):
            raise UserError(
                f"Cannot write {target}: its file system does not support renaming or locking, as "
                "a mounted S3 bucket does not. Use a local or NFS directory."
            ) from error
        raise
