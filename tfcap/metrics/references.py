"""Finds the reference captions of a result by its file name or its image id."""

import logging
import os
from collections import defaultdict
from pathlib import PurePosixPath

from tfcap.datasets.image_lookup import get_image_directory
from tfcap.datasets.image_names import NameIndex, is_image_name, is_one_image
from tfcap.datasets.readers import read_captions
from tfcap.datasets.readers.cells import convert_cell_to_text
from tfcap.datasets.source import DataSource

log = logging.getLogger(__name__)

ONE_SPLIT_HINT = "Pass only the caption file of the scored split as --references."


class ReferenceIndex:
    def __init__(self, source: DataSource) -> None:
        table, skipped, _ = read_captions(source)
        if skipped:
            log.warning("Skipped %d references, such as %s: %s.", len(skipped), *skipped[0])
        self.captions: dict[str, list[str]] = defaultdict(list)
        self._images_by_id: dict[str, set[str]] = defaultdict(set)  # Ids may restart in each split.
        self._splits: dict[str, set[str]] = defaultdict(set)
        columns = (table[name] for name in ("image", "caption", "image_id", "split"))
        for image, caption, image_id, split in zip(*columns, strict=True):
            self.captions[image].append(caption)
            if id_text := convert_cell_to_text(image_id):
                self._images_by_id[id_text].add(image)
            if isinstance(split, str):
                self._splits[image].add(split)
        self._names = NameIndex(self.captions)
        self._directory = get_image_directory(source)
        self._description = source.describe_data()

    def find_image(self, name: str, image_id: str) -> list[str]:
        """Returns the keys of `captions` that spell one image. Either argument may be empty.

        Raises a `LookupError` whose message continues "..., which".
        """
        images = self._find_spellings(name) if name else []
        if (not images or not is_one_image(images)) and image_id in self._images_by_id:
            images = self._find_by_id(image_id, name)
        images = images or self._find_spellings(image_id)
        if not images or not is_one_image(images):
            raise LookupError(f"names {len(images)} images in {self._description}, not one.")
        if len(splits := set().union(*(self._splits[image] for image in images))) > 1:
            raise LookupError(f"is in {' and '.join(sorted(splits))}. {ONE_SPLIT_HINT}")
        return images

    def _find_spellings(self, name: str) -> list[str]:
        spellings = self._names.find_aliases(name)
        # `1.jpg` may be short for `dogs/1.jpg`, but not if both are files.
        paths = filter(os.path.isfile, (self._directory / spelling for spelling in spellings))
        return (
            spellings
            if len(set(map(os.path.realpath, paths))) < 2
            else self._names.find_matches(name)
        )

    def _find_by_id(self, image_id: str, name: str) -> list[str]:
        candidates = sorted(self._images_by_id[image_id])
        match [image for image in candidates if _may_name_same_file(image, name)]:
            case [image]:
                return [image]
            case []:
                raise LookupError(f"has the id of another image, {candidates[0]}. {ONE_SPLIT_HINT}")
            case images:
                raise LookupError(
                    f"could be {images[0]} or {images[1]}: both have the id {image_id}. "
                    f"{ONE_SPLIT_HINT}"
                )


def _may_name_same_file(first: str, second: str) -> bool:
    """COCO 2014 prefixes the names of COCO 2017: `COCO_val2014_000000000042.jpg`."""
    if not (is_image_name(first) and is_image_name(second)):
        return True
    shorter, longer = sorted(
        (PurePosixPath(name).stem.casefold() for name in (first, second)), key=len
    )
    return longer == shorter or longer.endswith(f"_{shorter}")
