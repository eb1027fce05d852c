"""Writes numbered SavedModel versions, which TensorFlow Serving polls for."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from tfcap.export.model_list import update_model_list
from tfcap.export.serving import ServingGraph
from tfcap.export.warm_up import write_warm_up_requests
from tfcap.models.caption_model import CaptionModel
from tfcap.runs.directory import RunDirectory
from tfcap.runs.exports import (
    ExportOrigin,
    list_export_versions,
    require_same_model,
    require_version_directory,
)
from tfcap.storage.atomic_write import persist_staged, reserve_staging_path, sync_to_disk
from tfcap.storage.disk_space import translate_disk_full_error


def export_next_version(
    run: RunDirectory,
    base: Path,
    encoder_weights: Path | None = None,
    *,
    model: CaptionModel | None = None,
    allow_other_model: bool = True,
    **search_settings: Any,
) -> Path:
    """Returns the new version's directory, which appears atomically and replaces no other.

    `model` is the run's, if the caller has loaded it already. It is used if its search matches.
    """
    require_version_directory(base)
    settings = run.read_manifest().settings.override(**search_settings)
    if settings.search.caption_precision == "auto":  # The server's processor is unknown.
        search_settings["caption_precision"] = "float32"
    if model is None or model.settings != settings.override(**search_settings):
        model = CaptionModel.load(run, **search_settings)
    graph = ServingGraph.from_model(model, encoder_weights)
    model.tables.invalidate_cache()  # The first request recomputes them, so they are not stored.
    root = tf.train.Checkpoint(weights=graph.variables)
    if encoder := model.manifest.encoder:  # `Captioner` converts files as the run did.
        root.preprocessing_version = tf.Variable(encoder.preprocessing_version, trainable=False)
    with translate_disk_full_error(f"an export in {base}"), reserve_staging_path(base) as staged:
        tf.saved_model.save(root, str(staged), graph.signatures)
        mean_features = model.decoder.members[0].feature_mean.value
        write_warm_up_requests(staged, graph.signatures, mean_features)
        ExportOrigin.from_run(run, base).write(staged)
        with persist_staged(staged, base) as persisted:
            version = _publish_version(persisted, base, None if allow_other_model else run)
    sync_to_disk(base)
    update_model_list(base)
    return version


def _publish_version(staged: Path, base: Path, required_model: RunDirectory | None) -> Path:
    """Renames `staged` to the next version number, and retries if a concurrent export took it."""
    while True:
        numbers = [int(version.name) for version in list_export_versions(base)]
        if required_model:
            require_same_model(required_model, base)
        version = base / str(max(numbers, default=0) + 1)
        try:
            return staged.rename(version)
        except OSError:
            if not version.exists():
                raise
