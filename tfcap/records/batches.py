"""Packs captions into batches of a fixed shape, so XLA compiles once and padding is negligible.

Captions that are far longer than the rest get batches of another shape. Otherwise one of them
would make every batch long and narrow, which is slow.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfcap.records.tfrecords import Pool, Records
from tfcap.text.tokens import END, PADDING, START

MIN_CAPTIONS_PER_ROW = 3  # Shorter rows pack badly.
MAX_LENGTH_RATIO = 5  # to the mean in the main shape, and to the shortest in each longer shape
SLOT_MARGIN = 1.05


class Batch(NamedTuple):
    """Each row (axis 1) holds complete captions, each of which begins with the start token."""

    inputs: tf.Tensor  # [time, rows]: start, then the words
    targets: tf.Tensor  # [time, rows]: the words, then end
    slots: tf.Tensor  # [time, rows]: the row of `features` that holds each position's image
    features: tf.Tensor  # [slots, feature size]
    weights: tf.Tensor  # [time, rows]: each target's weight in the loss, 0 for padding


class PackedCaptions(NamedTuple):
    """A `Batch` without its images."""

    inputs: np.ndarray
    targets: np.ndarray
    slots: np.ndarray
    caption_indices: np.ndarray  # [used slots]: each slot's caption in the pool
    slot_count: int


class BatchShape(NamedTuple):
    time: int
    rows: int
    slots: int
    long_shapes: tuple[BatchShape, ...] = ()  # for captions that exceed `time`, shortest first

    @classmethod
    def from_lengths(cls, lengths: np.ndarray, batch_size: int) -> BatchShape:
        """Returns a shape that holds `batch_size` captions of these `lengths`, on average."""
        sizes, regular_sizes = lengths + 1, exclude_long_captions(lengths) + 1  # with start tokens
        mean_size, max_size = regular_sizes.mean(), int(regular_sizes.max())
        position_count = mean_size * batch_size

        def build_shape(time: int, rows: int) -> BatchShape:
            mean_slots = math.ceil(SLOT_MARGIN * rows * time / mean_size)
            return cls(time, rows, slots=max(mean_slots, time // int(sizes.min())))

        rows = max(int(position_count / max(max_size, MIN_CAPTIONS_PER_ROW * mean_size)), 1)
        shapes = [build_shape(max(math.ceil(position_count / rows), max_size), rows)]
        while (long_sizes := sizes[sizes > shapes[-1].time]).size:
            longest = int(long_sizes[long_sizes <= MAX_LENGTH_RATIO * long_sizes.min()].max())
            time = longest + shapes[0].time  # The ranking loss needs other captions in the batch.
            shapes.append(build_shape(time, max(round(position_count / time), 1)))
        return shapes[0]._replace(long_shapes=tuple(shapes[1:]))


def exclude_long_captions(lengths: np.ndarray) -> np.ndarray:
    """Returns the `lengths` that are at most `MAX_LENGTH_RATIO` times the mean of the result."""
    while lengths.max() > (limit := MAX_LENGTH_RATIO * (lengths.mean() + 1)):
        lengths = lengths[lengths <= limit]
    return lengths


def iterate_batches(
    records: Records, shape: BatchShape, seed: int | None = None
) -> Iterator[Batch]:
    """Yields every caption once, in a reproducible order. A `seed` shuffles the images."""
    rng = np.random.default_rng(seed or 0)
    for pool in records.iterate_pools(seed):
        yield from pack_pool(pool, shape, rng)


def pack_pool(pool: Pool, shape: BatchShape, rng: np.random.Generator) -> Iterator[Batch]:
    caption_weights = np.ones(len(pool.lengths)) if pool.weights is None else pool.weights
    for inputs, targets, slots, caption_indices, slot_count in pack_captions(pool, shape, rng):
        features = np.zeros((slot_count, pool.features.shape[1]), np.float32)
        features[: len(caption_indices)] = pool.features[pool.image_indices[caption_indices]]
        weights = np.where(targets == PADDING, 0, caption_weights[caption_indices[slots]])
        yield Batch(inputs, targets, slots, features, weights.astype(np.float32))


def shard_batch(batch: Batch, shard_count: int, shard_indices: Iterable[int]) -> list[Batch]:
    """Splits the rows into `shard_count` batches of one shape, each with only its images."""
    if shard_count == 1:
        return [batch]
    time, rows = batch.inputs.shape
    arrays = batch.inputs, batch.targets, batch.slots, batch.weights
    padded = [np.pad(array, [[0, 0], [0, -rows % shard_count]]) for array in arrays]
    # Round-robin in this order, the shards' caption counts differ by at most one row's.
    order = np.argsort(np.sum(padded[0] == START, axis=0), kind="stable")
    slot_count = min(len(batch.features) // shard_count + time + 1, len(batch.features))

    def build_shard(index: int) -> Batch:
        inputs, targets, slots, weights = (array[:, order[index::shard_count]] for array in padded)
        used_slots, shard_slots = np.unique(slots, return_inverse=True)
        features = np.pad(batch.features[used_slots], [[0, slot_count - len(used_slots)], [0, 0]])
        return Batch(inputs, targets, shard_slots.astype(np.int32), features, weights)

    return list(map(build_shard, shard_indices))


def pack_captions(pool: Pool, shape: BatchShape, rng: np.random.Generator) -> list[PackedCaptions]:
    """Packs each caption once. Batches of a long shape are filled up with regular captions."""
    sizes = pool.lengths + 1
    pending = rng.permutation(len(sizes))  # caption indices
    batches: list[PackedCaptions] = []
    for long_shape in shape.long_shapes:
        is_regular = sizes[pending] <= shape.time
        long_captions = pending[~is_regular & (sizes[pending] <= long_shape.time)]
        if long_captions.size:
            layout = _fill_long_rows(sizes, long_captions, pending[is_regular], long_shape)
            batches += _build_batches(pool, layout, long_shape, rng)
            pending = pending[~np.isin(pending, layout.captions)]
    if pending.size:
        batches += _build_batches(pool, _fill_rows(sizes, pending, shape.time), shape, rng)
    return [batches[index] for index in rng.permutation(len(batches))]


class _RowLayout(NamedTuple):
    """Each array is [captions]."""

    captions: np.ndarray  # indices in the pool
    rows: np.ndarray
    offsets: np.ndarray  # the time step of the start token


def _fill_rows(sizes: np.ndarray, captions: np.ndarray, time: int) -> _RowLayout:
    """Best-fit decreasing: the longest caption first, each into the smallest gap that holds it."""
    captions = captions[np.argsort(-sizes[captions], kind="stable")]
    rows, offsets = np.empty_like(captions), np.empty_like(captions)
    rows_by_gap: list[list[int]] = [[] for _ in range(time)]
    row_count = 0
    for index, size in enumerate(sizes[captions].tolist()):
        gap = next((gap for gap in range(size, time) if rows_by_gap[gap]), time)
        if gap < time:
            row = rows_by_gap[gap].pop()
        else:
            row, row_count = row_count, row_count + 1
        rows[index], offsets[index] = row, time - gap
        rows_by_gap[gap - size].append(row)
    return _RowLayout(captions, rows, offsets)


def _fill_long_rows(
    sizes: np.ndarray, long_captions: np.ndarray, regular_captions: np.ndarray, shape: BatchShape
) -> _RowLayout:
    """Lays out `long_captions`, and as many `regular_captions` as fit in the same batches."""
    long_row_count = _fill_rows(sizes, long_captions, shape.time).rows.max() + 1
    row_count = math.ceil(long_row_count / shape.rows) * shape.rows
    free_positions = row_count * shape.time - sizes[long_captions].sum()
    fillers = regular_captions[np.cumsum(sizes[regular_captions]) <= free_positions]
    layout = _fill_rows(sizes, np.concatenate([long_captions, fillers]), shape.time)
    return _RowLayout(*(array[layout.rows < row_count] for array in layout))


def _build_batches(
    pool: Pool, layout: _RowLayout, shape: BatchShape, rng: np.random.Generator
) -> Iterator[PackedCaptions]:
    inputs, targets, captions = _build_rows(pool, layout, shape.time)
    for rows in _assign_rows(np.bincount(layout.rows), shape, rng):
        rows = np.pad(rows, (0, shape.rows - len(rows)), constant_values=-1)  # the padding row
        batch_captions = captions[:, rows]
        indices = np.unique(batch_captions[batch_captions >= 0])
        slots = np.searchsorted(indices, batch_captions).astype(np.int32)
        yield PackedCaptions(inputs[:, rows], targets[:, rows], slots, indices, shape.slots)


def _build_rows(pool: Pool, layout: _RowLayout, time: int) -> tuple[np.ndarray, ...]:
    """Returns each position's input, target and caption index: [time, rows + 1 of padding]."""
    shape = time, layout.rows.max() + 2
    inputs, targets = np.full(shape, PADDING, np.int32), np.full(shape, PADDING, np.int32)
    captions = np.full(shape, -1, np.int32)
    lengths = pool.lengths[layout.captions]
    inputs[layout.offsets, layout.rows] = START
    captions[layout.offsets, layout.rows] = layout.captions
    targets[layout.offsets + lengths, layout.rows] = END

    caption, row, offset = (np.repeat(array, lengths) for array in layout)  # each [tokens]
    position = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    tokens = pool.tokens[(np.cumsum(pool.lengths) - pool.lengths)[caption] + position]
    step = offset + position
    targets[step, row], inputs[step + 1, row], captions[step + 1, row] = tokens, tokens, caption
    return inputs, targets, captions


def _assign_rows(
    caption_counts: np.ndarray, shape: BatchShape, rng: np.random.Generator
) -> list[np.ndarray]:
    """Assigns rows to batches round-robin by `caption_counts`, which balances the batches."""
    order = rng.permutation(len(caption_counts))
    order = order[np.argsort(caption_counts[order], kind="stable")]
    batch_count = math.ceil(len(order) / shape.rows)
    while True:
        batches = [order[first::batch_count] for first in range(batch_count)]
        if all(caption_counts[rows].sum() <= shape.slots for rows in batches):
            return batches
        batch_count = min(math.ceil(batch_count * 1.02), len(order))
