"""A rating study's key, and the files that raters save from its page."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from tfcap.errors import UserError
from tfcap.storage.atomic_write import write_file_atomically
from tfcap.storage.text_files import read_text

FORMAT_VERSION = 1
PAGE_FILE_NAME, KEY_FILE_NAME = "rating.html", "key.json"
HUMAN = "human"
SCALE = ("Wrong", "Mostly wrong", "Partly right", "Mostly right", "Right")


@dataclass(frozen=True)
class Item:
    image: str
    caption: str
    sources: list[str]  # several, if they gave the same caption


@dataclass(frozen=True)
class Study:
    name: str  # random; the page and the raters' files have it too
    sources: list[str]  # HUMAN is the first
    items: list[Item]  # in the page's order

    def write(self, file: Path) -> None:
        values = {"format_version": FORMAT_VERSION} | asdict(self)
        write_file_atomically(file, json.dumps(values, indent=1, ensure_ascii=False) + "\n")

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            values = json.loads(read_text(file))
            if (version := values["format_version"]) > FORMAT_VERSION:
                raise UserError(f"{file} has the newer format {version}. Upgrade tfcap to open it.")
            items = [Item(**item) for item in values["items"]]
            return cls(values["name"], values["sources"], items)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UserError(
                f"{file} is not a key. Name the {KEY_FILE_NAME} that `tfcap blind` wrote."
            ) from error

    def read_ratings(self, files: Sequence[Path]) -> pd.DataFrame:
        """Returns a row for each item and a column for each rater. A missing rating is NaN."""
        columns = {}
        files_by_rater: dict[str, Path] = {}
        for file in files:
            rater, ratings = self._read_rating_file(file)
            if (rater_key := rater.casefold()) in files_by_rater:
                raise UserError(
                    f"{files_by_rater[rater_key]} and {file} are by one rater. Name only the later."
                )
            files_by_rater[rater_key], columns[rater] = file, ratings
        table = pd.DataFrame(columns, dtype=float)
        if not table.count().sum():
            raise UserError("These files hold no rating yet. Rate some captions, and save again.")
        return table

    def _read_rating_file(self, file: Path) -> tuple[str, list[int | None]]:
        message = f"{file} holds no ratings. Name files that the rating page saved."
        try:
            saved = json.loads(read_text(file))
            study, rater, ratings = saved["study"], saved["rater"].strip(), list(saved["ratings"])
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UserError(message) from error
        if study != self.name:
            raise UserError(f"{file} belongs to another page. Name the key of that page.")
        valid_ratings = [None, *range(1, len(SCALE) + 1)]
        if len(ratings) != len(self.items) or not all(
            rating in valid_ratings for rating in ratings
        ):
            raise UserError(message)
        return rater.encode(errors="replace").decode(), ratings
