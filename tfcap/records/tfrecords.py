"""Sharded TFRecords. One record holds one image: its features once, and all its captions."""

import json
import math
from array import array
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from tfcap.runs.shards import CorruptRecordsError, list_shard_files, write_shard_index
from tfcap.storage.remote import URL

IMAGES_PER_SHARD = 1_000
MAX_POOL_BYTES, MAX_POOL_IMAGES = 128 << 20, 8_192
HEADER_BYTES, FOOTER_BYTES = 12, 4  # a record's length and its CRC; the CRC of its data

SCHEMA = {
    "image": tf.io.FixedLenFeature([], tf.string),
    "image_id": tf.io.FixedLenFeature([], tf.string),  # JSON, as it may be a number or a name
    "features": tf.io.FixedLenFeature([], tf.string),  # little-endian float32
    "unit_id": tf.io.FixedLenFeature([], tf.int64, default_value=-1),  # absent in format 1
    "captions": tf.io.RaggedFeature(tf.string),
    "lengths": tf.io.RaggedFeature(tf.int64),
    "tokens": tf.io.RaggedFeature(tf.int64),  # the captions' ids, concatenated
}


class Pool(NamedTuple):
    """A subset of a split that fits in memory: images with all their captions."""

    features: np.ndarray  # [images, feature size]
    image_indices: np.ndarray  # [captions], each caption's row in `features`
    lengths: np.ndarray  # [captions], in tokens
    tokens: np.ndarray  # [tokens], the captions concatenated
    weights: np.ndarray | None = None  # [captions], in the loss; None means 1
    unit_ids: np.ndarray | None = None  # [images], equal within a study, a group or a set of copies


class Reference(NamedTuple):
    image: str
    image_id: int | str
    captions: list[str]


def write_records(
    directory: Path,
    split: str,
    table: pd.DataFrame,
    tokens: Iterable[list[int]],
    features: Mapping[str, np.ndarray],
) -> None:
    """Writes `table`, whose rows are sorted by image and have their ids in `tokens`.

    Image `i` becomes record `i // shard_count` of shard `i % shard_count`.
    """
    directory.mkdir(parents=True, exist_ok=True)
    images = table.drop_duplicates("image", ignore_index=True)
    images = images.assign(unit_id=pd.factorize(images["unit"])[0])
    row_bounds = np.cumsum([0, *table.groupby("image", sort=False).size()])
    captions = table["caption"].tolist()
    token_ids = [array("i", ids) for ids in tokens]  # a fraction of the memory of lists

    def serialize_example(image: Any) -> bytes:
        rows = slice(row_bounds[image.Index], row_bounds[image.Index + 1])
        example = tf.train.Example()
        fields = example.features.feature
        fields["image"].bytes_list.value.append(image.image.encode())
        fields["image_id"].bytes_list.value.append(json.dumps(image.image_id).encode())
        fields["features"].bytes_list.value.append(features[image.digest].astype("<f4").tobytes())
        fields["unit_id"].int64_list.value.append(image.unit_id)
        fields["captions"].bytes_list.value.extend(caption.encode() for caption in captions[rows])
        fields["lengths"].int64_list.value.extend(map(len, token_ids[rows]))
        fields["tokens"].int64_list.value.extend(id_ for ids in token_ids[rows] for id_ in ids)
        return example.SerializeToString(deterministic=True)

    shard_count = math.ceil(len(images) / IMAGES_PER_SHARD)
    for shard in range(shard_count):
        file = directory / f"{split}-{shard:05d}-of-{shard_count:05d}.tfrecord"
        with tf.io.TFRecordWriter(str(file)) as writer:
            for image in images.iloc[shard::shard_count].itertuples():
                writer.write(serialize_example(image))
    write_shard_index(directory, split)


