"""Reads a data set and summarizes it, without TensorFlow."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from tfcap.datasets.dataset import Dataset, read_dataset
from tfcap.datasets.readers.rows import Skipped
from tfcap.errors import UserError
from tfcap.images.dump import write_encoder_input
from tfcap.images.limits import ImageError
from tfcap.process.progress import create_progress_bar
from tfcap.storage.atomic_write import write_atomically
from tfcap.workflows.arguments import (
    READER_OPTIONS,
    PathLike,
    parse_path_argument,
    partition_options,
)
from tfcap.workflows.boundary import define_workflow
from tfcap.workflows.sources import build_data_source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetSummary:
    image_count: int
    caption_count: int
    splits: dict[str, int]  # image counts
    columns: dict[str, dict[str, list[str]]]  # for each table, the column names by role
    cleaned: dict[str, int]  # caption counts by kind of repair
    skipped: list[Skipped]
    warnings: list[str]
    table: pd.DataFrame = field(repr=False, compare=False)  # image, caption, split

    def to_dict(self) -> dict[str, Any]:
        """Returns the output of `tfcap inspect --json`."""
        return {
            "images": self.image_count,
            "captions": self.caption_count,
            "splits": self.splits,
            "columns": self.columns,
            "cleaned": self.cleaned,
            "skipped": [entry._asdict() for entry in self.skipped],
            "warnings": self.warnings,
        }


@define_workflow
def inspect_dataset(
    data: Any, *, dump_images: PathLike | None = None, **reader_options: Any
) -> DatasetSummary:
    """Reads `data`, a path or a pandas DataFrame or a list of them, as training would.

    `dump_images` is a directory for a PNG of each image as the encoder gets it before resizing.
    """
    (options,) = partition_options(reader_options, READER_OPTIONS)
    source = build_data_source(data, options)
    dump_directory = parse_path_argument("dump_images", dump_images)
    if dump_directory and source.features:
        raise UserError("--dump_images needs images, which --features replaces. Omit one of them.")
    dataset = read_dataset(source)
    dataset.log_warnings()
    try:
        dataset.require_trainable()
    except UserError as error:
        log.warning("This data can be evaluated, but not trained on. %s", error)
    if dump_directory:
        _dump_images(dataset, dump_directory)
    return DatasetSummary(
        image_count=dataset.table["image"].nunique(),
        caption_count=len(dataset.table),
        splits=dataset.count_images_by_split(),
        columns={columns.where: columns.describe_roles() for columns in dataset.columns},
        cleaned=dataset.count_cleaned_captions(),
        skipped=dataset.skipped,
        warnings=dataset.warnings,
        table=dataset.table[["image", "caption", "split"]],
    )


def _dump_images(dataset: Dataset, directory: Path) -> None:
    output_paths, written_count = _plan_dump(dataset, directory), 0
    with create_progress_bar("Writing", len(output_paths), "images") as bar:
        for output_path, image_path in output_paths.items():
            try:
                with write_atomically(output_path) as staged_path:
                    write_encoder_input(image_path, staged_path)
                written_count += 1
            except ImageError as error:
                log.warning("Cannot dump %s: %s.", image_path, error)
            bar.update()
    log.info("Wrote %d images to %s.", written_count, directory)


def _plan_dump(dataset: Dataset, directory: Path) -> dict[Path, Path]:
    """Returns the image of each output path. None is outside `directory` or replaces an input."""
    images = dataset.table.drop_duplicates("image")
    # Two sources may each have a `1.jpg`.
    names = images["local_name"] if images["local_name"].is_unique else images["image"]
    input_paths = {os.path.realpath(path) for path in images["path"]}
    output_paths: dict[Path, Path] = {}
    for name, image_path in zip(names, images["path"], strict=True):
        parts = PurePosixPath(f"{name}.png".lstrip("/")).parts
        output_path = directory.joinpath(*("__" if part == ".." else part for part in parts))
        if not output_path.resolve().is_relative_to(directory.resolve()):
            problem = "is a link that leaves the directory"
        elif os.path.realpath(output_path) in input_paths:
            problem = "is an image of the data set"
        elif output_path.parent.resolve() == image_path.parent.resolve():
            problem = "would be read as an image of the data set"
        elif output_paths.setdefault(output_path, image_path) != image_path:
            problem = "is the output of two images"
        else:
            continue
        raise UserError(f"{output_path} {problem}. Choose another directory for --dump_images.")
    return output_paths
