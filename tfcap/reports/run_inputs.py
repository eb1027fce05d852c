"""Finds what a page needs of its runs: their names, their shared images, and the image files."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from tfcap.datasets.dataset import Dataset
from tfcap.datasets.examples import read_examples
from tfcap.datasets.source import DataSource
from tfcap.errors import UserError
from tfcap.models.evaluation import open_records
from tfcap.runs.directory import RunDirectory
from tfcap.runs.inheritance import read_known_splits

log = logging.getLogger(__name__)


def get_run_names(runs: Sequence[RunDirectory]) -> list[str]:
    """Returns the shortest unique path suffixes, as a page that is shared must not leak paths."""
    paths = [run.path.resolve().parts for run in runs]
    depth = next(n for n in count(1) if len({parts[-n:] for parts in paths}) == len(set(paths)))
    return ["/".join(parts[-depth:]).encode(errors="replace").decode() for parts in paths]


def find_shared_images(runs: Sequence[RunDirectory], split: str) -> set[str]:
    """Returns the images that have the same name and human captions in every run."""
    examples_by_run = [
        {
            (example.image, *example.captions)
            for example in open_records(run, split).iterate_references()
        }
        for run in runs
    ]
    if not (shared := set.intersection(*examples_by_run)):
        raise UserError(f"These runs share no {split} image. Name runs of the same data.")
    if len(shared) < max(map(len, examples_by_run)):
        log.warning(
            "The runs share only %d %s images, and the others are left out.", len(shared), split
        )
    return {image for image, *_ in shared}


def find_image_files(
    run: RunDirectory, source: DataSource | None = None, dataset: Dataset | None = None
) -> dict[str, Path]:
    """Returns by name the image files that are unchanged since the run was prepared.

    `source` overrides the run's data location. `dataset` is its data, if that is already read.
    """
    recorded_source = run.read_source()
    if dataset and dataset.features is None:
        table = dataset.table
    else:
        try:
            table = read_examples(replace(source or recorded_source, features=None)).table
        except UserError as error:
            if source:
                raise
            log.warning("There are no images to show. %s", error)
            return {}
    if not recorded_source.features:  # Otherwise the run's digests are of features, not of files.
        table = table[table["digest"].isin(read_known_splits(run))]
    return dict(zip(table["image"], table["path"], strict=True))
