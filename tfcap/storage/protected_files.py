"""Output files that a user may edit. tfcap replaces one only if it has a digest that tfcap stored.

The hidden file `.NAME.sha256` has a line for each version of NAME that tfcap wrote: its digest
and, optionally, a space and its metadata as JSON.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfcap.errors import UserError
from tfcap.storage.atomic_write import write_atomically, write_file_atomically
from tfcap.storage.hashing import hash_file


class ModifiedFileError(UserError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is not as tfcap wrote it, and would be lost. Move it away.")


def is_tracked(path: Path) -> bool:
    return _get_digest_file(path).exists()


def is_unmodified(path: Path) -> bool:
    return bool(digests := _read_digests(path)) and path.is_file() and hash_file(path) in digests


def is_replaceable(path: Path) -> bool:
    return not path.exists() or is_unmodified(path)


def require_replaceable(path: Path) -> None:
    if not is_replaceable(path):
        raise ModifiedFileError(path)


def read_metadata(path: Path) -> dict[str, Any]:
    """Returns the metadata that the file's current content was written with, if any."""
    try:
        return dict(json.loads(_read_digests(path)[hash_file(path)]))
    except FileNotFoundError, KeyError, ValueError, TypeError, RecursionError:
        return {}


@contextmanager
def replace_if_unmodified(path: Path, metadata: Mapping[str, Any] | None = None) -> Iterator[Path]:
    """Yields a staging path. Raises `ModifiedFileError` if replacing `path` would lose content."""
    with write_atomically(path) as staged_path:
        yield staged_path
        digest = hash_file(staged_path)
        if not (path.is_file() and hash_file(path) == digest):
            require_replaceable(path)
        # Earlier digests are kept, so the file stays replaceable after a kill between the writes.
        digests = _read_digests(path) | {digest: json.dumps(metadata) if metadata else ""}
        lines = (" ".join(entry).rstrip() for entry in sorted(digests.items()))
        write_file_atomically(_get_digest_file(path), "\n".join(lines))


def _read_digests(path: Path) -> dict[str, str]:
    """Maps each stored digest to its serialized metadata."""
    file = _get_digest_file(path)
    lines = file.read_bytes().decode("ascii", "replace").splitlines() if file.exists() else []
    return {digest: metadata for digest, _, metadata in (line.partition(" ") for line in lines)}


def _get_digest_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")
