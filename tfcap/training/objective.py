"""What the training loop needs from a model. The decoder and the scorer implement it."""

from collections.abc import Iterator
from typing import Any, Protocol

import tensorflow as tf

from tfcap.runs.history import ScoredEpoch
from tfcap.runtime.cluster import Cluster
from tfcap.storage.snapshots import Arrays
from tfcap.training.checkpoints import Progress
from tfcap.training.schedule import Stage


class Trainable(Protocol):
    """The batches and the optimizer step: enough to train an epoch."""

    cluster: Cluster
    caption_count: int
    batch_size: int

    def iterate_step_inputs(self, stage: Stage, batch_size: int) -> Iterator[tuple[int, Any]]:
        """Yields each step's caption count and input. The arguments determine the sequence."""

    def run_step(self, stage: Stage, step_input: Any, epoch_fraction: float) -> tf.Tensor:
        """Updates the weights, and returns the result for `EpochState.record_step`."""


class Objective[Record: ScoredEpoch](Trainable, Protocol):
    """Adds the schedule, validation and storage. `Record` describes a finished epoch."""

    divergence_advice: str

    def get_next_stage(self, history: list[Record]) -> Stage | None: ...

    def format_label(self, stage: Stage) -> str: ...

    def evaluate_epoch(self, stage: Stage, progress: Progress[Record]) -> Record: ...

    def get_model_arrays(self) -> Arrays:
        """Returns the model that `evaluate_epoch` has just validated."""

    def restore_progress(self) -> Progress[Record]:
        """Loads the checkpoint into the variables, if there is one."""

    def save_progress(self, progress: Progress[Record]) -> None: ...
