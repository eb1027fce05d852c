"""Exports a run as the next version of a SavedModel."""

from pathlib import Path
from typing import Any

from tfcap.errors import UserError
from tfcap.runs.directory import RunDirectory
from tfcap.runs.exports import require_same_model, require_version_directory
from tfcap.runs.history import EpochRecord
from tfcap.runtime.configuration import configure_runtime
from tfcap.settings import SEARCH_SETTINGS
from tfcap.training.schedule import get_next_stage
from tfcap.workflows.arguments import (
    PathLike,
    parse_path_argument,
    parse_run_argument,
    partition_options,
)
from tfcap.workflows.boundary import define_workflow


@define_workflow
def export_model(
    model: PathLike,
    *,
    out: PathLike | None = None,
    encoder_weights: PathLike | None = None,
    allow_unfinished: bool = False,
    **search_settings: Any,
) -> Path:
    """Exports the best epoch of the run `model`, and returns the new version's directory.

    `out` is the directory of versions. The default, `exported/NAME`, is refused if it holds
    another model's. A run whose training was interrupted needs `allow_unfinished`.
    """
    run = parse_run_argument("model", model)
    (search_settings,) = partition_options(search_settings, SEARCH_SETTINGS)
    weights_path = parse_path_argument("encoder_weights", encoder_weights)
    run.require_trained()
    run.read_manifest().settings.override(**search_settings)  # validates them
    if not allow_unfinished:
        _require_finished(run)
    if (base := parse_path_argument("out", out, allow_url=True)) is None:
        base = Path("exported", run.path.resolve().name)
        require_same_model(run, base)
    require_version_directory(base)

    configure_runtime()
    from tfcap.export.versions import export_next_version

    return export_next_version(
        run, base, weights_path, allow_other_model=out is not None, **search_settings
    )


def _require_finished(run: RunDirectory) -> None:
    """Accepts a copy that holds only the model's files, since it has no state of training."""
    if not (run.history.exists() or run.checkpoint.exists()):
        return
    history = [EpochRecord(**epoch) for epoch in run.read_history()]
    settings = run.read_manifest().settings.training
    if get_next_stage(settings, history):
        raise UserError(
            f"{run.path} is unfinished: {run.history.name} records {len(history)} of "
            f"{settings.epochs + settings.self_critical_epochs} epochs. Repeat its `tfcap train` "
            "command to finish it, or pass --allow_unfinished to export its best epoch so far."
        )
