"""Paths that are URLs, such as gs://bucket/run, accessed through `tf.io.gfile`.

Local paths use the operating system instead, which can also lock and sync files.
"""

import errno
import io
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path, PosixPath
from types import SimpleNamespace
from typing import Any, NoReturn, Self

from tfcap.errors import UserError

URL = re.compile(r"([a-z][a-z0-9+]*)://")


def parse_path(location: str | os.PathLike) -> Path:
    if not (isinstance(location, str) and (url := URL.match(location))):
        return location if isinstance(location, Path) else Path(location).expanduser()
    # As pathlib would drop a slash, the scheme and the host are kept as one part: `gs:bucket`.
    path = RemotePath(location.replace("://", ":", 1))
    with path.access_gfile() as gfile:
        if url[1] not in set(gfile.get_registered_schemes()) - {"ram"}:  # It is not persistent.
            raise UserError(
                f"TensorFlow cannot keep files at {url[0]} here. Use a local or NFS directory, "
                "and copy it to the bucket afterwards."
            )
    return path


class RemotePath(PosixPath):
    """The subset of `Path` that a run directory needs. Other methods raise `TypeError`."""

    def __str__(self) -> str:
        return super().__str__().replace(":", "://", 1)

    def __fspath__(self) -> NoReturn:
        raise TypeError(f"{self} is not a local path.")

    @contextmanager
    def access_gfile(self) -> Iterator[Any]:
        """Yields `tf.io.gfile`, and translates its errors into `OSError`."""
        import tensorflow as tf

        try:
            yield tf.io.gfile
        except tf.errors.OpError as error:
            if isinstance(error, tf.errors.NotFoundError):
                raise FileNotFoundError(errno.ENOENT, error.message, str(self)) from error
            raise OSError(f"Cannot use {self}: {error.message.splitlines()[0]}") from error

    def resolve(self, strict: bool = False) -> Self:
        return self

    def is_symlink(self) -> bool:
        return False

    def exists(self, **_: Any) -> bool:
        with self.access_gfile() as gfile:
            return gfile.exists(str(self))

    def is_dir(self, **_: Any) -> bool:
        with self.access_gfile() as gfile:
            return gfile.isdir(str(self))

    def is_file(self, **_: Any) -> bool:
        return self.exists() and not self.is_dir()

    def stat(self, **_: Any) -> Any:
        with self.access_gfile() as gfile:
            return SimpleNamespace(st_size=gfile.stat(str(self)).length)

    def glob(self, pattern: str, **_: Any) -> Any:
        with self.access_gfile() as gfile:
            names = gfile.listdir(str(self)) if self.is_dir() else []
        return (self / name for name in names if fnmatchcase(name.rstrip("/"), pattern))

    def open(self, mode: str = "r", *_: Any, **text_options: Any) -> Any:
        assert mode in ("r", "rb"), "Files are staged locally, and then uploaded."
        with self.access_gfile() as gfile, gfile.GFile(str(self), "rb") as file:
            content = io.BytesIO(file.read())
        return content if mode == "rb" else io.TextIOWrapper(content, **text_options)

    def rename(self, target: Any, overwrite: bool = False) -> Any:
        with self.access_gfile() as gfile:
            gfile.rename(str(self), str(target), overwrite)
        return target

    def replace(self, target: Any) -> Any:
        return self.rename(target, overwrite=True)

    def unlink(self, missing_ok: bool = False) -> None:
        """Also removes a directory tree."""
        with suppress(*[FileNotFoundError] * missing_ok), self.access_gfile() as gfile:
            (gfile.rmtree if self.is_dir() else gfile.remove)(str(self))

    def upload_from(self, local_path: Path) -> None:
        with self.access_gfile() as gfile:
            gfile.makedirs(str(self if local_path.is_dir() else self.parent))
            if not local_path.is_dir():
                gfile.copy(str(local_path), str(self))
        for child in local_path.glob("*"):
            (self / child.name).upload_from(child)


@contextmanager
def open_local_copy(path: Path) -> Iterator[Path]:
    """Yields a local path with the same content, for a library that opens files itself."""
    if not isinstance(path, RemotePath):
        yield path
        return
    with tempfile.TemporaryDirectory() as directory:
        (copy := Path(directory, path.name)).write_bytes(path.read_bytes())
        yield copy
