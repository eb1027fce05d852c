"""Perplexity as NeuralTalk reports it: over all tokens of a split, each end token included."""

import numpy as np
import tensorflow as tf

from tfcap.layers import Ensemble
from tfcap.layers.losses import compute_cross_entropy
from tfcap.records.batches import Batch, BatchShape, iterate_batches
from tfcap.records.tfrecords import Records
from tfcap.runtime.memory import translate_memory_error

BATCH_SIZE = 200


class Perplexity:
    """Evaluates the decoder's current weights at each call. Each batch shape is compiled once."""

    def __init__(self, decoder: Ensemble, records: Records) -> None:
        lengths = records.read_lengths()
        self._records, self._token_count = records, (lengths + 1).sum()
        self._shape = BatchShape.from_lengths(lengths, min(BATCH_SIZE, len(lengths)))

        def compute_loss(batch: Batch) -> tf.Tensor:
            logits = decoder(batch.inputs, batch.slots, batch.features)
            return compute_cross_entropy(logits, batch.targets, batch.weights)[1]

        self._compute_loss = tf.function(compute_loss, jit_compile=True, autograph=False)

    def __call__(self, shuffle_images: bool = False) -> float:
        """With `shuffle_images`, each caption is paired with the image of another caption."""
        batches = iterate_batches(self._records, self._shape)
        if shuffle_images:
            batches = map(_rotate_images, batches)
        with translate_memory_error("Scoring", "--members or --max_vocabulary, in another --out"):
            total_loss = sum(float(self._compute_loss(batch)) for batch in batches)
        with np.errstate(over="ignore"):
            return float(np.exp(total_loss / self._token_count))


def _rotate_images(batch: Batch) -> Batch:
    """Rotates by half of the used slots, because adjacent slots may hold the same image."""
    slot_count = int(batch.slots.max()) + 1
    return batch._replace(slots=(batch.slots + slot_count // 2) % slot_count)
