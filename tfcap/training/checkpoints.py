"""The checkpoint format: the variables, the best model so far, and the position in the schedule."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from tfcap.storage import snapshots
from tfcap.training.epoch_state import DivergedError, EpochState

log = logging.getLogger(__name__)

# Increase it when a seed gives other batches, as a step count then names another position.
SAMPLER_VERSION = 2
BEST_PREFIX = "best/"

type Variables = Mapping[str, keras.Variable]


@dataclass
class Progress[Record: Any]:
    """The state of training, apart from the variables. `Record` is a named tuple."""

    epoch_state: EpochState
    history: list[Record] = field(default_factory=list)
    best_arrays: snapshots.Arrays = field(default_factory=dict)

    @property
    def position(self) -> tuple[int, int]:
        """The number of finished epochs, and of steps in the current one."""
        return len(self.history), self.epoch_state.steps

    def to_notes(self) -> dict[str, Any]:
        return {
            "history": [record._asdict() for record in self.history],
            "position": asdict(self.epoch_state),
            "sampler_version": SAMPLER_VERSION,
        }

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any], record_type: Any, batch_size: int) -> Self:
        """`batch_size` applies unless an epoch is in progress."""
        history = [record_type(**values) for values in notes["history"]]
        if not notes["position"]["steps"]:
            return cls(EpochState(batch_size), history)
        if notes.get("sampler_version", 1) != SAMPLER_VERSION:
            log.warning(
                "Restarting epoch %d from its first step, with the saved weights: "
                "the version of tfcap that began it shuffled the data differently.",
                len(history) + 1,
            )
            return cls(EpochState(batch_size), history)
        return cls(EpochState(**notes["position"]), history)


def build_checkpoint(variables: Variables, progress: Progress) -> snapshots.Snapshot:
    """Raises `DivergedError` if a value is not finite, so that no good checkpoint is replaced."""
    progress.epoch_state.accumulate_results()
    arrays = snapshots.get_variable_values(variables)
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise DivergedError("the weights are no longer finite")
    arrays |= {BEST_PREFIX + name: array for name, array in progress.best_arrays.items()}
    return snapshots.Snapshot(arrays, progress.to_notes())


def restore_checkpoint(
    checkpoint: snapshots.Snapshot,
    path: Path,
    variables: Variables,
    record_type: Any,
    batch_size: int,
) -> Progress:
    """Assigns `variables` from the `checkpoint` that was read from `path`."""
    snapshots.assign_variables(variables, checkpoint.arrays, path)
    progress: Progress = Progress.from_notes(checkpoint.notes, record_type, batch_size)
    progress.best_arrays = {
        name.removeprefix(BEST_PREFIX): array
        for name, array in checkpoint.arrays.items()
        if name.startswith(BEST_PREFIX)
    }
    return progress
