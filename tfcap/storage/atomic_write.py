"""Writes a file or a directory in a hidden staging directory, and then renames it.

Each staging directory is locked by its process, so those of killed processes can be removed.
"""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tfcap.storage.disk_space import translate_disk_full_error
from tfcap.storage.locks import lock_file
from tfcap.storage.remote import RemotePath

STAGING_PATTERN = ".tfcap-" + "[0-9a-f]" * 32 + ".draft"


@contextmanager
def reserve_staging_path(directory: Path) -> Iterator[Path]:
    """Yields an unused local path, for a file or a directory that then moves to `directory`."""
    if isinstance(directory, RemotePath):
        with tempfile.TemporaryDirectory() as temporary_directory:
            yield Path(temporary_directory, "draft")
        return
    directory.mkdir(parents=True, exist_ok=True)
    remove_stale_staging(directory)
    while True:  # Until it is locked, another process may remove it as stale.
        staging_directory, is_locked = _create_staging_directory(directory), False
        try:
            with lock_file(staging_directory / "lock", wait=True) as file:
                if is_locked := os.fstat(file.fileno()).st_nlink > 0:
                    yield staging_directory / "draft"
                    return
        except FileNotFoundError:
            if is_locked:
                raise
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def _create_staging_directory(directory: Path) -> Path:
    staging_directory = _generate_staging_name(directory)
    try:
        staging_directory.mkdir()
    except OSError as error:
        error.filename = str(directory)  # The temporary name means nothing to the user.
        raise
    return staging_directory


def _generate_staging_name(directory: Path) -> Path:
    return directory / f".tfcap-{uuid.uuid4().hex}.draft"


@contextmanager
def persist_staged(staged_path: Path, directory: Path) -> Iterator[Path]:
    """Syncs or uploads `staged_path`, and yields a path that can be renamed into `directory`."""
    if isinstance(remote_path := _generate_staging_name(directory), RemotePath):
        try:
            remote_path.upload_from(staged_path)
            yield remote_path
        finally:
            remote_path.unlink(missing_ok=True)
        return
    for path in [*staged_path.rglob("*"), staged_path]:
        sync_to_disk(path)
    yield staged_path


def remove_stale_staging(directory: Path) -> None:
    """Removes the staging directories that killed processes left in `directory`."""
    if isinstance(directory, RemotePath):  # Without locks, a stale one looks like an active one.
        return
    for staging_directory in directory.glob(STAGING_PATTERN):
        with suppress(OSError), lock_file(staging_directory / "lock"):
            shutil.rmtree(staging_directory)


def sync_to_disk(path: Path) -> None:
    """Blocks until a file's content, or a directory's entries, are on the disk."""
    if isinstance(path, RemotePath):
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def write_atomically(path: Path, backup_path: Path | None = None) -> Iterator[Path]:
    """Yields a staging path for a file or a directory, which is then renamed to `path`.

    If the directory `path` exists, it receives the staged files and keeps its other files.
    """
    with translate_disk_full_error(path), reserve_staging_path(path.parent) as staged_path:
        yield staged_path
        with persist_staged(staged_path, path.parent) as persisted_path:
            if backup_path and path.exists():
                path.replace(backup_path)
            if persisted_path.is_dir() and path.is_dir():
                for file in sorted(persisted_path.glob("*")):
                    file.replace(path / file.name)
                sync_to_disk(path)
            else:
                persisted_path.replace(path)
                sync_to_disk(path.parent)


def write_file_atomically(
    path: Path, content: str | bytes, backup_path: Path | None = None
) -> None:
    with write_atomically(path, backup_path) as staged_path:
        staged_path.write_bytes(content.encode() if isinstance(content, str) else content)
