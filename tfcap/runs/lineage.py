"""Checks a run's parent, and derives the settings that `--init_from` inherits from it."""

import logging
from collections.abc import Mapping
from typing import Any

from tfcap.errors import UserError
from tfcap.runs.directory import RunDirectory
from tfcap.runs.manifest import Manifest, ParentRecord
from tfcap.settings import SETTING_FIELDS, DataSettings, Settings, format_flag_value

log = logging.getLogger(__name__)

# Every other fixed setting determines the shape or the meaning of the weights.
NOT_INHERITED = {
    *("optimizer", "loss_per", "select_by", "average_epochs", "precision", "seed"),
    *("word_vectors", "preserve_text", "min_word_images"),
}
OVERRIDABLE = {"min_word_count", "max_vocabulary", "max_words"}


def validate_parent(run: RunDirectory, parent: RunDirectory) -> None:
    """A run that has started has a copy of the weights, so its parent may have been deleted."""
    if parent.path.resolve() == run.path.resolve():
        raise UserError(f"--init_from and --out both name {run.path}. Choose another --out.")
    if not run.exists():
        parent.require_trained()
    elif not _matches_record(parent, record := run.read_manifest().parent):
        origin = record.path if record else "scratch"
        raise UserError(f"{run.path} was started from {origin}. Choose another --out.")


def inherit_settings(parent: Manifest, given: Mapping[str, Any]) -> Settings:
    """Completes `given` with the parent's settings, and refuses values that conflict with them."""
    if given.get("word_vectors"):
        raise UserError("The model to start from has its own word vectors. Drop --word_vectors.")
    inherited = {
        name: value
        for name, value in parent.settings.to_dict().items()
        if SETTING_FIELDS[name].metadata["fixed"] and name not in NOT_INHERITED
    }
    threshold = max(parent.settings.data.min_word_images, DataSettings().min_word_images)
    settings = Settings.from_dict(inherited | {"min_word_images": threshold} | dict(given))
    overridable = OVERRIDABLE if parent.encoder else OVERRIDABLE | {"encoder"}
    values = settings.to_dict()
    conflicts = [
        f"--{name}={format_flag_value(value)}"
        for name, value in inherited.items()
        if name not in overridable and values[name] != value
    ]
    if conflicts:
        raise UserError(
            f"The model to start from was made with {', '.join(conflicts)}. "
            "Set no other value, by a flag or by --config."
        )
    if parent.settings.data.min_word_images < settings.data.min_word_images:
        log.warning(
            "The model to start from was made with --min_word_images=%d, and all of its words are "
            "inherited. If its captions were private, check its vocabulary.txt for names.",
            parent.settings.data.min_word_images,
        )
    return settings


def _matches_record(parent: RunDirectory, record: ParentRecord | None) -> bool:
    if record is None or not parent.exists():
        return record is not None
    actual = parent.get_parent_record()
    return actual.identity == record.identity or actual.path == record.path
