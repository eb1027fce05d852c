from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfcap.records import tfrecords as records_module
from tfcap.records.batches import BatchShape, iterate_batches, pack_pool
from tfcap.records.statistics import SplitStatistics
from tfcap.records.tfrecords import Pool, Records, write_records
from tfcap.storage.remote import parse_path
from tfcap.text.tokens import END, FIRST_WORD, PADDING, START


def unpack_captions(batch):
    """Reads (image's first feature, words) back out of a batch, one position at a time."""
    for inputs, targets, slots in zip(batch.inputs.T, batch.targets.T, batch.slots.T, strict=True):
        for start in np.flatnonzero(inputs == START):
            end = start + list(targets[start:]).index(END)
            assert list(inputs[start + 1 : end + 1]) == list(targets[start:end])
            (slot,) = set(slots[start : end + 1])
            yield int(batch.features[slot, 0]), list(targets[start:end])


def build_pool(captions):
    image_indices = np.arange(len(captions)) // 2
    features = np.arange(len(captions), dtype=np.float32)[:, None]
    tokens = np.array([word for caption in captions for word in caption], np.int64)
    return Pool(features, image_indices, np.array(list(map(len, captions))), tokens)


@given(
    st.lists(st.integers(0, 12) | st.integers(0, 40), min_size=1, max_size=200),
    st.lists(st.integers(0, 900), max_size=4),
    st.integers(1, 50),
)
def test_every_caption_is_packed_exactly_once_with_its_image(lengths, long_lengths, batch_size):
    rng = np.random.default_rng(0)
    captions = [list(rng.integers(FIRST_WORD, 30, length)) for length in lengths + long_lengths]
    pool = build_pool(captions)
    shape = BatchShape.from_lengths(pool.lengths, batch_size)
    packed = list(pack_pool(pool, shape, np.random.default_rng(0)))
    expected_shapes = {option[:3] for option in (shape, *shape.long_shapes)}
    assert {(*batch.inputs.shape, len(batch.features)) for batch in packed} <= expected_shapes
    actual = sorted(pair for batch in packed for pair in unpack_captions(batch))
    assert actual == sorted(zip(pool.image_indices, captions, strict=True))
    targets = sum(np.count_nonzero(batch.targets != PADDING) for batch in packed)
    assert targets == sum(pool.lengths + 1)


def test_padding_is_under_five_percent():
    rng = np.random.default_rng(0)
    pool = build_pool([[FIRST_WORD] * int(length) for length in 1 + rng.gamma(8, 1.3, 10_000)])
    packed = list(pack_pool(pool, BatchShape.from_lengths(pool.lengths, 100), rng))
    assert np.mean([batch.targets == PADDING for batch in packed]) < 0.05
    assert 95 <= len(packed) <= 105
    assert len({batch.inputs.shape for batch in packed}) == 1


@pytest.mark.parametrize("batch_size", [20, 200])
@pytest.mark.parametrize("long_lengths", [[600], [90, 150, 600, 600, 3_000]])
def test_long_captions_add_only_their_own_time_steps(long_lengths, batch_size):
    """An RNN's time steps run in sequence, so their count bounds the time of an epoch."""
    rng = np.random.default_rng(0)
    lengths = list(rng.integers(5, 20, 5_000))

    def pack_lengths(lengths):
        pool = build_pool([[FIRST_WORD] * length for length in lengths])
        return list(pack_pool(pool, BatchShape.from_lengths(pool.lengths, batch_size), rng))

    baseline, batches = pack_lengths(lengths), pack_lengths(lengths + long_lengths)
    time_steps = [sum(len(batch.inputs) for batch in epoch) for epoch in (baseline, batches)]
    assert time_steps[1] <= 1.02 * time_steps[0] + 1.5 * sum(long_lengths)
    sizes = [sum(batch.inputs.size for batch in epoch) for epoch in (baseline, batches)]
    assert sizes[1] <= 1.02 * sizes[0] + 1.5 * sum(long_lengths)
    assert min(np.sum(batch.inputs == START) for batch in batches) > 1


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_each_pool_samples_the_entire_split_with_one_shard_open(tmp_path, monkeypatch, scheme):
    monkeypatch.setattr(records_module, "IMAGES_PER_SHARD", 400)
    monkeypatch.setattr(records_module, "MAX_POOL_IMAGES", 500)
    images = np.arange(4_000)
    columns = dict.fromkeys(["image_id", "digest", "unit"], images) | {"caption": "a"}
    table = pd.DataFrame(columns | {"image": images.astype(str)})
    write_records(tmp_path, "train", table, [[FIRST_WORD]] * 4_000, images[:, None])
    open_shard, open_shards = records_module._open_shard, []

    @contextmanager
    def open_only_shard(file):
        assert not open_shards
        with open_shard(file) as stream:
            open_shards.append(file)
            yield stream
        open_shards.clear()

    monkeypatch.setattr(records_module, "_open_shard", open_only_shard)
    records = Records(parse_path(f"{scheme}{tmp_path}"), "train")
    pools = [pool.features[:, 0] for pool in records.iterate_pools(seed=1)]
    assert max(map(len, pools)) <= 500
    assert sorted(np.concatenate(pools)) == list(images)
    assert all(abs(pool.mean() - images.mean()) < 200 for pool in pools)
    assert len(set(pools[0]) & set(next(records.iterate_pools(seed=2)).features[:, 0])) < 100
    assert [reference.image_id for reference in records.iterate_references()] == list(images)


def test_records_hold_features_once_and_stream_every_caption(tmp_path, monkeypatch):
    monkeypatch.setattr(records_module, "IMAGES_PER_SHARD", 8)
    monkeypatch.setattr(records_module, "MAX_POOL_IMAGES", 11)
    images = np.repeat(np.arange(30), 5)
    features = {image: np.full(1000, image, np.float32) for image in range(30)}
    tokens = [[FIRST_WORD + row] * (1 + row % 7) for row in range(150)]
    columns = {"image": images.astype(str), "image_id": images, "digest": images, "caption": "é"}
    columns["unit"] = images // 3
    write_records(tmp_path, "train", pd.DataFrame(columns), tokens, features)

    records = Records(tmp_path, "train")
    assert len(records.files) == 4
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 1.1 * 30 * 4000
    ids = [reference.image_id for reference in records.iterate_references()]
    assert ids == [int(row[0]) for batch in records.iterate_features(7) for row in batch]

    unit_ids = np.concatenate([pool.unit_ids for pool in records.iterate_pools()])
    assert list(unit_ids) == [image_id // 3 for image_id in ids]

    statistics = SplitStatistics.from_records(records, FIRST_WORD + 150)
    assert np.allclose(statistics.feature_mean, images.mean())
    assert np.allclose(statistics.feature_variance, images.var())

    def read_epoch(seed):
        shape = BatchShape.from_lengths(statistics.lengths, 10)
        return [
            pair
            for batch in iterate_batches(records, shape, seed)
            for pair in unpack_captions(batch)
        ]

    assert sorted(read_epoch(1)) == sorted(zip(images, tokens, strict=True))
    assert read_epoch(1) == read_epoch(1) != read_epoch(2)
