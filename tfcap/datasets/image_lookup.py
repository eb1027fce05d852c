"""Finds the image file, or the precomputed features, that each reference denotes."""

import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfcap.datasets.archives import extract_archive, extract_shards, is_archive
from tfcap.datasets.embedded_images import EMBEDDED_NAME, get_embedded_image_path
from tfcap.datasets.feature_file import hash_vector, read_feature_file
from tfcap.datasets.image_names import NameIndex, filter_matching_aliases
from tfcap.datasets.source import DataInput, DataSource
from tfcap.errors import UserError
from tfcap.images.files import ImageError, check_header, walk_images
from tfcap.process.progress import create_progress_bar
from tfcap.storage.hashing import hash_file

ANNOTATION_DIRECTORIES = ("annotations", "flickr8k_text")
MAX_PREVIEW_IMAGES = 2  # beside archives that hold a data set's images


class LocatedImage(NamedTuple):
    name: str  # relative to the image directory
    digest: str
    path: Path | None = None


class LookupResult(NamedTuple):
    images: dict[str, LocatedImage]  # by reference
    errors: dict[str, str]  # by reference


class ImageCatalog(ABC):
    """The images that references may denote. They are listed only when that is necessary."""

    location: Path  # for messages

    @cached_property
    def names(self) -> list[str]:
        return sorted(self._list_names())

    @cached_property
    def _index(self) -> NameIndex:
        return NameIndex(self.names)

    @abstractmethod
    def _list_names(self) -> list[str]: ...

    @abstractmethod
    def find_exact_name(self, reference: str) -> str | None: ...

    @abstractmethod
    def _load_image(self, name: str) -> LocatedImage: ...

    def find_names(self, reference: str) -> list[str]:
        """Returns the best matches, without opening a file."""
        name = self.find_exact_name(reference)
        return [name] if name else self._index.find_files(reference)

    def locate_images(self, references: Sequence[str]) -> LookupResult:
        images, errors = {}, {}
        with create_progress_bar("Reading", len(references), "images") as progress_bar:
            for reference in references:
                try:
                    images[reference] = self._locate_image(reference)
                except ImageError as error:
                    errors[reference] = str(error)
                progress_bar.update()

        aliases_by_name = defaultdict(list)
        for reference, image in images.items():
            aliases_by_name[image.name].append(reference)
        for name, aliases in aliases_by_name.items():
            for alias in set(aliases).difference(filter_matching_aliases(name, aliases)):
                del images[alias]
                errors[alias] = f"{name} could be {aliases[0]} or {aliases[1]}"
        return LookupResult(images, errors)

    def _locate_image(self, reference: str) -> LocatedImage:
        names = self.find_names(reference)
        if len(names) != 1:
            raise ImageError(f"could be {names[0]} or {names[1]}" if names else "not found")
        return self._load_image(names[0])


class FileCatalog(ImageCatalog):
    """The images of one input. With --images or an archive, no reference can leave `directory`."""

    def __init__(self, data: DataInput, images: Path | None = None) -> None:
        if images and not (images.is_dir() or is_archive(images)):
            raise UserError(f"--images={images} is not a directory or an archive.")
        self.location = images or _get_default_location(data)
        self._may_have_shards = is_archive(self.location) or (not images and self.location is data)
        self._is_confined = bool(images) or is_archive(self.location)

    @cached_property
    def directory(self) -> Path:
        container = self.location if is_archive(self.location) else None
        directory = extract_archive(container) if container else self.location
        if not self._may_have_shards or (count := _count_images(directory)) > MAX_PREVIEW_IMAGES:
            return directory
        if (shards := extract_shards(directory, container)) and _count_images(shards) > count:
            self._is_confined = True
            return shards
        return directory

    def _list_names(self) -> list[str]:
        depth = len(self.directory.parts)
        return ["/".join(path.parts[depth:]) for path in walk_images(self.directory)]

    def find_exact_name(self, reference: str) -> str | None:
        if EMBEDDED_NAME.fullmatch(reference):
            return reference
        # Strings are several times faster than Path, which also raises on a long name.
        path = f"{self.directory}/{reference}" if reference[:1] != "/" else reference
        if not os.path.isfile(path):  # noqa: PTH113
            return None
        name = os.path.normpath(reference)
        if name.startswith(("/", "../")):
            name = os.path.relpath(path, self.directory)
        return None if self._is_confined and name.startswith("../") else name

    def _load_image(self, name: str) -> LocatedImage:
        path = get_embedded_image_path(name) or self.directory / name
        check_header(path)
        return LocatedImage(name, hash_file(path), path)


class FeatureCatalog(ImageCatalog):
    def __init__(self, feature_file: Path, data: Path | None) -> None:
        self.location, self._data = feature_file, data

    @cached_property
    def vectors(self) -> dict[str, np.ndarray]:
        return read_feature_file(self.location, self._data)

    def _list_names(self) -> list[str]:
        return list(self.vectors)

    def find_exact_name(self, reference: str) -> str | None:
        return reference if reference in self.vectors else None

    def _load_image(self, name: str) -> LocatedImage:
        return LocatedImage(name, hash_vector(self.vectors[name]))


def create_catalogs(source: DataSource) -> list[ImageCatalog]:
    """Returns the catalog of each of `source.inputs`."""
    if source.features:
        catalog = FeatureCatalog(source.features, next(iter(source.data_paths), None))
        return [catalog] * len(source.inputs)
    return [FileCatalog(data, source.images) for data in source.inputs]


def get_image_directory(source: DataSource) -> Path:
    """Returns the image directory of the first input."""
    return FileCatalog(next(iter(source.inputs), Path.cwd()), source.images).directory


def locate_files(references: Sequence[str], directory: Path) -> LookupResult:
    return FileCatalog(directory, directory).locate_images(references)


def _get_default_location(data: DataInput) -> Path:
    if not isinstance(data, Path):
        return Path.cwd()
    if data.is_dir() or is_archive(data):
        return data
    directory = data.absolute().parent
    return directory.parent if directory.name.lower() in ANNOTATION_DIRECTORIES else directory


def _count_images(directory: Path) -> int:
    """Stops counting above `MAX_PREVIEW_IMAGES`."""
    return len(list(islice(walk_images(directory), MAX_PREVIEW_IMAGES + 1)))
