"""Finds and reads the caption files of a data set's directory."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from posixpath import dirname, splitext

from tfcap.datasets.image_lookup import ImageCatalog
from tfcap.datasets.readers import coco, flickr, formats, sidecars, split_lists
from tfcap.datasets.readers.aligned_lines import NameLists, read_name_lists
from tfcap.datasets.readers.candidates import (
    STANDARD_STEMS,
    Candidate,
    combine_sidecar_suffixes,
    select_candidate,
)
from tfcap.datasets.readers.name_scopes import qualify_by_directory
from tfcap.datasets.readers.rows import NoCaptionsError, Skipped
from tfcap.datasets.readers.table import Entry, assign_origin
from tfcap.datasets.source import DataSource
from tfcap.datasets.split_names import find_splits_in_paths
from tfcap.errors import UserError
from tfcap.storage.protected_files import is_unmodified

IGNORED_STEMS = ("readme", "license", "licence", "requirements")
IGNORED_PREFIXES = (".", "~$", "__")  # hidden files, Excel's lock files, __MACOSX
MAX_TABLE_DEPTH = 3  # ROCO has data/train/radiology/captions.txt.
# The other files of these data sets are large, or resemble captions.
PUBLISHED_FILES = (*flickr.CAPTION_FILES, "region_descriptions.json", "paragraphs_v1.json")
# Lines in these may start with an image's name. The last five are ROCO's.
AUXILIARY_FILE = re.compile(
    r"(.*/)?(notes?|todo|keywords|cuis|semtypes|dlinks|licences)\.txt", re.IGNORECASE
)


class DirectoryReader:
    def __init__(self, directory: Path, source: DataSource, catalog: ImageCatalog) -> None:
        self.directory, self.source, self.catalog = directory, source, catalog
        self.layout_errors: dict[str, NoCaptionsError] = {}
        self.sidecar_layouts: dict[sidecars.SidecarLayout, dict[str, str]] = {}

    def read_entries(self) -> list[Entry]:
        if files := [file for file in coco.find_files(self.directory) if not is_unmodified(file)]:
            parts = {self._get_name(f): formats.read_file(f, self.source, {}) for f in files}
            return self._combine_parts(parts)
        if names := self._find_published_files():
            candidates = list(self._read_tables(names))
        else:
            candidates = self._read_all_candidates()
        if not candidates:
            raise self._create_error()
        candidate = select_candidate(candidates, self.directory)
        if candidate.is_sidecars:
            return self._complete_sidecars(candidate)
        return self._combine_parts(candidate.entries_by_name)

    def _get_name(self, file: Path) -> str:
        return file.relative_to(self.directory).as_posix()

    def _find_published_files(self) -> list[str]:
        for parent in ("", "*/"):
            files = [f for name in PUBLISHED_FILES for f in self.directory.glob(parent + name)]
            if files:
                return sorted(map(self._get_name, files))
        return []

    def _list_files(self) -> Iterator[str]:
        """Yields the relative paths of the files that may hold captions."""
        visited = set()
        for parent, directory_names, file_names in self.directory.walk(follow_symlinks=True):
            is_run = "run.json" in file_names and parent != self.directory
            if is_run or (real_path := os.path.realpath(parent)) in visited:
                directory_names.clear()
                continue
            visited.add(real_path)
            directory_names[:] = sorted(d for d in directory_names if not d.startswith((".", "__")))
            prefix = "" if parent == self.directory else f"{self._get_name(parent)}/"
            for file_name in sorted(file_names):
                stem, suffix = splitext(file_name.lower())
                if (
                    suffix in (*formats.SUFFIXES, *sidecars.SUFFIXES)
                    and stem not in IGNORED_STEMS
                    and not file_name.startswith(IGNORED_PREFIXES)
                    and self._is_user_file(parent / file_name)
                ):
                    yield prefix + file_name

    def _is_user_file(self, file: Path) -> bool:
        """Excludes generated captions, which tfcap wrote and nobody has edited."""
        image_table = self.source.image_table
        is_image_table = bool(image_table and file.exists() and file.samefile(image_table))
        return file.is_file() and not is_image_table and not is_unmodified(file)

    def _read_all_candidates(self) -> list[Candidate]:
        names = list(self._list_files())
        sidecar_names = [
            name
            for name in names
            if name.lower().endswith(sidecars.SUFFIXES) and not _has_standard_stem(name)
        ]
        if sidecar_names:
            self.sidecar_layouts = sidecars.pair_sidecars(sidecar_names, self.catalog.names)
        paired_names = {name for pairs in self.sidecar_layouts.values() for name in pairs.values()}
        table_names = [
            name
            for name in names
            if name not in paired_names
            and not AUXILIARY_FILE.fullmatch(name)
            and name.count("/") <= MAX_TABLE_DEPTH
            and name.lower().endswith(formats.SUFFIXES)
        ]
        return [*self._read_tables(table_names), *self._read_sidecar_layouts()]

    def _read_candidate(
        self, name: str, read_entries: Callable[[], list[Entry]], is_sidecars: bool = False
    ) -> Candidate | None:
        """Returns None if the source certainly has no captions."""
        try:
            candidate = Candidate({name: read_entries()}, self.catalog, is_sidecars)
        except NoCaptionsError as error:
            self.layout_errors[name] = error
            return None
        except UserError as error:
            return Candidate({name: []}, self.catalog, is_sidecars, error)
        if candidate.has_class_indices():
            self.layout_errors[name] = NoCaptionsError(
                f"Found only class labels, not captions, in {name}. If those numbers are the "
                "captions, name their table with --data."
            )
            return None
        if candidate.rows:
            return candidate
        skipped = (e for e in candidate.entries_by_name[name] if isinstance(e, Skipped))
        cause = next((f"{where}: {reason}" for where, reason in skipped), "All are empty")
        self.layout_errors[name] = NoCaptionsError(f"Found no captions in {name}. {cause}.")
        return None

    def _read_tables(self, names: list[str]) -> Iterator[Candidate]:
        files = [self.directory / name for name in names]
        name_lists = read_name_lists(files, self.source.encoding)
        for name, file in zip(names, files, strict=True):
            if file not in name_lists and (
                candidate := self._read_candidate(name, partial(self._read_table, name, name_lists))
            ):
                yield candidate

    def _read_table(self, name: str, name_lists: NameLists) -> list[Entry]:
        entries = formats.read_file(self.directory / name, self.source, name_lists)
        if not (parent := dirname(name)):
            return entries
        return qualify_by_directory(entries, parent, self.catalog)

    def _read_sidecar_layouts(self) -> Iterator[Candidate]:
        layouts = {k: v for k, v in self.sidecar_layouts.items() if k.directory_name != "notes"}
        candidates_by_directory = defaultdict(list)
        for layout in sorted(layouts, key=lambda layout: sidecars.SUFFIXES.index(layout.suffix)):
            read = partial(sidecars.read_sidecars, self.directory, layouts[layout], self.source)
            if candidate := self._read_candidate(str(layout), read, is_sidecars=True):
                candidates_by_directory[layout.directory_name].append(candidate)
        for candidates in candidates_by_directory.values():
            yield from combine_sidecar_suffixes(candidates)

    def _complete_sidecars(self, candidate: Candidate) -> list[Entry]:
        """Applies split lists, and lists the images without a sidecar."""
        ((description, entries),) = candidate.entries_by_name.items()
        layouts = [layout for layout in self.sidecar_layouts if str(layout) in description]
        described_images = {image for layout in layouts for image in self.sidecar_layouts[layout]}
        missing = [
            Skipped(image, "it has no caption file")
            for image in self.catalog.names
            if described_images.isdisjoint((image, splitext(image)[0]))
        ]
        return [*missing, *split_lists.assign_splits(entries, self.directory / "*", self.source)]

    def _combine_parts(self, entries_by_name: Mapping[str, list[Entry]]) -> list[Entry]:
        """Concatenates the files of one data set. Their paths may name their splits."""
        splits = {} if self.source.split_column == "" else find_splits_in_paths(entries_by_name)
        combined = []
        for name, entries in entries_by_name.items():
            if len(entries_by_name) == 1:
                entries = list(
                    split_lists.assign_splits(entries, self.directory / name, self.source)
                )
            prefix = f"{dirname(name)}/" if "/" in name else ""
            combined += assign_origin(entries, prefix, splits.get(name))
        return combined

    def _create_error(self) -> NoCaptionsError:
        errors = self.layout_errors
        errors = {name: errors[name] for name in errors if _has_standard_stem(name)} or errors
        if len(errors) == 1:
            return next(iter(errors.values()))
        if errors:
            return NoCaptionsError(
                f"Found no captions in {self.directory}, which holds {', '.join([*errors][:5])}. "
                f"Name the caption file with --data. {[*errors.values()][-1]}"
            )
        return NoCaptionsError(
            f"{self.directory} holds no CSV, Excel, Parquet, JSON or text file of captions. Add a "
            "table with the columns image and caption, or a photo.txt beside each photo.jpg."
        )


def _has_standard_stem(name: str) -> bool:
    return splitext(name.rpartition("/")[2])[0].lower() in STANDARD_STEMS
