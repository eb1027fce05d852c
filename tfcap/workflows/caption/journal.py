"""Stores captions on disk as they are ready, so memory use is constant and a job can resume."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tfcap.errors import UserError

COMMIT_INTERVAL_SECONDS = 1

type ScoredCaptions = list[tuple[str, float]]  # best first


class Journal:
    """An entry is valid for one `job_key`, and until its image file changes."""

    def __init__(self, database: sqlite3.Connection, job_key: str) -> None:
        self.database, self._job_key, self._commit_time = database, job_key, time.monotonic()

    def find_captions(self, image: Path) -> ScoredCaptions | None:
        query = "SELECT found FROM captions WHERE model = ? AND image = ? AND stamp = ?"
        row = self.database.execute(
            query, [*self._get_key(image), get_file_stamp(image)]
        ).fetchone()
        return json.loads(row[0]) if row else None

    def add_captions(self, image: Path, stamp: str, captions: ScoredCaptions) -> None:
        row = [*self._get_key(image), stamp, json.dumps(captions)]
        self.database.execute("REPLACE INTO captions VALUES (?, ?, ?, ?)", row)
        if time.monotonic() - self._commit_time >= COMMIT_INTERVAL_SECONDS:
            self.database.commit()
            self._commit_time = time.monotonic()

    def has_other_jobs(self) -> bool:
        query = "SELECT 1 FROM captions WHERE model != ? LIMIT 1"
        return bool(self.database.execute(query, [self._job_key]).fetchone())

    def _get_key(self, image: Path) -> tuple[str, bytes]:
        return self._job_key, os.fsencode(image.absolute())


def get_file_stamp(path: Path) -> str:
    """Returns the size and the modification time, or "" for an inaccessible file."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


@contextmanager
def open_journal(output_path: Path, job_key: str) -> Iterator[Journal]:
    """Also locks `output_path` against other tfcap processes."""
    file = output_path.with_name(f".{output_path.name}.journal")
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(file, timeout=0)) as database:
            database.executescript(
                """PRAGMA locking_mode = EXCLUSIVE;
                BEGIN EXCLUSIVE;
                CREATE TABLE IF NOT EXISTS captions (
                    model, image, stamp, found, PRIMARY KEY (model, image)
                ) WITHOUT ROWID;"""
            )
            try:
                yield Journal(database, job_key)
            finally:
                database.commit()
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            message = f"Another tfcap process is writing {output_path}. Wait for it."
            raise UserError(message) from error
        advice = (
            f"Check free disk space and write permission for {file.parent.absolute()}."
            if isinstance(error, sqlite3.OperationalError)
            else "Delete it to caption the images again."
        )
        raise UserError(f"Cannot use {file}: {error}. {advice}") from error
