"""Decides whether a command may continue the run in its --out directory."""

import shlex
from itertools import count

from tfcap.datasets.dataset import Dataset
from tfcap.errors import UserError
from tfcap.runs.directory import RunDirectory
from tfcap.settings import SETTING_FIELDS, Settings, format_flag_value

NOTHING_CHANGED = "Nothing was changed. Choose another --out."


def describe_changes(old: Settings, new: Settings) -> dict[str, str]:
    """Maps the name of each setting that differs to text with both values."""
    old_values = old.to_dict()
    return {
        name: f"--{name}={format_flag_value(old_values[name])} (now {format_flag_value(value)})"
        for name, value in new.to_dict().items()
        if value != old_values[name]
    }


def require_same_model(run: RunDirectory, settings: Settings) -> None:
    changes = describe_changes(run.read_manifest().settings, settings)
    if fixed := [text for name, text in changes.items() if SETTING_FIELDS[name].metadata["fixed"]]:
        raise UserError(
            f"{run.path} holds another model, made with {', '.join(fixed)}. {NOTHING_CHANGED}"
        )


def has_data(run: RunDirectory, dataset: Dataset) -> bool:
    manifest = run.read_manifest()
    fingerprint = dataset.exclude_images(manifest.undecodable).compute_fingerprint()
    return fingerprint == manifest.data_fingerprint


def build_other_data_error(run: RunDirectory) -> UserError:
    message = (
        f"{run.path} was made from other data ({run.read_source().describe_data()} at the time). "
        f"{NOTHING_CHANGED} "
        "To train on with its stored records, run `tfcap train` without --data."
    )
    if run.weights.exists():
        base = run.path if run.path.name not in ("", "..") else run.path.resolve()
        siblings = (base.with_name(f"{base.name}-{number}") for number in count(2))
        unused = next(path for path in siblings if not path.exists())
        flags = shlex.join([f"--init_from={run.path}", f"--out={unused}"])
        message += f" To start from what this run has learnt, use {flags}"
    return UserError(message)
