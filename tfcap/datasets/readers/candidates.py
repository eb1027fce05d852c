"""Selects the caption source of a directory. If two are plausible, the error names both."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from tfcap.datasets.image_lookup import ImageCatalog
from tfcap.datasets.readers.column_names import get_name_stem
from tfcap.datasets.readers.columns import Columns
from tfcap.datasets.readers.formats import PLAIN_TEXT_SUFFIXES
from tfcap.datasets.readers.rows import NoCaptionsError, Row
from tfcap.datasets.readers.table import Entry
from tfcap.datasets.split_names import SPLIT_NAMES, find_splits_in_paths
from tfcap.errors import UserError

log = logging.getLogger(__name__)

STANDARD_STEMS = ("captions", "metadata")
SHARD_NUMBER = re.compile(r"\d{5}|\d-of-\d")
CLASS_INDEX = re.compile(r"\s*-?\d{1,2}\s*")
MIN_EXISTING_FRACTION = 0.1


@dataclass(eq=False)
class Candidate:
    """A caption file, the files that are parts of one data set, or one layout of sidecars."""

    entries_by_name: dict[str, list[Entry]]  # by relative path, or by a description of sidecars
    catalog: ImageCatalog = field(repr=False)
    is_sidecars: bool = False
    error: UserError | None = None

    def __str__(self) -> str:
        return ", ".join(self.entries_by_name)

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath("" if self.is_sidecars else next(iter(self.entries_by_name)))

    @property
    def depth(self) -> int:
        return 0 if self.is_sidecars else min(name.count("/") for name in self.entries_by_name)

    @property
    def has_standard_name(self) -> bool:
        return self.path.stem.lower() in STANDARD_STEMS

    @cached_property
    def rows(self) -> list[Row]:
        entries = (entry for entries in self.entries_by_name.values() for entry in entries)
        return [entry for entry in entries if isinstance(entry, Row) and entry.caption.strip()]

    @cached_property
    def image_by_reference(self) -> dict[str, str | None]:
        """The image that each reference denotes, or None if there is none."""
        images: dict[str, str | None] = {}
        for reference in {row.image for row in self.rows}:
            names = self.catalog.find_names(reference.strip()) if reference.strip() else []
            images[reference] = names[0] if len(names) == 1 else reference if names else None
        return images

    @cached_property
    def images(self) -> set[str]:
        return {image or reference for reference, image in self.image_by_reference.items()}

    @cached_property
    def content(self) -> set[tuple[str | None, str]]:
        return {(self.image_by_reference[r.image], " ".join(r.caption.split())) for r in self.rows}

    def has_existing_images(self) -> bool:
        images = self.image_by_reference.values()
        return sum(map(bool, images)) >= MIN_EXISTING_FRACTION * len(images)

    def has_class_indices(self) -> bool:
        are_indices = all(CLASS_INDEX.fullmatch(row.caption) for row in self.rows)
        return are_indices and len(self.rows) > 1 and not self.has_standard_name

    def has_splits(self) -> bool:
        return len(self.entries_by_name) > 1 or any(row.split for row in self.rows)

    def may_be_notes(self) -> bool:
        """True unless a file name or a column name declares the texts to be captions."""
        if self.is_sidecars or self.has_standard_name:
            return self.is_sidecars
        match next(iter(self.entries_by_name.values())):
            case [Columns() as columns, *_]:
                return get_name_stem(columns.describe_roles()["caption"][0]).startswith(
                    ("comment", "column")
                )
        return self.path.suffix.lower() == ".txt"


def select_candidate(candidates: list[Candidate], directory: Path) -> Candidate:
    readable = _merge_parts([candidate for candidate in candidates if not candidate.error])
    selected = _drop_inferior(readable) if len(readable) > 1 else readable
    rivals = [c for c in candidates if c.error and _may_be_intended(c, selected)]
    match selected + rivals:
        case [Candidate(error=UserError() as error)]:
            raise error
        case [candidate]:
            return candidate
    names = sorted(name for candidate in selected + rivals for name in candidate.entries_by_name)
    advice = "Name the caption file with --data, which may be repeated"
    if any(candidate.is_sidecars for candidate in selected + rivals):
        advice += ", or move the other source out of the directory"
    details = f" {rivals[0].error}" if rivals else ""
    is_unusable = not rivals and not any(c.has_existing_images() for c in selected)
    error_type = NoCaptionsError if is_unusable else UserError
    raise error_type(f"{directory} holds {', '.join(names[:8])}. {advice}.{details}")


def combine_sidecar_suffixes(candidates: list[Candidate]) -> list[Candidate]:
    """`candidates` are the sidecars of one directory with different suffixes, by priority."""
    first, *others = candidates
    if not others or any(candidate.error for candidate in candidates):
        return candidates
    if _have_no_overlap(candidates):
        entries = [
            entry for c in candidates for part in c.entries_by_name.values() for entry in part
        ]
        return [Candidate({" and ".join(map(str, candidates)): entries}, first.catalog, True)]
    if any(2 * len(first.images) < len(other.images) for other in others):
        return candidates
    for other in others:
        if other.content != first.content:
            log.warning("Reading %s, not %s.", first, other)
    return [first]


def _merge_parts(candidates: list[Candidate]) -> list[Candidate]:
    """Merges files that are named after splits, and files whose names follow one template."""
    splits = find_splits_in_paths(c.path.as_posix() for c in candidates if not c.is_sidecars)

    def get_split(candidate: Candidate) -> str | None:
        return splits.get(candidate.path.as_posix())

    def have_no_overlap_within_splits(group: list[Candidate]) -> bool:
        return all(map(_have_no_overlap, _group_by(group, get_split)))

    def get_template(candidate: Candidate) -> Hashable:
        words = re.findall(r"[^\W\d_]+", candidate.path.name.lower())
        return (
            candidate if candidate.is_sidecars else tuple(w for w in words if w not in SPLIT_NAMES)
        )

    groups = _group_by(candidates, lambda c: c.path.suffix.lower() if get_split(c) else c)
    candidates = _merge_groups(groups, have_no_overlap_within_splits)
    return _merge_groups(_group_by(candidates, get_template), _have_no_overlap)


def _group_by(
    candidates: Iterable[Candidate], get_key: Callable[[Candidate], Hashable]
) -> list[list[Candidate]]:
    groups = defaultdict(list)
    for candidate in candidates:
        groups[get_key(candidate)].append(candidate)
    return list(groups.values())


def _have_no_overlap(group: list[Candidate]) -> bool:
    """Two versions of one file describe the same images. Numbered shards may, too."""
    if len(group) == 1 or all(SHARD_NUMBER.search(candidate.path.name) for candidate in group):
        return True
    image_sets = [candidate.images for candidate in group]
    return len(set().union(*image_sets)) == sum(map(len, image_sets))


def _merge_groups(
    groups: list[list[Candidate]], can_merge: Callable[[list[Candidate]], bool]
) -> list[Candidate]:
    candidates = []
    for group in groups:
        if len(group) > 1 and can_merge(group):
            parts = {name: part for c in group for name, part in c.entries_by_name.items()}
            candidates.append(Candidate(parts, group[0].catalog))
        else:
            candidates += group
    return candidates


def _drop_inferior(candidates: list[Candidate]) -> list[Candidate]:
    usable = [candidate for candidate in candidates if candidate.has_existing_images()]
    if not usable:  # Without images, as in scoring, only names and depths can decide.
        min_depth = min(candidate.depth for candidate in candidates)
        usable = [candidate for candidate in candidates if candidate.depth == min_depth]
        usable = [candidate for candidate in usable if candidate.has_standard_name] or usable
    usable.sort(key=lambda c: (c.may_be_notes(), c.depth, not c.has_splits(), -len(c.images)))
    max_image_count = max(len(candidate.images) for candidate in usable)
    selected: list[Candidate] = []
    for candidate in usable:
        if any(candidate.content == other.content for other in selected[:8]):
            continue
        is_minor = candidate.may_be_notes() and 2 * len(candidate.images) < max_image_count
        if is_minor or any(_is_preferred(other, candidate) for other in selected[:8]):
            log.warning("Not reading %s: another source has the captions. See --data.", candidate)
        else:
            selected.append(candidate)
    return selected


def _is_preferred(first: Candidate, second: Candidate) -> bool:
    """A table supersedes its backup in a subdirectory. A standard name supersedes notes."""
    if first.may_be_notes() or 2 * len(first.images & second.images) <= len(second.images):
        return False
    if second.may_be_notes() and first.has_standard_name:
        return True
    return first.depth < second.depth and not second.is_sidecars


def _may_be_intended(unreadable: Candidate, selected: list[Candidate]) -> bool:
    """An unreadable file, such as one in another encoding, may be the user's caption file."""
    if not selected or any(unreadable.path.name == other.path.name for other in selected):
        return True
    if unreadable.depth > max(candidate.depth for candidate in selected):
        return False
    if "caption" in unreadable.path.name.lower() or unreadable.has_standard_name:
        return True
    if any(candidate.has_standard_name for candidate in selected):
        return False
    suffix = unreadable.path.suffix.lower()
    return suffix not in PLAIN_TEXT_SUFFIXES or any(c.path.suffix == suffix for c in selected)
