"""Self-critical training (Rennie et al., 2017): policy gradients with CIDEr-D as the reward."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfcap.layers import Decoder
from tfcap.records.batches import Batch, BatchShape, pack_pool
from tfcap.records.tfrecords import Pool
from tfcap.runtime.cluster import Cluster
from tfcap.search import Sampler, SearchRules, sample_captions
from tfcap.search.cider import Cider
from tfcap.text.tokens import END, FIRST_WORD, START

SAMPLES_PER_IMAGE = 5  # A sample's baseline is the mean reward of the others.
BATCHES_PER_GROUP = 4  # They are sampled together, so that they pack tightly.


class SelfCriticalSampler:
    """Builds batches of sampled captions, each weighted by its advantage in CIDEr-D."""

    def __init__(
        self, decoder: Decoder, cider: Cider, max_length: int, temperature: float, cluster: Cluster
    ) -> None:
        self._decoder, self._max_length, self._cluster = decoder, max_length, cluster

        def sample_and_score(features: tf.Tensor, references: tf.Tensor, seeds: tf.Tensor) -> tuple:
            start = *decoder.start_search(features), SearchRules(max_length + 1)
            tokens = sample_captions(*start, SAMPLES_PER_IMAGE, Sampler(temperature), seeds).tokens
            return tokens, cider(tokens, references)

        specs = [([None, None], tf.float32), ([None, None, None], tf.int32), ([None, 2], tf.int32)]
        signature = [tf.TensorSpec(*spec) for spec in specs]
        self._sample_and_score = tf.function(sample_and_score, signature, autograph=False)

    def sample_batches(
        self, pool: Pool, shape: BatchShape, seed: tuple[int, ...]
    ) -> Iterator[Batch]:
        rng = np.random.default_rng(seed)
        features = self._apply_feature_dropout(pool.features, rng)
        seeds = rng.integers(2**31, size=(len(features), 2), dtype=np.int32)
        tokens, rewards = self._sample_on_workers(features, pad_references(pool), seeds)
        advantages = rewards - rewards.mean(axis=1, keepdims=True)
        advantages *= SAMPLES_PER_IMAGE / (SAMPLES_PER_IMAGE - 1)

        # The search, not the model, ended a sample that exceeds `max_length`, so its weight is 0.
        is_word = tokens >= FIRST_WORD
        advantages[is_word.sum(axis=-1) > self._max_length] = 0
        is_word[..., self._max_length :] = False
        image_indices = np.repeat(np.arange(len(features)), SAMPLES_PER_IMAGE)
        lengths = is_word.sum(axis=-1).ravel()
        samples = Pool(features, image_indices, lengths, tokens[is_word], advantages.ravel())
        # A sample may be shorter than every training caption, and still needs a slot.
        yield from pack_pool(samples, shape._replace(slots=max(shape.slots, shape.time // 2)), rng)

    def _sample_on_workers(self, *image_arrays: np.ndarray) -> list[np.ndarray]:
        """Each worker samples for its shard of the images, and all get the tokens and rewards."""
        cluster = self._cluster
        shard = (np.array_split(array, cluster.size)[cluster.rank] for array in image_arrays)
        tokens, rewards = map(np.asarray, self._sample_and_score(*shard))
        tokens = np.pad(tokens, [[0, 0], [0, 0], [0, self._max_length + 2 - tokens.shape[2]]])
        shards = cluster.gather({"tokens": tokens, "rewards": rewards})
        return [np.concatenate([shard[name] for shard in shards]) for name in ("tokens", "rewards")]

    def _apply_feature_dropout(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Runs outside the decoder, so that sampling and the gradient use the same mask."""
        mean, rate = self._decoder.feature_mean.numpy().ravel(), self._decoder.feature_dropout
        is_kept = rng.random(features.shape, np.float32) >= rate
        return mean + (features - mean) * is_kept / np.float32(1 - rate)


def compute_sampling_logits(decoder: Decoder, batch: Batch, temperature: float) -> tf.Tensor:
    """Returns the logits of exactly the distribution that the samples were drawn from.

    Under any other, negative weights make the loss unbounded below. For example, the model would
    learn to predict the unknown token, since no sample contains it.
    """
    logits = decoder(batch.inputs, batch.slots, batch.features) / temperature
    ids, is_first = tf.range(logits.shape[-1]), tf.equal(batch.inputs, START)[..., None]
    is_allowed = (ids >= FIRST_WORD) | (tf.equal(ids, END) & ~is_first)
    return tf.where(is_allowed, logits, -1e4)


def iterate_sampling_groups(pools: Iterator[Pool], batch_size: int) -> Iterator[Pool]:
    """Splits `pools` into the groups of images that are sampled together."""
    group_size = max(batch_size * BATCHES_PER_GROUP // SAMPLES_PER_IMAGE, 1)
    for pool in pools:
        token_offsets = np.concatenate([[0], np.cumsum(pool.lengths)])
        for first_image in range(0, len(pool.features), group_size):
            start, stop = np.searchsorted(
                pool.image_indices, [first_image, first_image + group_size]
            )
            yield Pool(
                pool.features[first_image : first_image + group_size],
                pool.image_indices[start:stop] - first_image,
                pool.lengths[start:stop],
                pool.tokens[token_offsets[start] : token_offsets[stop]],
            )


def pad_references(pool: Pool) -> np.ndarray:
    """Returns each image's captions with their end tokens, padded: [images, captions, time]."""
    caption_indices = np.arange(len(pool.image_indices)) - np.searchsorted(
        pool.image_indices, pool.image_indices
    )
    rows = np.zeros((len(pool.lengths), pool.lengths.max() + 1), np.int32)
    rows[np.arange(rows.shape[1]) < pool.lengths[:, None]] = pool.tokens
    rows[np.arange(len(rows)), pool.lengths] = END
    references = np.zeros((len(pool.features), caption_indices.max() + 1, rows.shape[1]), np.int32)
    references[pool.image_indices, caption_indices] = rows
    return references
