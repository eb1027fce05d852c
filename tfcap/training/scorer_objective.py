"""The scorer's objective: the ranking loss, validated by the mean recall."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfcap.layers.decoder import compute_standardization_scale
from tfcap.models.retrieval import Retrieval
from tfcap.models.scorer import Scorer
from tfcap.process.prefetch import prefetch_items
from tfcap.records.batches import BatchShape, pack_captions
from tfcap.records.statistics import SplitStatistics
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory
from tfcap.runtime.cluster import Cluster
from tfcap.runtime.precision import choose_unscaled_precision, get_keras_policy
from tfcap.settings.scorer import ScorerSettings
from tfcap.storage import snapshots
from tfcap.training.checkpoints import Progress, build_checkpoint, restore_checkpoint
from tfcap.training.epoch_state import EpochState
from tfcap.training.ranking_loss import compute_ranking_loss
from tfcap.training.schedule import Stage, compute_one_cycle_factor

# A small set gets smaller batches, but each pair needs negatives.
MIN_EPOCH_STEPS, MIN_BATCH_SIZE = 30, 16


class ScorerEpochRecord(NamedTuple):
    epoch: int  # from 1
    mean_recall: float
    recall_at_1: float | None = None  # of captions for an image; absent in format 1, as is `loss`
    loss: float | None = None

    @property
    def is_validated(self) -> bool:
        return True

    @property
    def validation_score(self) -> tuple[float, ...]:
        return self.mean_recall, self.epoch

    def format_summary(self) -> str:
        recalls = f"{self.recall_at_1:.3f} at rank 1 and {self.mean_recall:.3f} on average"
        return f"loss {self.loss:.3f}, validation recall {recalls}"


class PairBatch(NamedTuple):
    inputs: np.ndarray  # [time, rows]
    slots: np.ndarray  # [time, rows]
    features: np.ndarray  # [slots, vector size]
    image_indices: np.ndarray  # [slots], -1 for padding


class ScorerObjective:
    """Trains on one device of this process."""

    divergence_advice = "Give `tfcap rank` a lower --learning_rate for the scorer."

    def __init__(self, run: RunDirectory, settings: ScorerSettings) -> None:
        self._run, self._settings, self.cluster = run, settings, Cluster()
        precision = choose_unscaled_precision(run.read_manifest().settings.training.precision)
        self._scorer = scorer = Scorer(run, settings, get_keras_policy(precision))
        self._records = Records(run.records, "train")
        self._validation = Retrieval(scorer, Records(run.records, "val"))

        statistics = SplitStatistics.from_records(self._records, scorer.embeddings.shape[0])
        moments = np.stack([statistics.feature_mean, statistics.feature_variance])
        mean, variance = scorer.feature_layout.get_pooled_from_flat(moments)
        scorer.feature_mean.assign(mean)
        scorer.feature_scale.assign(compute_standardization_scale(variance))
        self._lengths, self.caption_count = statistics.lengths, len(statistics.lengths)
        max_batch_size = max(self.caption_count // MIN_EPOCH_STEPS, MIN_BATCH_SIZE)
        self.batch_size = min(settings.batch_size, max_batch_size)

        self._optimizer = keras.optimizers.Adam(weight_decay=settings.weight_decay or None)
        self._optimizer.exclude_from_weight_decay(var_names=["bias"])
        self._optimizer.build(scorer.trainable_weights)
        state = {f"optimizer/{index}": slot for index, slot in enumerate(self._optimizer.variables)}
        self._variables = scorer.get_named_weights() | state | {"seeds": scorer.seeds.state}
        self._compiled_step = tf.function(self._update_weights, jit_compile=True, autograph=False)

    def get_next_stage(self, history: list[ScorerEpochRecord]) -> Stage | None:
        return Stage(len(history)) if len(history) < self._settings.epochs else None

    def format_label(self, stage: Stage) -> str:
        return f"Scorer epoch {stage.epoch + 1}/{self._settings.epochs}"

    def iterate_step_inputs(self, stage: Stage, batch_size: int) -> Iterator[tuple[int, PairBatch]]:
        return prefetch_items(self._iterate_batches(stage, batch_size))

    def run_step(self, stage: Stage, step_input: PairBatch, epoch_fraction: float) -> tf.Tensor:
        factor = compute_one_cycle_factor((stage.epoch + epoch_fraction) / self._settings.epochs)
        return self._compiled_step(step_input, np.float32(self._settings.learning_rate * factor))

    def evaluate_epoch(
        self, stage: Stage, progress: Progress[ScorerEpochRecord]
    ) -> ScorerEpochRecord:
        loss = progress.epoch_state.compute_totals().loss
        recalls = self._validation.compute_recalls()
        mean_recall = float(np.mean(list(recalls.values())))
        return ScorerEpochRecord(stage.epoch + 1, mean_recall, recalls["image_to_caption_r1"], loss)

    def get_model_arrays(self) -> snapshots.Arrays:
        return snapshots.get_variable_values(self._scorer.get_named_weights())

    def restore_progress(self) -> Progress[ScorerEpochRecord]:
        """Ignores a checkpoint that is damaged, or belongs to other settings or another run."""
        path = self._run.scorer_checkpoint
        with suppress(FileNotFoundError, snapshots.CorruptSnapshotError):
            arrays, notes = snapshots.read_snapshot(path)
            checkpoint = snapshots.Snapshot(arrays, _migrate_notes(notes))
            if checkpoint.notes["scorer"] == self._scorer.get_notes():
                return restore_checkpoint(
                    checkpoint, path, self._variables, ScorerEpochRecord, self.batch_size
                )
        return Progress(EpochState(self.batch_size))

    def save_progress(self, progress: Progress[ScorerEpochRecord]) -> None:
        arrays, notes = build_checkpoint(self._variables, progress)
        notes |= {"scorer": self._scorer.get_notes()}
        snapshots.write_snapshot(self._run.scorer_checkpoint, arrays, notes)

    def write_scorer(self, progress: Progress[ScorerEpochRecord]) -> None:
        """Replaces the checkpoint with the weights of the best epoch."""
        snapshots.write_snapshot(self._run.scorer, progress.best_arrays, self._scorer.get_notes())
        self._run.scorer_checkpoint.unlink()

    def _iterate_batches(self, stage: Stage, batch_size: int) -> Iterator[tuple[int, PairBatch]]:
        shape = BatchShape.from_lengths(self._lengths, batch_size)
        rng = np.random.default_rng([self._settings.seed, stage.epoch])
        for pool in self._records.iterate_pools(int(rng.integers(2**31))):
            vectors = self._scorer.feature_layout.get_pooled_from_flat(pool.features)
            for packed in pack_captions(pool, shape, rng):
                pair_count = len(packed.caption_indices)
                images = np.full(packed.slot_count, -1, np.int32)
                images[:pair_count] = pool.image_indices[packed.caption_indices]
                yield pair_count, PairBatch(packed.inputs, packed.slots, vectors[images], images)

    def _update_weights(self, batch: PairBatch, learning_rate: tf.Tensor) -> tf.Tensor:
        scorer, slot_count = self._scorer, batch.features.shape[0]
        with tf.GradientTape() as tape:
            images = scorer.embed_images(batch.features, training=True)
            sentences = scorer.embed_sentences(batch.inputs, batch.slots, slot_count, training=True)
            margin = self._settings.margin
            loss = compute_ranking_loss(images, sentences, batch.image_indices, margin)
        gradients = tape.gradient(loss, scorer.trainable_weights)
        self._optimizer.learning_rate = learning_rate
        self._optimizer.apply(list(map(tf.convert_to_tensor, gradients)))
        return tf.stack([loss, loss, 1.0, 0.0, 0.0])  # one target per step, and no gradient norm


def _migrate_notes(notes: Any) -> dict[str, Any]:
    """Format 1 was saved only between epochs, as [the scorer's notes, each epoch's mean recall]."""
    if isinstance(notes, dict):
        return notes
    scorer_notes, recalls = notes
    history = [{"epoch": epoch, "mean_recall": recall} for epoch, recall in enumerate(recalls, 1)]
    return {"scorer": scorer_notes, "history": history, "position": {"steps": 0}}
