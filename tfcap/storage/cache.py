"""The cache. Each entry is one file, so corruption costs one image and processes need no lock.

Reading never writes, so a read-only cache serves the entries that it has.
"""

import os
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tfcap.errors import UserError
from tfcap.storage.atomic_write import remove_stale_staging, reserve_staging_path, write_atomically
from tfcap.storage.disk_space import translate_disk_full_error
from tfcap.storage.locks import lock_file

FORMAT_VERSION = 1
CHECKSUM, VERSION = struct.Struct("<I"), struct.Struct("<H")


def get_cache_directory() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    directory = Path(os.environ.get("TFCAP_CACHE") or user_cache / "tfcap").expanduser()
    with suppress(OSError):  # Only a write reports it.
        directory.mkdir(parents=True, exist_ok=True)
    return directory


@contextmanager
def translate_cache_write_error() -> Iterator[None]:
    """Wraps code that writes to the cache, and accesses no other file."""
    directory = get_cache_directory()
    try:
        with translate_disk_full_error(f"the cache {directory}"):
            yield
    except OSError as error:
        raise UserError(
            f"Cannot write to the cache {directory}: {error.strerror or error}. "
            "Set TFCAP_CACHE to a writable directory."
        ) from error


def ensure_cached_directory(name: str, create_directory: Callable[[Path], None]) -> Path:
    """Returns the cache's subdirectory `name`. On first use, `create_directory(path)` writes it."""
    directory = get_cache_directory() / name
    if directory.exists():
        return directory
    with ExitStack() as stack:
        with translate_cache_write_error():
            directory.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock_file(directory.with_name(f"{directory.name}.lock"), wait=True))
            if directory.exists():  # Another process has just created it.
                return directory
            staged_path = stack.enter_context(write_atomically(directory))
        create_directory(staged_path)
    return directory


class CacheEntries(Mapping[str, bytes]):
    """A file holds a checksum, the format version and the content. A corrupt entry is absent."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        remove_stale_staging(directory)

    def _get_file(self, digest: str) -> Path:
        return self.directory / digest[:2] / digest

    def __getitem__(self, digest: str) -> bytes:
        file = self._get_file(digest)
        entry = file.read_bytes() if file.exists() else b""
        checksum, body = entry[: CHECKSUM.size], entry[CHECKSUM.size :]
        if checksum != _compute_checksum(digest, body):
            raise KeyError(digest)
        if (version := VERSION.unpack_from(body)[0]) > FORMAT_VERSION:
            raise UserError(
                f"{file} has the newer format {version}. Upgrade tfcap, or set TFCAP_CACHE to "
                "another directory."
            )
        return body[VERSION.size :]

    def __iter__(self) -> Iterator[str]:
        return (file.name for file in self.directory.glob("??/*") if file.name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @contextmanager
    def open_writer(self) -> Iterator[Callable[[str, bytes], None]]:
        """Yields `write_entry(digest, content)`. Fails on entry if the cache is read-only.

        Entries are not synced: the checksum detects one that a power failure has corrupted.
        """
        with ExitStack() as stack:
            with translate_cache_write_error():
                staged_path = stack.enter_context(reserve_staging_path(self.directory))

            def write_entry(digest: str, content: bytes) -> None:
                body = VERSION.pack(FORMAT_VERSION) + content
                with translate_cache_write_error():
                    staged_path.write_bytes(_compute_checksum(digest, body) + body)
                    self._get_file(digest).parent.mkdir(exist_ok=True)
                    staged_path.replace(self._get_file(digest))

            yield write_entry


def _compute_checksum(digest: str, body: bytes) -> bytes:
    return CHECKSUM.pack(zlib.crc32(body, zlib.crc32(digest.encode())))