class Records:
    """Reads the records of one split in any order, with one shard open at a time."""

    def __init__(self, directory: Path, split: str) -> None:
        self.directory, self.files = directory, list_shard_files(directory, split)

    def iterate_features(self, batch_size: int) -> Iterator[tf.Tensor]:
        for batch in self._parse_in_order(["features"], batch_size):
            yield tf.io.decode_raw(batch["features"], tf.float32)

    def iterate_references(self) -> Iterator[Reference]:
        """Yields the images in the order of `features`."""
        for batch in self._parse_in_order(["image", "image_id", "captions"], IMAGES_PER_SHARD):
            columns = batch["image"].numpy(), batch["image_id"].numpy(), batch["captions"].to_list()
            for image, image_id, captions in zip(*columns, strict=True):
                texts = [caption.decode() for caption in captions]
                yield Reference(image.decode(), json.loads(image_id), texts)

    def read_lengths(self) -> np.ndarray:
        """Returns the token count of every caption."""
        batches = self._parse_in_order(["lengths"], IMAGES_PER_SHARD)
        return np.concatenate([batch["lengths"].values for batch in batches])

    def iterate_pools(self, seed: int | None = None) -> Iterator[Pool]:
        """Yields each image once. With a `seed`, the order is a permutation of the entire split."""
        sizes = self._byte_ranges[:, 1]
        pool_count = math.ceil(max(sizes.sum() / MAX_POOL_BYTES, len(sizes) / MAX_POOL_IMAGES))
        order = np.arange(len(sizes))
        if seed is not None:
            np.random.default_rng(seed).shuffle(order)
        yield from map(self._read_pool, np.array_split(order, min(pool_count, len(order))))

    def _read_pool(self, indices: np.ndarray) -> Pool:
        batch = self._parse(["features", "lengths", "tokens", "unit_id"], indices)
        unit_ids = batch["unit_id"].numpy()
        return Pool(
            features=tf.io.decode_raw(batch["features"], tf.float32).numpy(),
            image_indices=batch["lengths"].value_rowids().numpy(),
            lengths=batch["lengths"].values.numpy(),
            tokens=batch["tokens"].values.numpy(),
            unit_ids=np.where(unit_ids < 0, indices, unit_ids),
        )

    def _parse_in_order(self, keys: list[str], batch_size: int) -> Iterator[dict[str, Any]]:
        indices = np.arange(len(self._byte_ranges))
        for start in range(0, len(indices), batch_size):
            yield self._parse(keys, indices[start : start + batch_size])

    def _parse(self, keys: list[str], indices: np.ndarray) -> dict[str, Any]:
        serialized = tf.constant(self._read_serialized(indices))
        return tf.io.parse_example(serialized, {key: SCHEMA[key] for key in keys})

    def _read_serialized(self, indices: np.ndarray) -> list[bytes]:
        """Opens each shard once, and only seeks forward in it."""
        shards, byte_ranges = indices % len(self.files), self._byte_ranges[indices].tolist()
        serialized = [b""] * len(indices)
        for shard, positions in groupby(np.lexsort([indices, shards]), shards.__getitem__):
            with _open_shard(self.files[shard]) as file:
                for position in positions:
                    offset, size = byte_ranges[position]
                    file.seek(offset)
                    serialized[position] = file.read(size)
        return serialized

    @cached_property
    def _byte_ranges(self) -> np.ndarray:
        """[images, 2]: each record's offset in its shard, and its size.

        TFRecords have no index, so one sequential pass builds it. That pass verifies the CRCs.
        """
        try:
            shard_sizes = list(map(_read_record_sizes, self.files))
        except tf.errors.DataLossError as error:
            raise CorruptRecordsError(self.directory) from error
        byte_ranges = np.empty((sum(map(len, shard_sizes)), 2), np.int64)
        for shard, sizes in enumerate(shard_sizes):
            offsets = np.cumsum(HEADER_BYTES + sizes + FOOTER_BYTES) - FOOTER_BYTES - sizes
            byte_ranges[shard :: len(self.files)] = np.column_stack([offsets, sizes])
        return byte_ranges


def _read_record_sizes(file: str) -> np.ndarray:
    # Closing an iterator can wait for the autotuner to wake, for as long again as it has run.
    options = tf.data.Options()
    options.autotune.enabled = False
    batches = tf.data.TFRecordDataset(file).batch(IMAGES_PER_SHARD).with_options(options)
    return np.concatenate([tf.strings.length(batch) for batch in batches], dtype=np.int64)


def _open_shard(file: str) -> Any:
    """`GFile` reads 512 KiB ahead after each seek, so it serves only URLs."""
    return tf.io.gfile.GFile(file, "rb") if URL.match(file) else Path(file).open("rb", buffering=0)
