"""Captions any number of images, optionally to a file, by a job that can be resumed."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tfcap.errors import UserError
from tfcap.runs.directory import BUNDLED_RUN
from tfcap.runs.exports import hash_model
from tfcap.settings import SEARCH_SETTINGS
from tfcap.storage.protected_files import require_replaceable
from tfcap.workflows.arguments import PathLike, parse_path_argument, partition_options
from tfcap.workflows.boundary import define_workflow
from tfcap.workflows.caption.formats import CaptionRow, require_format
from tfcap.workflows.caption.job import CaptionJob
from tfcap.workflows.captioner import Captioner

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaptionResult:
    rows: list[CaptionRow]  # empty if they went to `out` or `on_row`
    failure_count: int  # images and directories that could not be read; each is logged


@define_workflow
def caption_images(
    *paths: PathLike,
    model: PathLike | None = None,
    out: PathLike | None = None,
    n_best: int = 1,
    encoder_weights: PathLike | None = None,
    on_row: Callable[[CaptionRow], object] | None = None,
    show_progress: bool = True,
    **search_settings: Any,
) -> CaptionResult:
    """Captions image files, and the images in and below directories.

    The rows are merged into the file `out`, or else passed to `on_row` as they are ready, or
    else returned.
    """
    (search_settings,) = partition_options(search_settings, SEARCH_SETTINGS)
    if not (isinstance(n_best, int) and n_best >= 1):
        raise UserError(f"--n_best must be at least 1, not {n_best!r}.")
    model_path = parse_path_argument("model", model, allow_url=True)
    weights_path = parse_path_argument("encoder_weights", encoder_weights)

    load_captioner = partial(Captioner.load, model_path, weights_path, **search_settings)
    job = CaptionJob(list(map(Path, paths)), load_captioner, n_best, show_progress)
    rows: list[CaptionRow] = []
    if output_path := parse_path_argument("out", out):
        require_format(output_path, n_best)
        require_replaceable(output_path)
        search = {
            name: search_settings[name] for name in SEARCH_SETTINGS if name in search_settings
        }
        job.update_file(output_path, [hash_model(model_path or BUNDLED_RUN.path), search])
        log.info("Wrote %s.", output_path)
    else:
        for row in job.iterate_rows():
            (on_row or rows.append)(row)
    return CaptionResult(rows, job.failure_count)
