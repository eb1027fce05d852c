"""Ranks a split's images for each caption, and its captions for each image."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.sparse import csr_array

from tfcap.metrics.scores import tokenize_for_scoring
from tfcap.models.scorer import Scorer
from tfcap.records.batches import BatchShape, pack_captions
from tfcap.records.tfrecords import Records

RECALL_CUTOFFS = (1, 5, 10)
BATCH_SIZE, MAX_SCORES_PER_CHUNK = 500, 1 << 24


class PairRanks(NamedTuple):
    """Compares each positive pair with the negative candidates of its query."""

    ranks: np.ndarray  # from 1; a negative wins a tie
    scores: np.ndarray
    best_negatives: np.ndarray
    best_negative_scores: np.ndarray


def compute_ranks(
    queries: np.ndarray,
    candidates: np.ndarray,
    query_indices: np.ndarray,
    candidate_indices: np.ndarray,
) -> PairRanks:
    """`query_indices[n]` and `candidate_indices[n]` are a positive pair. An index may repeat."""
    pair_count, shape = len(query_indices), (len(queries), len(candidates))
    is_positive = csr_array((np.ones(pair_count, bool), (query_indices, candidate_indices)), shape)
    chunks, chunk_size = [], max(MAX_SCORES_PER_CHUNK // len(candidates), 1)
    for start in range(0, pair_count, chunk_size):
        pairs = slice(start, start + chunk_size)
        scores = queries[query_indices[pairs]] @ candidates.T
        pair_scores = scores[np.arange(len(scores)), candidate_indices[pairs]]
        scores[is_positive[query_indices[pairs]].nonzero()] = -np.inf
        ranks = 1 + np.count_nonzero(scores >= pair_scores[:, None], axis=1)
        chunks.append((ranks, pair_scores, scores.argmax(axis=1), scores.max(axis=1)))
    return PairRanks(*map(np.concatenate, zip(*chunks, strict=True)))


class Retrieval:
    """Evaluates the scorer's current weights at each call.

    Captions with the same words are one sentence, which is positive for each image that has it.
    """

    def __init__(self, scorer: Scorer, records: Records) -> None:
        self._scorer, self._records = scorer, records
        references = list(records.iterate_references())
        self.image_names = np.array([reference.image for reference in references], object)
        self._captions = [caption for reference in references for caption in reference.captions]
        caption_counts = [len(reference.captions) for reference in references]
        self._image_indices = np.repeat(np.arange(len(references)), caption_counts)  # [captions]
        sentences = np.array(tokenize_for_scoring(self._captions), object)
        self._sentence_indices = pd.factorize(sentences)[0]  # [captions]
        lengths = records.read_lengths()
        self._shape = BatchShape.from_lengths(lengths, min(BATCH_SIZE, len(lengths)))
        self._embed_sentences = tf.function(
            scorer.embed_sentences, jit_compile=True, autograph=False
        )

    def compute_recalls(self) -> dict[str, float]:
        """Returns the fraction of queries with a positive among the first 1, 5 and 10."""
        images, sentences = self._compute_embeddings()
        directions = {
            "image_to_caption": (images, sentences, self._image_indices, self._sentence_indices),
            "caption_to_image": (sentences, images, self._sentence_indices, self._image_indices),
        }
        recalls: dict[str, float] = {}
        for direction, (queries, candidates, query_indices, positives) in directions.items():
            ranks = compute_ranks(queries, candidates, query_indices, positives).ranks
            best_ranks = pd.Series(ranks).groupby(query_indices).min()
            for cutoff in RECALL_CUTOFFS:
                recalls[f"{direction}_r{cutoff}"] = float((best_ranks <= cutoff).mean())
        return recalls

    def rank_pairs(self) -> pd.DataFrame:
        """Sorts the pairs by cosine, which finds more mismatched captions than the rank does."""
        images, sentences = self._compute_embeddings()
        result = compute_ranks(sentences, images, self._sentence_indices, self._image_indices)
        has_negative = np.isfinite(result.best_negative_scores)
        negative_names = self.image_names[result.best_negatives]
        columns = {
            "image": self.image_names[self._image_indices],
            "caption": self._captions,
            "rank": result.ranks,
            "score": result.scores,
            "best_other_image": np.where(has_negative, negative_names, None),
            "best_other_score": np.where(has_negative, result.best_negative_scores, np.nan),
        }
        return pd.DataFrame(columns).sort_values("score", kind="stable")

    def _compute_embeddings(self) -> tuple[np.ndarray, np.ndarray]:
        scorer, images, caption_offset = self._scorer, [], 0
        sentences = np.empty((self._sentence_indices.max() + 1, scorer.rnn.units), np.float32)
        for pool in self._records.iterate_pools():
            pooled_features = scorer.feature_layout.get_pooled_from_flat(pool.features)
            images.append(scorer.embed_images(pooled_features).numpy())
            for batch in pack_captions(pool, self._shape, np.random.default_rng(0)):
                vectors = self._embed_sentences(batch.inputs, batch.slots, batch.slot_count)
                indices = self._sentence_indices[caption_offset + batch.caption_indices]
                sentences[indices] = vectors.numpy()[: len(indices)]
            caption_offset += len(pool.lengths)
        return np.concatenate(images), sentences
