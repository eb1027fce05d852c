"""Writes the HTML report on one run, or the comparison of several."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfcap.datasets.source import DataSource
from tfcap.errors import UserError
from tfcap.runs.directory import RunDirectory
from tfcap.runtime.configuration import configure_runtime
from tfcap.storage.protected_files import is_replaceable, require_replaceable
from tfcap.workflows.arguments import (
    PathLike,
    parse_path_argument,
    parse_run_argument,
    require_choice,
)
from tfcap.workflows.boundary import define_workflow
from tfcap.workflows.sources import build_data_source

if TYPE_CHECKING:
    from tfcap.datasets.dataset import Dataset
    from tfcap.models.caption_model import CaptionModel
    from tfcap.models.evaluation import CaptionedSplit

log = logging.getLogger(__name__)

MAX_RUN_COUNT = 10  # the number of curve colors


@define_workflow
def write_report(
    *runs: PathLike,
    out: PathLike | None = None,
    split: str = "test",
    data: Any = None,
    images: PathLike | None = None,
    report_images: bool = True,
) -> Path:
    """Writes the HTML report on one or more runs. `data` and `images` locate moved images."""
    run_directories = open_trained_runs(runs, split)
    first_run = run_directories[0]
    source = relocate_source(first_run, data, images)
    default_path = first_run.get_report_file() if len(runs) == 1 else Path("comparison.html")
    path = parse_path_argument("out", out, allow_url=True) or default_path
    if path.suffix.lower() not in (".html", ".htm"):
        raise UserError("--out names the page itself, as in --out=report.html.")
    require_replaceable(path)

    configure_runtime()
    from tfcap.models.caption_model import CaptionModel
    from tfcap.models.evaluation import caption_split, open_records
    from tfcap.reports.analysis import RunAnalysis
    from tfcap.reports.report_page import write_report_page
    from tfcap.reports.run_inputs import find_image_files, find_shared_images

    shared_images = find_shared_images(run_directories, split)
    image_paths = find_image_files(first_run, source) if report_images else None
    analyses = [
        RunAnalysis(run, model, caption_split(model, open_records(run, split), shared_images))
        for run, model in zip(run_directories, map(CaptionModel.load, run_directories), strict=True)
    ]
    write_report_page(path, analyses, split, image_paths)
    return path


def write_run_report(
    run: RunDirectory,
    model: CaptionModel,
    captioned: CaptionedSplit,
    dataset: Dataset | None,
    *,
    include_images: bool = True,
) -> tuple[dict[str, Any], Path | None]:
    """Scores the captioned test split, logs its diagnostics, and writes RUN/report.html.

    Returns the scores and the page's path, which is None if the existing page had to be kept.
    """
    from tfcap.reports.analysis import RunAnalysis
    from tfcap.reports.report_page import MissingImagesError, write_report_page
    from tfcap.reports.run_inputs import find_image_files

    analysis, path = RunAnalysis(run, model, captioned), run.get_report_file()
    scores = {name: value for name, value in analysis.scores.items() if name != "resampled"}
    for index, (title, description, measurement, is_failed) in enumerate(analysis.diagnostics):
        if is_failed:
            log.warning("Suspect model. %s: %s. %s", title, measurement, description)
        elif index == 0:
            log.info("%s: %s.", title, measurement)

    if not is_replaceable(path):
        log.warning("%s is not as tfcap wrote it, so it stays. See `tfcap report`.", path)
        return scores, None
    image_paths = find_image_files(run, dataset=dataset) if include_images else None
    try:
        write_report_page(path, [analysis], "test", image_paths)
    except MissingImagesError as error:
        log.warning("%s", error)
        return scores, None
    return scores, path


def open_trained_runs(paths: Sequence[PathLike], split: str) -> list[RunDirectory]:
    if not 0 < len(paths) <= MAX_RUN_COUNT:
        raise UserError(f"Name the directories of 1 to {MAX_RUN_COUNT} runs.")
    require_choice("split", split, ("val", "test"))
    runs = [parse_run_argument("run", path) for path in paths]
    if len({str(run.path.resolve()) for run in runs}) < len(runs):
        raise UserError("A run is named twice. Name each once.")
    for run in runs:
        run.require_trained()
        run.require_records(split)
    return runs


def relocate_source(run: RunDirectory, data: Any, images: PathLike | None) -> DataSource | None:
    """Returns the run's data source with these paths, or None if neither is given."""
    if data is None and images is None:
        return None
    source, image_directory = run.read_source(), parse_path_argument("images", images)
    if data is not None:
        source = replace(source, data=build_data_source(data, {}).data)
    if not image_directory and source.images and source.images.is_dir():
        image_directory = source.images
    return replace(source, images=image_directory)
