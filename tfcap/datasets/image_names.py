"""Matches a reference, which is an image's name as a caption file spells it, to file names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import cache, cached_property
from posixpath import dirname, splitext
from urllib.parse import unquote

from tfcap.images.files import IMAGE_SUFFIXES

URL = re.compile(r"[a-z][a-z\d+]+://[^/?#]*(?P<path>[^?#]*)", re.IGNORECASE)
CAPTION_NUMBER = re.compile(r"(#[a-z]+)?#\d+$")  # as in Flickr8k's `dog.jpg#0`
LABEL_STUDIO_UPLOAD = re.compile(r"(?:.*/)?upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)")
LABEL_STUDIO_LOCAL_FILE = re.compile(r".*/local-files/\?d=(.+)")


def split_path(name: str) -> list[str]:
    if url := URL.match(name):
        name = unquote(url["path"])
    name = unicodedata.normalize("NFC", name).replace("\\", "/")
    return [part for part in name.split("/") if part not in ("", ".")]


def get_file_name(name: str) -> str:
    return "".join(split_path(name)[-1:])


def is_image_name(name: str) -> bool:
    return bool(_get_image_suffix(CAPTION_NUMBER.sub("", get_file_name(name.strip()))))


def is_absolute_or_url(name: str) -> bool:
    return bool(URL.match(name) or re.match(r"([A-Za-z]:)?[/\\]", name))


def strip_float_suffix(number: str) -> str:
    """pandas writes integers as `123.0` if their column has a missing value."""
    return number[:-2] if re.fullmatch(r"\d+\.0", number) else number


def have_same_stem(first: str, second: str) -> bool:
    return first == second or _list_tails(strip_float_suffix(first))[-1] == _list_tails(second)[-1]


def is_one_image(names: Sequence[str]) -> bool:
    suffixes = {_get_image_suffix(get_file_name(name)) for name in names} - {""}
    return len(suffixes) < 2 and _have_compatible_paths(names)


def filter_matching_aliases(name: str, references: Sequence[str]) -> Sequence[str]:
    """Of the `references` that matched the image `name`, returns those that do not conflict."""
    if len(references) == 1 or _have_compatible_paths(references):
        return references
    tails = set(_list_tails(name))
    overlaps = {ref: len(tails.intersection(_list_tails(ref))) for ref in references}
    max_overlap = max(overlaps.values())
    closest = [reference for reference, overlap in overlaps.items() if overlap == max_overlap]
    return closest if _have_compatible_paths(closest) else []


class NameIndex:
    """Finds names despite other leading directories, another case or a missing suffix."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_tail: dict[str, list[str]] = defaultdict(list)
        for name in names:
            tails = _list_tails(name)
            self._by_path[tails[0]].append(name)
            for tail in tails:
                self._by_tail[tail].append(name)
        # Cached, because thousands of references may match thousands of files named `front.jpg`.
        self._find_by_tail = cache(lambda tail, file: _filter_by_name(self._by_tail[tail], file))

    def find_matches(self, reference: str) -> list[str]:
        """Returns the best matches. More than one means that `reference` is ambiguous."""
        return self._find_by_path(reference, ())

    def find_aliases(self, reference: str) -> list[str]:
        """Returns every name that may denote the same image, or else the best matches."""
        path, *tails = _list_tails(reference)
        shorter_names = (name for tail in tails for name in self._by_path.get(tail, []))
        names = [*self._by_tail.get(path, []), *shorter_names]
        names = _filter_by_suffix(names, get_file_name(reference))
        return names if names and is_one_image(names) else self.find_matches(reference)

    def find_files(self, reference: str) -> list[str]:
        """Like `find_matches`, for an index of all files. Also resolves ids and upload paths."""
        if names := self._find_by_path(reference, self._directory_names):
            return names
        if number := re.fullmatch(r"([0-9]+)(\.0)?", reference):
            return self._by_number.get(number[1].lstrip("0"), [])
        for pattern in (LABEL_STUDIO_UPLOAD, LABEL_STUDIO_LOCAL_FILE):
            if original := pattern.fullmatch(reference):
                return self.find_matches(f"/{unquote(original[1])}")
        # Windows quotes a copied path, and a web export escapes a name without its host.
        unescaped = unquote(reference.strip('"'))
        return self._find_by_path(unescaped, self._directory_names)

    def _find_by_path(self, reference: str, directory_names: Container[str]) -> list[str]:
        file_name, is_foreign = get_file_name(reference), is_absolute_or_url(reference)
        for dropped_count, tail in enumerate(_list_tails(reference)):
            if tail in self._by_path:
                return _filter_by_name(self._by_path[tail], file_name)
            if tail in self._by_tail and (is_foreign or not dropped_count):
                return self._find_by_tail(tail, file_name)
            # If `trip/` exists, a missing `trip/1.jpg` is not the `1.jpg` of another directory.
            if dirname(tail) in directory_names and not URL.match(reference):
                return []
        integer = strip_float_suffix(reference)
        return [] if integer == reference else self.find_matches(integer)

    @cached_property
    def _directory_names(self) -> set[str]:
        return set(map(dirname, self._by_tail)) - {""}

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        """Indexes `000139.jpg` or, if no name is just a number, `COCO_val2014_000139.jpg`."""
        numeric: dict[str, list[str]] = defaultdict(list)
        prefixed: dict[str, list[str]] = defaultdict(list)
        for path, names in self._by_path.items():
            stem = path.rpartition("/")[2]
            prefix = stem.rstrip("0123456789")
            if prefix != stem:
                (prefixed if prefix else numeric)[stem[len(prefix) :].lstrip("0")] += names
        return numeric or prefixed


def _get_image_suffix(name: str) -> str:
    suffix = splitext(name)[1].lower()
    return suffix if suffix in IMAGE_SUFFIXES else ""


def _list_tails(name: str) -> list[str]:
    """Returns `a/b/c`, `b/c` and `c` for `a/b/C.jpg`."""
    parts = [part.casefold() for part in split_path(name)] or [""]
    parts[-1] = parts[-1].removesuffix(_get_image_suffix(parts[-1]))
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _have_compatible_paths(names: Iterable[str]) -> bool:
    """True for `a/1.jpg` and `1.jpg`. False for `a/1.jpg` and `b/1.jpg`."""
    tails_by_name = [_list_tails(name) for name in names]
    longest_tails = max(tails_by_name, key=len)
    return all(tails[0] in longest_tails for tails in tails_by_name)


def _filter_by_name(names: list[str], file_name: str) -> list[str]:
    exact_matches = [name for name in names if get_file_name(name) == file_name]
    return exact_matches or _filter_by_suffix(names, file_name)


def _filter_by_suffix(names: list[str], file_name: str) -> list[str]:
    """`a.jpg` matches `a` and `A.JPG`, but not `a.png`."""
    if not (suffix := _get_image_suffix(file_name)):
        return names
    return [name for name in names if _get_image_suffix(get_file_name(name)) in (suffix, "")]
