"""Resolves the settings of a new or resumed run, and records those that change."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfcap.runs.continuation import describe_changes
from tfcap.runs.directory import RunDirectory
from tfcap.runs.history import EpochRecord
from tfcap.runs.lineage import inherit_settings
from tfcap.settings import SETTING_FIELDS, Settings, TrainingSettings
from tfcap.settings.recipes import get_recipe_name, read_recipe
from tfcap.training.schedule import get_next_stage
from tfcap.workflows.arguments import PathLike

log = logging.getLogger(__name__)


def resolve_settings(
    run: RunDirectory,
    parent: RunDirectory | None,
    config: PathLike | None,
    given: Mapping[str, Any],
) -> Settings:
    """`given` overrides the recipe, which overrides the run's stored settings or the defaults."""
    recipe = {} if config is None else read_recipe(str(config))
    if not run.exists():
        values = recipe | dict(given)
        return (
            inherit_settings(parent.read_manifest(), values)
            if parent
            else Settings.from_dict(values)
        )
    manifest = run.read_manifest()
    if config is not None and manifest.recipe:
        if get_recipe_name(str(config)) == manifest.recipe:  # Its values may be newer than the run.
            recipe = {}
        else:
            previous = read_recipe(manifest.recipe)
            recipe = {name: SETTING_FIELDS[name].default for name in previous} | recipe
    return manifest.settings.override(**recipe | dict(given))


def update_settings(run: RunDirectory, requested: Settings) -> None:
    """Stores only the changes that take effect, so that run.json says what happened."""
    manifest = run.read_manifest()
    if requested == manifest.settings:
        return
    history = [EpochRecord(**epoch) for epoch in run.read_history()]
    training = _limit_changes(manifest.settings.training, requested.training, history)
    settings = requested._replace(training=training)
    if ignored := describe_changes(settings, requested):
        message = "%s has already trained %d epochs, so it keeps %s."
        log.warning(message, run.path, len(history), ", ".join(ignored.values()))
    if changes := list(describe_changes(manifest.settings, settings).values()):
        log.info("Changed for the rest of the run: %s.", ", ".join(changes))
        entries = [f"After epoch {len(history)}: {change}" for change in changes if history]
        run.write_manifest(replace(manifest, settings=settings, changes=manifest.changes + entries))


def _limit_changes(
    stored: TrainingSettings, requested: TrainingSettings, history: list[EpochRecord]
) -> TrainingSettings:
    self_critical_count = sum(epoch.is_self_critical for epoch in history)
    epoch_counts: dict[str, Any] = {
        "epochs": max(requested.epochs, len(history) - self_critical_count),
        "self_critical_epochs": max(requested.self_critical_epochs, self_critical_count),
    }
    if get_next_stage(requested, history):
        return replace(requested, **epoch_counts)
    if get_next_stage(stored, history):  # The request ends an interrupted run where it is.
        return replace(stored, **epoch_counts, patience=requested.patience)
    return stored
