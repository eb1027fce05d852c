"""Two text files aligned by line number, as in Multi30k: a list of images, and their captions."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tfcap.datasets.image_names import is_image_name
from tfcap.datasets.readers.flickr import starts_with_name
from tfcap.datasets.readers.rows import Row
from tfcap.datasets.split_names import SPLIT_NAMES
from tfcap.datasets.text_files import read_text_file
from tfcap.errors import UserError

type NameLists = Mapping[Path, list[str]]

LANGUAGES = ("ar", "cs", "de", "en", "es", "fr", "hi", "it", "ja", "ko", "nl", "ru", "tr", "zh")
LANGUAGE_SUFFIXES = tuple(f".{language}" for language in LANGUAGES)
CAPTION_FILE_STEM = re.compile(r"cap(tion)?s?\b|caption|text|sent|descri|report", re.IGNORECASE)
NAME_LIST_STEM = re.compile(r"im(age|g)|photo|foto|bild|file|name|ids?$", re.IGNORECASE)


def read_name_lists(files: Iterable[Path], encoding: str) -> NameLists:
    """Returns the lines of each of `files` that lists only images."""
    name_lists = {}
    for file in files:
        is_named_as_list = bool(NAME_LIST_STEM.search(file.stem))
        if file.suffix.lower() != ".txt" or not (is_named_as_list or _find_split(file)):
            continue
        try:
            lines = [line.strip() for line in _split_lines(read_text_file(file, encoding))]
        except UserError:
            continue  # If it matters, the error is raised when it is read as a caption file.
        names = list(filter(None, lines))
        are_ids = is_named_as_list and all(re.fullmatch(r"[\w/-]+", name) for name in names)
        if names and (are_ids or all(map(is_image_name, names))):
            name_lists[file] = lines
    return name_lists


def find_name_list(file: Path, text: str, name_lists: NameLists) -> Path | None:
    """Returns the list that names the images of the caption file `file`, if there is one."""
    is_caption_file = file.suffix.lower() != ".txt" or CAPTION_FILE_STEM.search(file.stem)
    if not is_caption_file or file in name_lists or not name_lists:
        return None
    lines = _split_lines(text)
    if 2 * sum(map(starts_with_name, lines)) > len(lines):
        return None
    split = _find_split(file)
    related = [path for path in name_lists if _find_split(path) == split]
    related = [path for path in related if path.parent == file.parent] or related
    related = [path for path in related if path.stem == file.stem] or related
    if len(related) > 1:
        raise UserError(f"{file} may describe {related[0]} or {related[1]}. Keep one of them.")
    if related and len(names := name_lists[related[0]]) != len(lines):
        raise UserError(
            f"{file} has {len(lines)} lines, and {related[0]} has {len(names)}. They must have "
            "one line for each caption, in the same order."
        )
    return next(iter(related), None)


def read_rows(file: Path, text: str, names: list[str]) -> Iterator[Row]:
    for number, (name, caption) in enumerate(zip(names, _split_lines(text), strict=True), 1):
        if name or caption.strip():
            yield Row(name, caption, f"{file.name}:{number}")


def _split_lines(text: str) -> list[str]:
    return text.rstrip().split("\n")


def _find_split(file: Path) -> str | None:
    words = re.findall("[a-z]+", file.stem.lower())
    return next(filter(None, map(SPLIT_NAMES.get, words)), None)
