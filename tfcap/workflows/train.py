"""`tfcap train`: prepares a run if necessary, and trains it to the end."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tfcap.errors import UserError
from tfcap.runs.exports import require_version_directory
from tfcap.workflows.arguments import PathLike, parse_path_argument
from tfcap.workflows.boundary import define_workflow
from tfcap.workflows.prepare import PreparedRun, open_prepared_run
from tfcap.workflows.results import RunResult


@define_workflow
def train_model(
    data: Any = None, *, out: PathLike, export_to: PathLike | None = None, **options: Any
) -> RunResult:
    """Trains a captioner in the run directory `out`. The same call again resumes.

    Args:
        data: A path, a list of paths or a pandas DataFrame. An existing run needs none.
        export_to: A directory of versions to export the best epoch to.
        options: Any other flag of `tfcap train`, such as `config`, `images` or `epochs`.
    """
    base = parse_path_argument("export_to", export_to, allow_url=True)
    if base:
        require_version_directory(base)
    with open_trained_run(data, out, **options) as (run, _, cluster):
        if not (base and cluster.is_chief):
            return RunResult(run.path)
        from tfcap.export.versions import export_next_version

        return RunResult(run.path, export=export_next_version(run, base))


@contextmanager
def open_trained_run(
    data: Any, out: PathLike, profile_steps: str | Sequence[int] | None = None, **options: Any
) -> Iterator[PreparedRun]:
    """Yields the run, trained and locked."""
    profiled = range(0) if profile_steps is None else _parse_step_range(profile_steps)
    with open_prepared_run(data, out, **options) as prepared:
        from tfcap.runtime.devices import warn_if_gpu_is_unusable
        from tfcap.training.loop import train_run

        warn_if_gpu_is_unusable()
        image_paths = prepared.dataset.get_image_paths() if prepared.dataset else {}
        train_run(prepared.run, image_paths, prepared.cluster, profiled)
        yield prepared


def _parse_step_range(steps: str | Sequence[int]) -> range:
    text = ",".join(map(str, steps)) if isinstance(steps, list | tuple) else str(steps)
    bounds = re.fullmatch(r"\s*(\d+)\s*,\s*(\d+)\s*", text)
    if not bounds or not 0 < int(bounds[1]) <= int(bounds[2]):
        raise UserError("--profile_steps takes a first and a last step, from 1, as in 10,20.")
    return range(int(bounds[1]), int(bounds[2]) + 1)
