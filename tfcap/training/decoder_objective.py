"""The decoder's objective. In a cluster, only the chief reads checkpoints, validates and writes."""

import logging
import math
import time
from collections.abc import Mapping
from pathlib import Path

from tfcap.errors import UserError
from tfcap.records.statistics import SplitStatistics
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory
from tfcap.runs.history import EpochRecord
from tfcap.runs.inheritance import Inheritance
from tfcap.runtime.cluster import Cluster
from tfcap.runtime.memory import translate_memory_error
from tfcap.settings import Settings
from tfcap.storage.snapshots import Arrays
from tfcap.text.tokens import FIRST_WORD
from tfcap.training.checkpoints import Progress
from tfcap.training.decoder_storage import DecoderStorage
from tfcap.training.embeddings import initialize_embeddings
from tfcap.training.epoch_state import DivergedError
from tfcap.training.schedule import Stage, get_next_stage
from tfcap.training.tensorboard import TensorBoardWriter
from tfcap.training.trainer import Trainer
from tfcap.training.validation import Validator

log = logging.getLogger(__name__)

RUN_VISIBILITY_TIMEOUT = 90  # seconds


class DecoderObjective(Trainer):
    """Connects a `Trainer` to its run directory."""

    divergence_advice = (
        "The last good checkpoint is kept. Resume with a lower --learning_rate, or --clip_value=5."
    )

    def __init__(self, run: RunDirectory, image_paths: Mapping[str, Path], cluster: Cluster):
        settings, records = _read_chief_settings(run, cluster), Records(run.records, "train")
        statistics = SplitStatistics.from_records(records, FIRST_WORD + len(run.read_vocabulary()))
        size_flags = "--hidden_size or --members, in another --out"
        with translate_memory_error("Building the model", size_flags):
            super().__init__(settings, records, statistics, cluster)
        self._run, self._validator = run, Validator(run, self, has_images=bool(image_paths))
        if cluster.is_chief:
            samples = self._validator.samples
            writer = TensorBoardWriter(run.tensorboard, self.settings, samples, image_paths)
            self._storage = DecoderStorage(run, self.primary.get_named_variables(), writer)

    def get_next_stage(self, history: list[EpochRecord]) -> Stage | None:
        return get_next_stage(self.settings.training, history)

    def format_label(self, stage: Stage) -> str:
        return stage.format_label(self.settings.training)

    def evaluate_epoch(self, stage: Stage, progress: Progress[EpochRecord]) -> EpochRecord:
        settings, state = self.settings.training, progress.epoch_state
        totals = state.compute_totals()
        perplexity = cider = samples = None
        if stage.needs_validation(settings, self.epoch_steps):
            needs_cider = settings.select_by == "cider" or stage.is_self_critical
            perplexity, cider, samples = self.cluster.run_on_chief(
                lambda: self._validator.compute_scores(needs_cider)
            )
        if not math.isfinite(totals.perplexity + (perplexity or 0)):
            raise DivergedError("the perplexity is no longer finite")
        return EpochRecord(
            epoch=len(progress.history) + 1,
            loss=totals.loss,
            train_perplexity=totals.perplexity,
            val_perplexity=perplexity,
            val_cider=cider,
            learning_rate=stage.compute_learning_rate(settings, 1, self.epoch_steps),
            train_seconds=state.seconds,
            captions_per_second=self.caption_count / state.seconds,
            is_self_critical=stage.is_self_critical,
            losses_by_part=totals.losses_by_part,
            gradient_norm=totals.gradient_norm,
            samples=samples,
            is_provisional=stage.is_provisional(settings, len(self._validator.references)),
        )

    def get_model_arrays(self) -> Arrays:
        return self._validator.model.to_arrays() if self.cluster.is_chief else {}

    def restore_progress(self) -> Progress[EpochRecord]:
        best_arrays = {}

        def restore_on_chief() -> dict:
            progress = self._storage.restore_progress(self.batch_size)
            if progress.position == (0, 0):
                self._load_initial_weights()
            best_arrays.update(progress.best_arrays)
            return progress.to_notes()

        notes = self.cluster.run_on_chief(restore_on_chief)
        progress: Progress[EpochRecord] = Progress.from_notes(notes, EpochRecord, self.batch_size)
        progress.best_arrays = best_arrays
        if self.get_next_stage(progress.history):
            self.synchronize_replicas()
            self._log_start(progress)
        return progress

    def save_progress(self, progress: Progress[EpochRecord]) -> None:
        if self.cluster.is_chief:
            self._storage.save_progress(progress)

    def _load_initial_weights(self) -> None:
        """Applies --word_vectors or --init_from."""
        run, token_counts = self._run, self.statistics.token_counts
        if path := self.settings.model.word_vectors:
            words = run.read_vocabulary()
            initialize_embeddings(self.decoder, Path(path).expanduser(), words, token_counts)
        if parent := run.read_manifest().parent:
            weights = self.decoder.get_named_weights()
            Inheritance.find(run, parent).assign_to(weights, len(token_counts))

    def _log_start(self, progress: Progress[EpochRecord]) -> None:
        state, device_count = progress.epoch_state, self.cluster.device_count
        device_type = "GPU" if "GPU" in self.cluster.devices[0] else "CPU"
        log.info(
            "Training %s weights in %s on %s captions, about %d a step, on %s, from epoch %d%s.",
            f"{self.decoder.count_parameters():,}",
            self.precision,
            f"{self.caption_count:,}",
            self.batch_size,
            f"{device_count} {device_type}s" if device_count > 1 else f"the {device_type}",
            len(progress.history) + 1,
            f", step {state.steps + 1}" if state.steps else "",
        )
        if state.batch_size != self.batch_size:
            log.info("That epoch keeps its batch size of %d.", state.batch_size)


def _read_chief_settings(run: RunDirectory, cluster: Cluster) -> Settings:
    """A network file system may take a minute to show a worker what the chief has written."""

    def read_manifest_values() -> tuple[str, dict]:
        manifest = run.read_manifest()
        return manifest.identity, manifest.settings.to_dict()

    identity, settings = cluster.run_on_chief(read_manifest_values)
    for _ in range(RUN_VISIBILITY_TIMEOUT):
        if run.exists() and run.read_manifest().identity == identity:
            return Settings.from_dict(settings)
        time.sleep(1)
    raise UserError(f"This worker does not see the chief's {run.path}. Put it on shared storage.")
