"""N-gram statistics of the training captions, for search and the self-critical reward."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from tfcap.records.tfrecords import Pool
from tfcap.search.cider import MAX_ORDER, Cider, hash_ngrams
from tfcap.text.tokens import END, FIRST_WORD, PADDING

# Past these limits, the rarest n-grams are dropped.
MAX_STORED_NGRAMS, MAX_COUNTED_NGRAMS = 500_000, 4_000_000
REPEAT_SIZES = range(3, 9)
MAX_REPEATING_FRACTION = 0.02  # If more captions repeat an n-gram, search may do so too.
MIN_DOUBLED_FRACTION = 0.01  # of a token's occurrences; below it, a doubling is a typing error
NO_UNIT = np.iinfo(np.int32).max


@dataclass(frozen=True)
class NgramStatistics:
    keys: np.ndarray  # sorted hashes of the n-grams that occur with two images or more
    counts: np.ndarray  # the number of images for each key
    images: int
    no_repeat: int  # the smallest n-gram size that captions seldom repeat, or 0
    doubled_ids: list[int] | None = None  # tokens that follow themselves; format 1 has none

    @classmethod
    def from_pools(cls, pools: Iterable[Pool], min_unit_count: int = 2) -> Self:
        """Omits n-grams of fewer than `min_unit_count` units, because a hash can be inverted."""
        counter = _NgramCounter(min_unit_count)
        caption_count, repeating_counts = 0, np.zeros(len(REPEAT_SIZES))
        token_counts: Counter[int] = Counter()
        doubled_counts: Counter[int] = Counter()
        for pool in pools:
            counter.add_pool(pool)
            token_counts.update(pool.tokens.tolist())
            doubled_counts.update(_list_doubled_tokens(pool))
            caption_count += len(pool.lengths)
            repeating_counts += list(_count_repeating_captions(pool))
        sizes = np.array(REPEAT_SIZES)[repeating_counts <= MAX_REPEATING_FRACTION * caption_count]
        doubled_ids = [
            token
            for token, count in sorted(doubled_counts.items())
            if count >= MIN_DOUBLED_FRACTION * token_counts[token]
        ]
        no_repeat = int(sizes[0]) if sizes.size else 0
        return cls(*counter.select_shared(), counter.image_count, no_repeat, doubled_ids)

    def to_arrays(self) -> dict[str, np.ndarray]:
        values = {name: value for name, value in vars(self).items() if value is not None}
        return {f"phrases/{name}": np.asarray(value) for name, value in values.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        keys, counts, images, no_repeat = (
            arrays[f"phrases/{name}"] for name in ("keys", "counts", "images", "no_repeat")
        )
        stored_ids = arrays.get("phrases/doubled_ids")
        doubled_ids = None if stored_ids is None else stored_ids.tolist()
        return cls(keys, counts, int(images), int(no_repeat), doubled_ids)

    def build_cider(self) -> Cider:
        return Cider(self.keys, self.counts, self.images)


class _NgramCounter:
    """Counts each n-gram's images, and its units up to `min_unit_count`, in bounded memory."""

    def __init__(self, min_unit_count: int) -> None:
        self.image_count = 0
        self._keys: np.ndarray = np.zeros(0, np.int64)
        self._counts: np.ndarray = np.zeros(0)
        # [min_unit_count, keys]: each key's smallest distinct unit ids, padded with NO_UNIT.
        self._unit_ids: np.ndarray = np.zeros((min_unit_count, 0), np.int32)

    def add_pool(self, pool: Pool) -> None:
        new_keys, image_indices = _hash_ngrams_by_image(pool)
        new_unit_ids = (
            image_indices + self.image_count
            if pool.unit_ids is None
            else pool.unit_ids[image_indices]
        )
        keys, rows = np.unique(np.concatenate([self._keys, new_keys]), return_inverse=True)
        counts = np.bincount(rows, np.concatenate([self._counts, np.ones(len(new_keys))]))

        old_rows, new_rows = np.split(rows, [len(self._keys)])
        rows = np.concatenate([*[old_rows] * len(self._unit_ids), new_rows])
        candidates = np.concatenate([*self._unit_ids, new_unit_ids], dtype=np.int32)
        unit_ids = np.full((len(self._unit_ids), len(keys)), NO_UNIT, np.int32)
        for minima in unit_ids:
            np.minimum.at(minima, rows, candidates)
            candidates[candidates == minima[rows]] = NO_UNIT

        kept = _select_most_frequent(counts, MAX_COUNTED_NGRAMS)
        self._keys, self._counts, self._unit_ids = keys[kept], counts[kept], unit_ids[:, kept]
        self.image_count += len(pool.features)

    def select_shared(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns keys and image counts. CIDEr-D weights an absent n-gram as one of one image."""
        is_shared = (self._counts > 1) & (self._unit_ids[-1] != NO_UNIT)
        keys, counts = self._keys[is_shared], self._counts[is_shared]
        kept = _select_most_frequent(counts, MAX_STORED_NGRAMS)
        return keys[kept], counts[kept].astype(np.int32)


def _select_most_frequent(counts: np.ndarray, limit: int) -> np.ndarray | slice:
    if len(counts) <= limit:
        return slice(None)
    return np.sort(np.argsort(-counts, kind="stable")[:limit])


def _hash_ngrams_by_image(pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    """Returns the key and the image index of each distinct pair of an n-gram and an image."""
    ends = np.cumsum(pool.lengths)
    separator = [END] + [PADDING] * (MAX_ORDER - 1)  # so that no n-gram spans two captions
    stream = np.insert(pool.tokens, np.repeat(ends, MAX_ORDER), np.tile(separator, len(ends)))
    keys = np.where(stream != PADDING, hash_ngrams(stream).numpy(), 0)  # [MAX_ORDER, positions]
    image_indices = np.broadcast_to(
        np.repeat(pool.image_indices, pool.lengths + MAX_ORDER), keys.shape
    )
    keys, image_indices = keys[keys != 0], image_indices[keys != 0]
    distinct = np.unique(keys + image_indices, return_index=True)[1]
    return keys[distinct], image_indices[distinct]


def _list_doubled_tokens(pool: Pool) -> list[int]:
    caption_indices = np.repeat(np.arange(len(pool.lengths)), pool.lengths)
    is_doubled = (np.diff(pool.tokens) == 0) & (np.diff(caption_indices) == 0)
    return pool.tokens[1:][is_doubled].tolist()


def _count_repeating_captions(pool: Pool) -> Iterator[int]:
    """Yields for each of `REPEAT_SIZES` the number of captions that repeat such an n-gram."""
    caption_indices = np.repeat(np.arange(len(pool.lengths)), pool.lengths)
    ngram_ids, starts = caption_indices, np.arange(len(caption_indices))
    for size in range(1, REPEAT_SIZES.stop):
        last = np.minimum(starts + size - 1, len(caption_indices) - 1)
        is_valid = (last == starts + size - 1) & (caption_indices[last] == caption_indices[starts])
        is_valid &= pool.tokens[last] >= FIRST_WORD
        extended = (ngram_ids << 31 | pool.tokens[last])[is_valid]
        _, ngram_ids, counts = np.unique(extended, return_inverse=True, return_counts=True)
        is_repeated = counts[ngram_ids] > 1
        ngram_ids, starts = ngram_ids[is_repeated], starts[is_valid][is_repeated]
        if size in REPEAT_SIZES:
            yield len(np.unique(caption_indices[starts]))
