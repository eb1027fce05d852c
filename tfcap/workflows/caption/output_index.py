"""Joins the rows of an existing output file with the images that a job names."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from tfcap.workflows.caption.formats import CaptionRow, escape_image_name, read_rows


class OutputIndex:
    """Has one entry per image, however its path is spelled, in a temporary table on disk.

    A file's relative names all refer to `base_directory`, so that 1.jpg from another working
    directory does not replace the row of a different 1.jpg.
    """

    def __init__(self, database: sqlite3.Connection, path: Path, base_directory: Path) -> None:
        self._database, self._path = database, path
        database.execute(
            "CREATE TEMP TABLE entries (key PRIMARY KEY, image, position, previous_rows)"
        )
        has_relative_names = path.exists() and not all(
            Path(row.image).is_absolute() for row in read_rows(path)
        )
        self.base_directory = base_directory if has_relative_names else Path.cwd()
        if path.exists():
            self._add_previous_rows(read_rows(path))

    def _add_previous_rows(self, rows: Iterable[CaptionRow]) -> None:
        self._database.executemany(
            "INSERT OR IGNORE INTO entries (key, previous_rows) VALUES (?, ?)",
            (
                (self._compute_key(name), json.dumps(list(image_rows)))
                for name, image_rows in groupby(rows, key=lambda row: row.image)
            ),
        )

    def add_images(self, images: Iterable[Path]) -> None:
        self._database.executemany(
            """INSERT INTO entries (key, image, position) VALUES (?, ?, ?)
            ON CONFLICT DO UPDATE SET image = excluded.image, position = excluded.position
            WHERE image IS NULL""",
            (
                (self._compute_key(self.get_name(image)), os.fsencode(image), position)
                for position, image in enumerate(images)
            ),
        )

    def get_name(self, image: Path) -> str:
        if image.is_absolute() or self.base_directory == Path.cwd():
            return str(image)
        return os.path.relpath(image, self.base_directory)

    def _compute_key(self, name: str) -> bytes:
        path = self.base_directory / name
        # A link to a file is a separate image, so only the directory is resolved.
        resolved = Path(os.path.realpath(path.parent), path.name)
        return os.fsencode(escape_image_name(self._path, str(resolved)))

    def iterate_images(self) -> Iterator[Path]:
        query = "SELECT image FROM entries WHERE image IS NOT NULL ORDER BY position"
        return (Path(os.fsdecode(image)) for (image,) in self._database.execute(query))

    def count_unnamed_images(self) -> int:
        """Counts the images that have rows, but that the job does not name."""
        return self._database.execute("SELECT count(*) - count(image) FROM entries").fetchone()[0]

    def iterate_entries(self) -> Iterator[tuple[Path | None, list[CaptionRow]]]:
        """Yields each image, or None if the job does not name it, and its previous rows.

        The order is the job's if it names every image. Otherwise new images are appended.
        """
        order = "rowid" if self.count_unnamed_images() else "position"
        query = f"SELECT image, previous_rows FROM entries ORDER BY {order}"
        for image, rows in self._database.execute(query):
            previous_rows = [CaptionRow(*row) for row in json.loads(rows or "[]")]
            yield Path(os.fsdecode(image)) if image else None, previous_rows
