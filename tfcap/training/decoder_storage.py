"""A decoder's checkpoints, and the files derived from them: best weights, history and logs."""

import logging
from contextlib import suppress
from pathlib import Path

from tfcap.errors import UserError
from tfcap.runs.directory import RunDirectory
from tfcap.runs.history import EpochRecord, find_best_epoch
from tfcap.storage import snapshots
from tfcap.training.checkpoints import Progress, Variables, build_checkpoint, restore_checkpoint
from tfcap.training.epoch_state import EpochState
from tfcap.training.tensorboard import TensorBoardWriter

log = logging.getLogger(__name__)


class DecoderStorage:
    """Keeps the newest checkpoint, and the last earlier one that was saved at an epoch's end."""

    def __init__(self, run: RunDirectory, variables: Variables, writer: TensorBoardWriter) -> None:
        self._run, self._variables, self._writer = run, variables, writer
        self._is_at_epoch_end = False  # of the checkpoint on disk

    def restore_progress(self, batch_size: int) -> Progress[EpochRecord]:
        """Restores the newest intact checkpoint, and any derived file that is out of date."""
        progress = self._read_progress(self._run.checkpoint, batch_size)
        progress = progress or self._recover_progress(batch_size)
        self._write_derived_files(progress)
        return progress

    def save_progress(self, progress: Progress[EpochRecord]) -> None:
        checkpoint = build_checkpoint(self._variables, progress)
        previous_path = self._run.previous_checkpoint if self._is_at_epoch_end else None
        snapshots.write_snapshot(self._run.checkpoint, *checkpoint, backup_path=previous_path)
        self._is_at_epoch_end = not progress.epoch_state.steps
        self._write_derived_files(progress)

    def _read_progress(self, path: Path, batch_size: int) -> Progress[EpochRecord] | None:
        try:
            checkpoint = snapshots.read_snapshot(path)
        except snapshots.CorruptSnapshotError, FileNotFoundError:
            return None
        self._is_at_epoch_end = not checkpoint.notes["position"]["steps"]
        return restore_checkpoint(checkpoint, path, self._variables, EpochRecord, batch_size)

    def _recover_progress(self, batch_size: int) -> Progress[EpochRecord]:
        """Handles a damaged or missing checkpoint. A new run has none."""
        run = self._run
        problem = f"{run.checkpoint} is {'damaged' if run.checkpoint.exists() else 'missing'}"
        if progress := self._read_progress(run.previous_checkpoint, batch_size):
            log.warning("%s. Going on from the end of epoch %d.", problem, len(progress.history))
            run.previous_checkpoint.replace(run.checkpoint)
            return progress
        is_first_checkpoint = run.checkpoint.exists() and not run.previous_checkpoint.exists()
        best_record = self._read_best_record()
        if best_record and best_record.epoch > (1 if is_first_checkpoint else 0):
            raise UserError(
                f"{problem}, and training from the start would replace {run.weights.name}. "
                f"To continue from those weights, use --init_from={run.path} and another --out."
            )
        if run.previous_checkpoint.exists():
            raise UserError(f"{problem}, as is the previous one. Delete both to train again.")
        if is_first_checkpoint:
            log.warning("%s. Training from the start.", problem)
        return Progress(EpochState(batch_size))

    def _write_derived_files(self, progress: Progress[EpochRecord]) -> None:
        """history.jsonl is written last, so the logs are complete whenever it is up to date."""
        run, history = self._run, progress.history
        if not history:
            return
        best_record, stored_record = find_best_epoch(history), self._read_best_record()
        if stored_record != best_record:
            if stored_record is None and run.weights.exists():
                log.warning("%s is damaged. Restoring it from the checkpoint.", run.weights)
            snapshots.write_snapshot(run.weights, progress.best_arrays, best_record._asdict())
        if self._read_history() != history or not self._writer.has_epoch(len(history)):
            self._writer.write_history(history)
            run.write_history([record._asdict() for record in history])

    def _read_best_record(self) -> EpochRecord | None:
        with suppress(snapshots.CorruptSnapshotError, FileNotFoundError):
            return EpochRecord(**snapshots.read_snapshot(self._run.weights).notes)
        return None

    def _read_history(self) -> list[EpochRecord] | None:
        with suppress(UserError, TypeError):  # The file is damaged.
            return [EpochRecord(**values) for values in self._run.read_history()]
        return None
