"""A decoder with its vocabulary and search: image features in, caption text out."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfcap.errors import UserError
from tfcap.layers import Decoder, Ensemble, FusionRNN, GridAttention, LSTMCell, RNNCell, StackedRNN
from tfcap.models.cached_tensors import CachedTensors
from tfcap.models.scorer import Scorer
from tfcap.process.progress import create_progress_bar
from tfcap.records.ngrams import NgramStatistics
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory
from tfcap.runs.weights import encode_vocabulary_hash, read_best_weights
from tfcap.runtime.memory import translate_memory_error
from tfcap.runtime.precision import choose_unscaled_precision
from tfcap.search import (
    Hypotheses,
    Sampler,
    SearchRules,
    beam_search,
    rank_by_consensus,
    sample_captions,
)
from tfcap.settings import Settings
from tfcap.settings.feature_layout import FeatureLayout, get_pooled
from tfcap.storage.snapshots import Arrays, assign_variables, get_variable_values
from tfcap.text.tokens import FIRST_WORD, START
from tfcap.text.vocabulary import Vocabulary

HYPOTHESES_PER_BATCH = 1_000
SEARCH_SIZES = "--beam_size or --samples"
SEED_BITS = 24


def build_decoder(
    settings: Settings, vocabulary_size: int, feature_size: int, dtype: str = "float32"
) -> Ensemble:
    """`feature_size` is the flattened size, which includes the grid."""
    model, training, policy = settings.model, settings.training, keras.DTypePolicy(dtype)
    layout = FeatureLayout.from_flat_size(feature_size, model.grid_size)

    def build_branch(cell_name: str) -> StackedRNN:
        cell = LSTMCell if cell_name == "lstm" else partial(RNNCell, activation=model.activation)
        return StackedRNN([cell(model.hidden_size) for _ in range(model.depth)])

    def build_attention() -> GridAttention:
        return GridAttention(layout.cell_count, model.attention_size, dtype=policy)

    def build_member(index: int) -> Decoder:
        return Decoder(
            FusionRNN(list(map(build_branch, model.branches)), model.ratios or None, dtype=policy),
            vocabulary_size,
            layout.vector_size,
            model.embedding_size,
            model.image_input,
            training.dropout,
            training.feature_dropout,
            training.word_dropout,
            training.seed ^ index,
            build_attention() if model.grid_size else None,
            model.tie_embeddings,
            dtype=policy,
        )

    return Ensemble([build_member(index) for index in range(model.members)])


class CaptionModel:
    """Validation, `evaluate`, `caption` and the export all caption through this."""

    def __init__(
        self, run: RunDirectory, ngram_statistics: NgramStatistics, **search_settings: Any
    ) -> None:
        """Builds the run's model with untrained weights."""
        self.manifest, self.ngram_statistics = run.read_manifest(), ngram_statistics
        self.settings = self.manifest.settings.override(**search_settings)
        search = self.settings.search
        self.vocabulary = Vocabulary(run.read_vocabulary())
        self.precision = choose_unscaled_precision(search.caption_precision)
        sizes = len(self.vocabulary), self.manifest.feature_size
        self.decoder = build_decoder(self.settings, *sizes, self.precision)
        self.tables = CachedTensors(self.decoder.compute_search_tables)
        self.rules = SearchRules(
            search.max_length or max(self.manifest.max_words, search.min_length),
            search.min_length,
            ngram_statistics.no_repeat if search.no_repeat < 0 else search.no_repeat,
            forbidden_ids=self.vocabulary.list_style_ids(),
            doubled_ids=ngram_statistics.doubled_ids if search.no_repeat < 0 else None,
        )
        self.feature_spec = tf.TensorSpec([None, *self.decoder.feature_shape], name="features")
        self.scorer: Scorer | None = None
        self.search_hypotheses = tf.function(self.search, [self.feature_spec], autograph=False)
        self.search_n_best = tf.function(self._search_texts, [self.feature_spec], autograph=False)

    @classmethod
    def load(cls, run: RunDirectory, **search_settings: Any) -> Self:
        """Returns the run's model at its best epoch."""
        arrays = read_best_weights(run)
        model = cls(run, NgramStatistics.from_arrays(arrays), **search_settings)
        assign_variables(model.decoder.get_named_weights(), arrays, run.weights)
        if model.settings.search.rerank_weight:
            model.scorer = Scorer.load(run)
        return model

    def assign_weights(self, weights: Mapping[str, keras.Variable]) -> None:
        for name, variable in self.decoder.get_named_weights().items():
            variable.assign(weights[name])
        self.tables.invalidate_cache()

    def to_arrays(self) -> Arrays:
        weights = get_variable_values(self.decoder.get_named_weights())
        return weights | self.ngram_statistics.to_arrays() | encode_vocabulary_hash(self.manifest)

    def search(self, features: tf.Tensor) -> Hypotheses:
        """Returns each image's captions as token ids, best first unless they are samples."""
        hypotheses = self._search_decoder(features)
        if not self.scorer:
            return hypotheses
        similarities = self.scorer.compute_similarities(features, hypotheses.tokens)
        scores = hypotheses.scores + self.settings.search.rerank_weight * similarities
        return Hypotheses(hypotheses.tokens, scores).sort_by_score()

    def _search_decoder(self, features: tf.Tensor) -> Hypotheses:
        settings = self.settings.search
        step, state = self.decoder.start_search(features, self.tables())

        def draw_samples() -> Hypotheses:
            sampler = Sampler(settings.temperature, settings.top_k, settings.top_p)
            seeds = _derive_seeds(features, settings.sample_seed)
            return sample_captions(step, state, self.rules, settings.samples, sampler, seeds)

        if settings.search == "sample":
            return draw_samples()
        if settings.is_greedy:
            return beam_search(step, state, self.rules, 1, 0)
        beam = beam_search(step, state, self.rules, settings.beam_size, settings.length_bonus)
        if settings.search == "beam":
            return beam
        return rank_by_consensus(beam, draw_samples(), self.ngram_statistics.build_cider())

    def _search_texts(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns captions and scores, each [batch, n]."""
        tokens, scores = self.search(features)
        return self.vocabulary.decode(tokens), scores

    def compute_attention_maps(self, features: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
        """Maps `tokens` [batch, time] to their attention weights [batch, time, side, side]."""
        if not (side := self.settings.model.grid_size):
            raise UserError("This model has no attention. Train one with --grid_size=4.")
        maps = self.decoder.compute_attention_maps(*build_decoder_inputs(tokens), features)
        return tf.reshape(tf.transpose(maps, [1, 0, 2]), [*tokens.shape, side, side])

    def search_best_tokens(self, records: Records, is_selected: np.ndarray) -> list[np.ndarray]:
        """Returns the word ids of the best caption, for each selected image in `records`."""
        batches = self.iterate_feature_batches(records, is_selected)
        best = (self.search_hypotheses(features).tokens[:, 0].numpy() for features in batches)
        with translate_memory_error("Captioning", SEARCH_SIZES):
            return [ids[ids >= FIRST_WORD] for batch in best for ids in batch]

    def iterate_feature_batches(
        self, records: Records, is_selected: np.ndarray
    ) -> Iterator[tf.Tensor]:
        """Yields batches whose size suits the search's width, and shows the progress."""
        search = self.settings.search
        width = max(search.beam_size, 0 if search.search == "beam" else search.samples)
        size = max(HYPOTHESES_PER_BATCH // width, 1)
        with create_progress_bar("Captioning", int(is_selected.sum()), "images") as bar:
            for index, flat in enumerate(records.iterate_features(size)):
                if len(selected := flat.numpy()[is_selected[index * size :][:size]]):
                    yield tf.reshape(selected, [-1, *self.decoder.feature_shape])
                    bar.update(len(selected))


def build_decoder_inputs(tokens: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the decoder's inputs and slots, [time, batch], that predict tokens [batch, time]."""
    inputs = tf.transpose(tf.pad(tokens, [[0, 0], [1, 0]], constant_values=START)[:, :-1])
    return inputs, tf.broadcast_to(tf.range(tf.shape(tokens)[0]), tf.shape(inputs))


def _derive_seeds(features: tf.Tensor, seed: int) -> tf.Tensor:
    """Hashes each image by comparisons of its features, which rounding seldom changes."""
    vectors = get_pooled(features)
    bits = tf.cast(vectors[:, : SEED_BITS + 1][:, 1:] > vectors[:, :-1][:, :SEED_BITS], tf.int32)
    hashes = tf.reduce_sum(bits * 2 ** tf.range(bits.shape[1]), axis=1)
    return tf.stack([hashes, tf.fill(tf.shape(hashes), seed)], axis=1)
