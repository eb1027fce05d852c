"""The peers' batches, which are ready in memory before the timing starts."""

from typing import NamedTuple

import numpy as np

from tfcap.text.tokens import END, PADDING, START


class Captions(NamedTuple):
    features: np.ndarray  # [captions, feature size]
    words: list[np.ndarray]
    vocabulary_size: int
    weight_count: int  # of tfcap's model, which a peer must match


class PaddedBatch(NamedTuple):
    features: np.ndarray
    inputs: np.ndarray  # [batch, time], the longest first
    targets: np.ndarray


def build_padded_batches(captions: Captions, batch_size: int, by_length: bool) -> list[PaddedBatch]:
    """With `by_length`, a batch holds captions of about one length."""
    rng, lengths = np.random.default_rng(0), np.array(list(map(len, captions.words)))
    order = rng.permutation(len(lengths))
    if by_length:
        order = order[np.argsort(lengths[order], kind="stable")]

    def pad_batch(chunk: np.ndarray) -> PaddedBatch:
        chunk = chunk[np.argsort(-lengths[chunk])]
        inputs, targets = np.full((2, len(chunk), lengths[chunk[0]] + 1), PADDING, np.int32)
        for row, index in enumerate(chunk):
            words = captions.words[index]
            inputs[row, : len(words) + 1] = START, *words
            targets[row, : len(words) + 1] = *words, END
        return PaddedBatch(captions.features[chunk], inputs, targets)

    chunks = np.array_split(order, round(len(order) / batch_size))
    return [pad_batch(chunks[index]) for index in rng.permutation(len(chunks))]
