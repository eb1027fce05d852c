"""Keeps TensorFlow Serving's models.config equal to the models that have been exported.

The server does not listen until every listed model has loaded, so none may be listed in advance.
"""

import logging
from pathlib import Path

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from tfcap.runs.exports import list_export_versions
from tfcap.storage.atomic_write import write_file_atomically
from tfcap.storage.remote import RemotePath

log = logging.getLogger(__name__)

MOUNT_POINT = "/models"  # as in exported/compose.yaml
HEADER = "# Each export rewrites this list of the models in this directory, unless you edit it.\n"


def update_model_list(base: Path) -> None:
    """Rewrites the models.config beside `base`, if there is one and it has not been edited."""
    if isinstance(base, RemotePath):
        return
    base = base.absolute()
    if not (file := base.parent / "models.config").is_file():
        return
    while (listed := _read_generated_names(file)) is not None:
        if (exported := _list_exported_models(base.parent)) == listed:
            return
        # The loop reads it again, because a concurrent export may write an older list.
        write_file_atomically(file, format_model_list(exported))
    if not list_export_versions(base)[:-1]:
        log.info("%s was edited, so it is unchanged. Check that it lists %s.", file, base.name)


def format_model_list(names: list[str]) -> str:
    models = [
        {"name": name, "base_path": f"{MOUNT_POINT}/{name}", "model_platform": "tensorflow"}
        for name in names
    ]
    config = ModelServerConfig(model_config_list={"config": models})
    return HEADER + text_format.MessageToString(config, as_utf8=True)


def _read_generated_names(file: Path) -> list[str] | None:
    """Returns the listed names, or None if `format_model_list` did not write the file."""
    try:
        text = file.read_text("utf-8")
        config = text_format.Parse(text, ModelServerConfig())
    except text_format.ParseError, UnicodeDecodeError:
        return None
    names = [model.name for model in config.model_config_list.config]
    return names if text == format_model_list(names) else None


def _list_exported_models(directory: Path) -> list[str]:
    """Omits symbolic links, which need not resolve inside the server's container."""
    return [
        base.name
        for base in sorted(directory.iterdir())
        if base.name.isprintable() and not base.is_symlink()
        if any((version / "saved_model.pb").is_file() for version in list_export_versions(base))
    ]
