"""Extracts zip and tar archives, such as WebDataset shards, into the cache."""

import logging
import lzma
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from tfcap.datasets.limits import MAX_ARCHIVE_MEMBERS, check_count, check_extracted_bytes
from tfcap.errors import UserError
from tfcap.storage.cache import ensure_cached_directory
from tfcap.storage.disk_space import translate_disk_full_error
from tfcap.storage.hashing import hash_file, hash_json

log = logging.getLogger(__name__)

ARCHIVE_SUFFIX = re.compile(r"\.(zip|tgz|tar(\.(gz|bz2|xz))?)$", re.IGNORECASE)
SHARD_PATTERNS = ("*", "*/*", "*/*/*")  # down to data/train/00000.tar
BLOCK_BYTES = 4096  # the disk space of even the smallest member
MAX_TAR_HEADER_BYTES = 1 << 20
FORMAT_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)


class Member(NamedTuple):
    name: str
    size: int
    is_directory: bool
    is_regular_file: bool
    open: Callable[[], Any]


@dataclass
class _Usage:
    """The totals that count against the limits of `file`."""

    file: Path
    member_count: int = 0
    extracted_bytes: int = 0


def is_archive(path: Path) -> bool:
    return bool(ARCHIVE_SUFFIX.search(path.name)) and path.is_file()


def extract_archive(archive: Path) -> Path:
    """Returns the directory with the contents, below any directories that only wrap them."""
    directory = _extract_to_cache({"": archive})
    while True:
        match [path for path in directory.iterdir() if not path.name.startswith(".")]:
            case [only_child] if only_child.is_dir():
                directory = only_child
            case _:
                return directory


def extract_shards(directory: Path, container: Path | None = None) -> Path | None:
    """Extracts each archive in and below `directory` into a separate subdirectory.

    If `directory` was extracted from `container`, the limits of that one file apply to them all.
    """
    archives: dict[str, Path] = {}
    paths = (path for pattern in SHARD_PATTERNS for path in directory.glob(pattern))
    for path in sorted(filter(is_archive, paths)):
        name = ARCHIVE_SUFFIX.sub("", path.relative_to(directory).as_posix())
        is_hidden = "/." in f"/{name}"
        if not is_hidden and archives.setdefault(name, path) != path:
            raise UserError(f"Found both {archives[name]} and {path}. Name one with --data.")
    return _extract_to_cache(archives, container) if archives else None


def _extract_to_cache(
    archive_by_subdirectory: Mapping[str, Path], container: Path | None = None
) -> Path:
    digests = {name: hash_file(archive) for name, archive in archive_by_subdirectory.items()}

    def extract_all(directory: Path) -> None:
        shared_usage = container and _Usage(container)
        for archive in archive_by_subdirectory.values():
            with _translate_errors(archive):
                _validate_members(archive, shared_usage or _Usage(archive))
        directory.mkdir()
        for name, archive in archive_by_subdirectory.items():
            with _translate_errors(archive):
                _write_members(archive, directory / name)

    return ensure_cached_directory(f"archives/{hash_json(digests)[:32]}", extract_all)


@contextmanager
def _translate_errors(archive: Path) -> Iterator[None]:
    try:
        with translate_disk_full_error(f"the contents of {archive} to the cache"):
            yield
    except (FileExistsError, NotADirectoryError) as error:
        raise UserError(f"{archive} has two members with the same path. Keep one.") from error
    # zipfile raises RuntimeError for a password, and ValueError for an undecodable name.
    except (*FORMAT_ERRORS, OSError, RuntimeError, ValueError) as error:
        raise UserError(
            f"Cannot extract {archive}: it is damaged, has a password, or has an invalid file "
            "name. Extract it with another tool, and name the directory."
        ) from error


def _validate_members(archive: Path, usage: _Usage) -> None:
    """Reads only the headers, so that nothing is written for an archive that is refused."""
    for member in _iterate_members(archive):
        parts = _split_member_name(member.name)
        if ".." in parts:
            raise UserError(f"{archive} has a member outside its directory: {member.name[:200]!r}.")
        usage.member_count += 1
        usage.extracted_bytes += member.size + BLOCK_BYTES * len(parts)
        _check_member_count(usage.file, usage.member_count)
        check_extracted_bytes(usage.file, usage.extracted_bytes)


def _write_members(archive: Path, directory: Path) -> None:
    link_count = 0
    for member in _iterate_members(archive):
        parts = _split_member_name(member.name)
        if member.is_directory or not parts or parts[0] == "__MACOSX":
            continue
        if not member.is_regular_file:
            link_count += 1
            continue
        path = directory.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        with member.open() as content, path.open("xb") as file:
            shutil.copyfileobj(content, file)
    if link_count:
        log.warning("Did not extract %d links or special files of %s.", link_count, archive)


def _split_member_name(name: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]


def _check_member_count(archive: Path, member_count: int) -> None:
    check_count(archive, member_count, "members", limit=MAX_ARCHIVE_MEMBERS)


def _iterate_members(archive: Path) -> Iterator[Member]:
    return (_iterate_zip if archive.suffix.lower() == ".zip" else _iterate_tar)(archive)


def _iterate_zip(archive: Path) -> Iterator[Member]:
    with archive.open("rb") as file:
        _check_member_count(archive, _read_zip64_member_count(file))
        with _open_zip(file) as contents:
            for info in contents.infolist():
                is_directory = info.filename.endswith(("/", "\\"))
                is_regular_file = not stat.S_ISLNK(info.external_attr >> 16)
                open_member = partial(contents.open, info)
                yield Member(
                    info.filename, info.file_size, is_directory, is_regular_file, open_member
                )


def _open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    """macOS writes UTF-8 names without their flag. Windows uses the format's default, cp437."""
    try:
        return zipfile.ZipFile(file, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(file)


def _read_zip64_member_count(file: IO[bytes]) -> int:
    """`ZipFile` loads every header first. Without Zip64 there are at most 65,535."""
    file.seek(max(file.seek(0, 2) - 98, 0))  # Zip64 end record, its locator, the end record
    record = file.read()
    return int.from_bytes(record[32:40], "little") if record.startswith(b"PK\x06\x06") else 0


class _BoundedTarInfo(tarfile.TarInfo):
    """`tarfile` reads a long name or an extended header into memory, whatever its size."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if not self.isreg() and self.size > MAX_TAR_HEADER_BYTES:
            raise tarfile.ReadError("oversized header")
        return super()._proc_member(archive)  # type: ignore[misc]


def _iterate_tar(archive: Path) -> Iterator[Member]:
    with tarfile.open(archive, tarinfo=_BoundedTarInfo) as contents:
        for info in contents:
            open_member = partial(contents.extractfile, info)
            yield Member(info.name, info.size, info.isdir(), info.isreg(), open_member)
        # `tarfile` takes a truncated or corrupt header for the end of the archive.
        contents.fileobj.seek(contents.offset)
        if contents.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("no end-of-archive block")
