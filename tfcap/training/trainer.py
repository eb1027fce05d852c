"""The decoder's batches and its compiled step, on one device or several."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfcap.process.prefetch import prefetch_items
from tfcap.records.batches import (
    Batch,
    BatchShape,
    exclude_long_captions,
    iterate_batches,
    shard_batch,
)
from tfcap.records.ngrams import NgramStatistics
from tfcap.records.statistics import SplitStatistics
from tfcap.records.tfrecords import Records
from tfcap.runtime.cluster import Cluster
from tfcap.runtime.precision import choose_precision
from tfcap.settings import Settings
from tfcap.storage.snapshots import get_variable_values
from tfcap.text.tokens import END, PADDING
from tfcap.training.replica import Replica
from tfcap.training.schedule import Stage
from tfcap.training.self_critical import SelfCriticalSampler, iterate_sampling_groups


class ShardedBatch(NamedTuple):
    shards: list[Batch]  # one for each local device
    token_count: tf.Tensor  # over all devices, as is `caption_count`
    caption_count: tf.Tensor


class Trainer:
    """All workers build the same batches and each takes its shard, so all run the same steps."""

    def __init__(
        self,
        settings: Settings,
        records: Records,
        statistics: SplitStatistics,
        cluster: Cluster | None = None,
    ) -> None:
        self.caption_count = len(statistics.lengths)
        training = settings.training.resolve_schedule(self.caption_count)
        self.settings = settings = settings._replace(training=training)
        self.records, self.statistics = records, statistics
        self.cluster = cluster = cluster or Cluster()
        self.precision = cluster.run_on_chief(lambda: choose_precision(training.precision))
        self.batch_size = training.compute_batch_size(self.caption_count)
        self.epoch_steps = self.caption_count / self.batch_size

        self.replicas = []
        for index, device in enumerate(cluster.devices, cluster.rank * len(cluster.devices)):
            with tf.device(device):
                replica = Replica(index, settings, statistics, self.precision, self.epoch_steps)
            self.replicas.append(replica)
        self.primary, self.decoder = self.replicas[0], self.replicas[0].decoder
        self.compiled_step = tf.function(
            self._update_replicas, jit_compile=cluster.device_count == 1, autograph=False
        )

    @cached_property
    def ngram_statistics(self) -> NgramStatistics:
        return NgramStatistics.from_pools(
            self.records.iterate_pools(), self.settings.data.min_word_images
        )

    def synchronize_replicas(self) -> None:
        """Copies the state of the chief's primary replica to all replicas."""
        if self.cluster.device_count > 1:
            variables = self.primary.get_named_variables() if self.cluster.is_chief else {}
            state = self.cluster.gather(get_variable_values(variables))[0]
            for replica in self.replicas:
                replica.assign_state(state)

    def iterate_step_inputs(
        self, stage: Stage, batch_size: int
    ) -> Iterator[tuple[int, Iterable[ShardedBatch]]]:
        """Self-critical batches are sampled lazily, so a resume skips them at no cost."""
        lengths = self.statistics.lengths
        shape = BatchShape.from_lengths(lengths, batch_size)
        seed_sequence = np.random.SeedSequence([self.settings.training.seed, *stage])
        seed = int(seed_sequence.generate_state(1)[0])
        if not stage.is_self_critical:
            batches = map(self.distribute_batch, iterate_batches(self.records, shape, seed))
            yield from prefetch_items((int(batch.caption_count), [batch]) for batch in batches)
            return
        for index, pool in enumerate(
            iterate_sampling_groups(self.records.iterate_pools(seed), batch_size)
        ):
            samples = self._sampler.sample_batches(pool, shape, (seed, index))
            yield len(pool.lengths), map(self.distribute_batch, samples)

    def run_step(
        self, stage: Stage, step_input: Iterable[ShardedBatch], epoch_fraction: float
    ) -> tf.Tensor:
        rate = stage.compute_learning_rate(self.settings.training, epoch_fraction, self.epoch_steps)
        first, *rest = (
            self.train_batch(batch, np.float32(rate), stage.is_self_critical)
            for batch in step_input
        )
        return sum(rest, first)

    def train_batch(
        self, batch: ShardedBatch, learning_rate: np.float32, is_self_critical: bool
    ) -> tf.Tensor:
        """Returns the result for `EpochState.record_step`."""
        with tf.device(self.cluster.devices[0]):
            return self.compiled_step(batch, learning_rate, is_self_critical)

    def distribute_batch(self, batch: Batch) -> ShardedBatch:
        indices = [replica.index for replica in self.replicas]
        shards = shard_batch(batch, self.cluster.device_count, indices)
        masks = batch.targets != PADDING, batch.targets == END
        counts = (np.float32(np.count_nonzero(mask)) for mask in masks)
        return tf.nest.map_structure(tf.constant, ShardedBatch(shards, *counts))

    @cached_property
    def _sampler(self) -> SelfCriticalSampler:
        (decoder,), temperature = self.decoder.members, self.settings.search.temperature
        max_length = int(exclude_long_captions(self.statistics.lengths).max())
        reward = self.ngram_statistics.build_cider()
        return SelfCriticalSampler(decoder, reward, max_length, temperature, self.cluster)

    def _update_replicas(
        self, batch: ShardedBatch, learning_rate: tf.Tensor, is_self_critical: bool
    ) -> tf.Tensor:
        is_per_token = self.settings.training.loss_per == "token"
        divisor = batch.token_count if is_per_token else batch.caption_count

        def compute_gradients(replica: Replica, shard: Batch) -> tuple:
            return replica.compute_gradients(shard, divisor, is_self_critical)

        def apply_gradients(replica: Replica, gradients_and_losses: tuple) -> tf.Tensor:
            return replica.apply_gradients(gradients_and_losses[0], learning_rate)

        if self.cluster.device_count == 1:
            totals = compute_gradients(self.primary, batch.shards[0])
            norm = apply_gradients(self.primary, totals)
        else:  # The all-reduce divides the step into two compiled functions.
            sums = self.cluster.sum_over_devices(self._map_devices(compute_gradients, batch.shards))
            totals, norm = sums[0], self._map_devices(apply_gradients, sums)[0]
        norm_and_count = tf.where(tf.math.is_finite(norm), tf.stack([norm, 1.0]), 0.0)
        return tf.concat([totals[1], [batch.token_count], norm_and_count], axis=0)

    def _map_devices(self, function: Callable, values: Iterable) -> list:
        results = []
        for device, replica, value in zip(self.cluster.devices, self.replicas, values, strict=True):
            compiled = tf.function(partial(function, replica), jit_compile=True, autograph=False)
            with tf.device(device):
                results.append(compiled(value))
        return results
