"""One caption file per image, named like it: beside the image, or in a parallel directory."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from posixpath import dirname, splitext
from typing import Any, NamedTuple
from unicodedata import normalize

from tfcap.datasets.readers.box_labels import BOX_LABEL_REASON, is_box_label
from tfcap.datasets.readers.formats import has_named_columns
from tfcap.datasets.readers.json_table import build_table
from tfcap.datasets.readers.rows import NoCaptionsError, Row, Skipped
from tfcap.datasets.readers.table import Entry, create_caption_finder, read_caption_table
from tfcap.datasets.readers.wrapped_lines import WRAPPED_LINES, split_captions
from tfcap.datasets.source import DataSource
from tfcap.datasets.text_files import read_text_file

SUFFIXES = (".caption", ".txt", ".json")  # in order of priority
# As in `photo_caption.txt`, and in the exports of Google Photos.
CAPTION_MARKER = re.compile(r"([._-]captions?|\.supplemental-metadata)$")
CAPTION_DIRECTORY_WORD = re.compile(r"(?<=[_ -])(captions|texts?|labels)(?=/)")
JSON_START = re.compile(r'\s*(\{\s*"|\[\s*["{])')


class SidecarLayout(NamedTuple):
    directory_name: str  # of the parallel directory, or "" if the files are beside the images
    suffix: str

    def __str__(self) -> str:
        if self.directory_name:
            return f"the {self.suffix} files in {self.directory_name}/"
        return f"the {self.suffix} files beside the images"


def pair_sidecars(
    file_names: Iterable[str], image_names: Sequence[str]
) -> dict[SidecarLayout, dict[str, str]]:
    """Returns, for each layout, the sidecar of each image. All names are relative paths."""
    images_by_path: dict[str, list[str]] = defaultdict(list)
    for image in image_names:
        for path in _list_path_keys(image):
            images_by_path[path].append(image)
    image_directories = set(map(dirname, image_names))

    layouts: dict[SidecarLayout, dict[str, str]] = defaultdict(dict)
    unpaired_names = []
    # `a.jpg.txt` is more specific than `a.txt`, so it comes first.
    for name in sorted(file_names, key=len, reverse=True):
        stem, suffix = splitext(name)
        if images := images_by_path.get(_normalize_path(stem)) or images_by_path.get(
            CAPTION_MARKER.sub("", _normalize_path(stem))
        ):
            sidecars = layouts[SidecarLayout("", suffix.lower())]
            exact_images = [image for image in images if stem in (image, splitext(image)[0])]
            if images := [image for image in exact_images or images if image not in sidecars]:
                # For `a.jpg` and `a.png`, the image lookup reports the stem as ambiguous.
                sidecars[images[0] if len(images) == 1 else splitext(images[0])[0]] = name
        elif dirname(name) not in image_directories:
            unpaired_names.append(name)
    for layout, image, name in _pair_parallel_files(unpaired_names, image_names):
        layouts[layout].setdefault(image, name)
    return layouts


def _pair_parallel_files(
    file_names: Sequence[str], image_names: Sequence[str]
) -> Iterator[tuple[SidecarLayout, str, str]]:
    """Pairs `text/a/1.txt` with `images/a/1.jpg`, if it matches no other image."""
    images_by_path: dict[str, list[str]] = defaultdict(list)
    for image in image_names if file_names else ():
        for path in _list_path_keys(image):
            parts = path.split("/")
            tails = ("/".join(parts[start:]) for start in range(len(parts)))
            for shortened_path in {*tails, *_omit_each_directory(path)}:
                images_by_path[shortened_path].append(image)
    for name in file_names:
        stem, suffix = splitext(name)
        path = _normalize_path(stem)
        directory_by_path = _omit_each_directory(path) or {path: "."}
        if word := CAPTION_DIRECTORY_WORD.search(path):  # `val_captions/` beside `val_images/`
            image_path = f"{path[: word.start()]}images{path[word.end() :]}"
            directory_by_path = {image_path: f"*{word[0]}"} | directory_by_path
        for image_path, directory_name in directory_by_path.items():
            if len(images := images_by_path.get(image_path, [])) == 1:
                yield SidecarLayout(directory_name, suffix.lower()), images[0], name
                break


def _list_path_keys(image: str) -> set[str]:
    return {_normalize_path(image), _normalize_path(splitext(image)[0])}


def _normalize_path(path: str) -> str:
    return normalize("NFC", path).casefold()


def _omit_each_directory(path: str) -> dict[str, str]:
    """Maps `a/b/c` without one directory, `b/c` and `a/c`, to the omitted directory."""
    parts = path.split("/")
    return {"/".join(parts[:i] + parts[i + 1 :]): parts[i] for i in range(len(parts) - 1)}


def read_sidecars(directory: Path, sidecars: dict[str, str], source: DataSource) -> list[Entry]:
    """`sidecars` maps each image to its sidecar in `directory`."""
    pairs = sorted(sidecars.items(), key=lambda pair: pair[0].split("/"))
    json_pairs: dict[tuple[str, str], str] = {}
    text_pairs: dict[tuple[str, str], str] = {}
    for image, name in pairs:
        text = read_text_file(directory / name, source.encoding)
        is_json = name.lower().endswith(".json") or JSON_START.match(text)
        (json_pairs if is_json else text_pairs)[image, name] = text
    if has_named_columns(source) and not json_pairs:
        raise NoCaptionsError(f"{directory / pairs[0][1]} is plain text, which has no columns.")
    entries: list[Entry] = list(_read_text_sidecars(directory, text_pairs))
    if json_pairs:
        entries += _read_json_sidecars(directory, json_pairs, source)
    return entries


def _read_text_sidecars(
    directory: Path, text_by_pair: dict[tuple[str, str], str]
) -> Iterator[Row | Skipped]:
    captions_by_pair = dict(
        zip(text_by_pair, split_captions([*text_by_pair.values()]), strict=True)
    )
    label_files = [
        name
        for (_, name), lines in captions_by_pair.items()
        if _is_label_file([line.text for line in lines])
    ]
    if 2 * len(label_files) > sum(map(bool, captions_by_pair.values())):
        raise NoCaptionsError(
            f"{directory / label_files[0]} and similar files hold bounding box labels (such as "
            "YOLO's), not captions. Add a table with the columns image and caption."
        )
    for (image, name), lines in captions_by_pair.items():
        if not lines:
            yield Row(image, "", f"{name}:1")
        for number, text, is_joined in lines:
            where = f"{name}:{number}"
            if is_box_label(text):
                yield Skipped(where, BOX_LABEL_REASON)
            else:
                yield Row(image, text, where, cleaned=WRAPPED_LINES if is_joined else ())


def _is_label_file(lines: list[str]) -> bool:
    """The boxes may follow a header, such as their count or `gsd:0.14`."""
    return is_box_label(next((line for line in lines if len(line.split()) > 1 or "," in line), ""))


def _read_json_sidecars(
    directory: Path, text_by_pair: dict[tuple[str, str], str], source: DataSource
) -> Iterator[Entry]:
    objects = [(name, _parse_sidecar(text, image)) for (image, name), text in text_by_pair.items()]
    if not any(value for _, value in objects):
        raise NoCaptionsError(f"{directory / objects[0][0]} is invalid JSON, or nested too deeply.")
    source = replace(source, image_column=("image",), key_column=(), image_table=None)
    table = build_table(objects, directory / objects[0][0], create_caption_finder(source))
    return read_caption_table(table, source)


def _parse_sidecar(text: str, image: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text, strict=False)
    except ValueError, RecursionError:
        return None
    return (value if isinstance(value, dict) else {"caption": value}) | {"image": image}
