"""Embeds images and sentences in one space, where their cosine measures how well they match."""

from dataclasses import asdict
from typing import Self

import keras
import tensorflow as tf

from tfcap.errors import UserError
from tfcap.layers import BidirectionalRNN
from tfcap.layers.dropout import apply_dropout, draw_dropout_mask
from tfcap.layers.products import apply_affine
from tfcap.models.seeding import seed_initializers
from tfcap.runs.directory import RunDirectory
from tfcap.settings.feature_layout import get_pooled
from tfcap.settings.scorer import ScorerSettings
from tfcap.storage import snapshots
from tfcap.text.tokens import END, FIRST_WORD, PADDING, START, UNKNOWN


class Scorer(keras.layers.Layer):
    """A scorer for the run's vocabulary and features. Of a grid it uses the pooled vector."""

    def __init__(self, run: RunDirectory, settings: ScorerSettings, dtype: str = "float32") -> None:
        super().__init__(dtype=dtype)
        manifest = run.read_manifest()
        self.settings, self.run_identity = settings, manifest.identity
        self.feature_layout = manifest.feature_layout
        self.seeds = keras.random.SeedGenerator(settings.seed)
        with seed_initializers(settings.seed):
            self._create_weights(FIRST_WORD + len(run.read_vocabulary()), dtype)

    def _create_weights(self, vocabulary_size: int, dtype: str) -> None:
        settings, size = self.settings, self.feature_layout.vector_size
        self.feature_mean = self.add_weight((size,), "zeros", trainable=False, name="feature_mean")
        self.feature_scale = self.add_weight((size,), "ones", trainable=False, name="feature_scale")
        self.image_kernel = self.add_weight((size, settings.hidden_size), name="image_kernel")
        self.image_bias = self.add_weight((settings.hidden_size,), "zeros", name="image_bias")
        initializer = keras.initializers.RandomNormal(stddev=0.05)
        shape = vocabulary_size, settings.embedding_size
        self.embeddings = self.add_weight(shape, initializer, name="words")
        self.rnn = BidirectionalRNN(settings.hidden_size, dtype=dtype)
        self.rnn.build((None, None, settings.embedding_size))
        self.built = True

    @classmethod
    def load(cls, run: RunDirectory) -> Self:
        advice = "`tfcap rank` trains one for a run."
        try:
            arrays, notes = snapshots.read_snapshot(run.scorer)
        except FileNotFoundError:
            raise UserError(f"{run.path} has no scorer to rerank with. {advice}") from None
        except snapshots.CorruptSnapshotError as error:
            raise UserError(f"{run.scorer} is damaged. {advice}") from error
        scorer = cls(run, ScorerSettings(**notes["settings"]))
        if notes["run"] != scorer.run_identity:
            raise UserError(f"{run.scorer} belongs to another run. {advice}")
        snapshots.assign_variables(scorer.get_named_weights(), arrays, run.scorer)
        return scorer

    def get_notes(self) -> dict:
        return {"settings": asdict(self.settings), "run": self.run_identity}

    def get_named_weights(self) -> dict[str, keras.Variable]:
        cells = zip(("forward/", "backward/"), self.rnn.cells, strict=True)
        prefixes = {id(weight): prefix for prefix, cell in cells for weight in cell.weights}
        return {prefixes.get(id(weight), "") + weight.name: weight for weight in self.weights}

    def embed_images(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Maps pooled features [images, vector size] to unit vectors."""
        features = (features - self.feature_mean) * self.feature_scale
        features = apply_dropout(features, self.settings.feature_dropout * training, self.seeds)
        factors = (features, self.image_kernel, self.image_bias)
        vectors = apply_affine(*(tf.cast(factor, self.compute_dtype) for factor in factors))
        return tf.math.l2_normalize(tf.cast(vectors, tf.float32), axis=-1)

    def embed_sentences(
        self, inputs: tf.Tensor, slots: tf.Tensor, slot_count: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        """Maps packed sentences, as in a `Batch`, to a unit vector for each slot."""
        segment_ids = tf.where(tf.equal(inputs, PADDING), -1, slots)
        if training and self.settings.word_dropout:
            is_dropped = draw_dropout_mask(tf.shape(inputs), self.settings.word_dropout, self.seeds)
            inputs = tf.where(is_dropped, UNKNOWN, inputs)
        words = tf.gather(self.embeddings.value, inputs)
        outputs = self.rnn.scan(
            apply_dropout(words, self.settings.dropout * training, self.seeds), segment_ids
        )
        sums = tf.math.unsorted_segment_sum(tf.cast(outputs, tf.float32), segment_ids, slot_count)
        return tf.math.l2_normalize(sums, axis=-1)

    def compute_similarities(self, features: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
        """Returns each image's cosine [batch, width] with its hypotheses [batch, width, time]."""
        batch, width, time = tf.unstack(tf.shape(tokens))
        words = tf.reshape(tf.where(tf.equal(tokens, END), PADDING, tokens), [batch * width, time])
        inputs = tf.transpose(tf.pad(words, [[0, 0], [1, 0]], constant_values=START))
        slots = tf.broadcast_to(tf.range(batch * width), tf.shape(inputs))
        sentences = self.embed_sentences(inputs, slots, batch * width)
        sentences = tf.reshape(sentences, [batch, width, self.settings.hidden_size])
        images = self.embed_images(get_pooled(features))
        return tf.linalg.matvec(sentences, images)
