"""Named arrays as one safetensors file, with JSON metadata (`notes`) and a checksum."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import safetensors.numpy

from tfcap.errors import UserError
from tfcap.storage.atomic_write import write_file_atomically
from tfcap.storage.remote import open_local_copy

if TYPE_CHECKING:
    import keras

Arrays = dict[str, np.ndarray]


class CorruptSnapshotError(UserError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is damaged. Copy it again, or repeat the run's `tfcap train` to restore it."
        )


class Snapshot(NamedTuple):
    arrays: Arrays
    notes: Any


def get_variable_values(variables: Mapping[str, keras.Variable]) -> Arrays:
    return {name: np.asarray(variable.numpy()) for name, variable in variables.items()}


def write_snapshot(
    path: Path, arrays: Arrays, notes: Any = None, backup_path: Path | None = None
) -> None:
    serialized_notes = json.dumps(notes)
    metadata = {"notes": serialized_notes, "crc32": _compute_checksum(arrays, serialized_notes)}
    write_file_atomically(path, safetensors.numpy.save(arrays, metadata), backup_path)


def read_snapshot(path: Path) -> Snapshot:
    try:
        with (
            open_local_copy(path) as local_path,
            safetensors.safe_open(local_path, "numpy") as file,
        ):
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata()
        if metadata["crc32"] == _compute_checksum(arrays, metadata["notes"]):
            return Snapshot(arrays, json.loads(metadata["notes"]))
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise CorruptSnapshotError(path) from error
    raise CorruptSnapshotError(path)


def assign_variables(variables: Mapping[str, keras.Variable], arrays: Arrays, origin: Path) -> None:
    for name, variable in variables.items():
        if name not in arrays or arrays[name].shape != tuple(variable.shape):
            raise UserError(f"{origin} belongs to another run. Copy the right one back.")
        variable.assign(arrays[name])


def _compute_checksum(arrays: Arrays, notes: str) -> str:
    checksum = zlib.crc32(notes.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), zlib.crc32(name.encode(), checksum))
    return str(checksum)
