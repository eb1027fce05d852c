"""The decoder of every recipe: maps image features and previous tokens to next-token logits."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf
from keras.initializers import RandomNormal

from tfcap.layers.attention import AttentionMemory, GridAttention
from tfcap.layers.cells import State
from tfcap.layers.dropout import apply_dropout, draw_dropout_mask
from tfcap.layers.fusion_rnn import FusionRNN
from tfcap.layers.products import apply_affine, apply_output_affine
from tfcap.layers.recurrent import split_states
from tfcap.settings.feature_layout import get_feature_shape, get_grid, get_pooled
from tfcap.settings.model import IMAGE_INPUTS
from tfcap.text.tokens import PADDING, START, UNKNOWN

# Tied embeddings need a small norm as an output kernel. As inputs, they are scaled to the image's.
TIED_INPUT_SCALE = 8


class ImageContext(NamedTuple):
    """The decoder's projections of the images. Each tensor has one row per image."""

    recurrent: State  # before the start token
    context: list[tf.Tensor]  # added to every input, if `image_input` is "every_step"
    memory: AttentionMemory | None


class SearchTables(NamedTuple):
    """The tensors of a search that depend only on the weights."""

    word_projections: list[tf.Tensor]  # per branch, [vocabulary, gates]
    output_kernel: tf.Tensor
    output_bias: tf.Tensor


class DecoderState(NamedTuple):
    recurrent: State
    image_indices: tf.Tensor  # [batch], in ascending order


@keras.saving.register_keras_serializable("tfcap")
class Decoder(keras.layers.Layer):
    """Embeds words, conditions `rnn` on the image, and returns the next word's logits.

    Args:
        rnn: Any model of either paper is a `FusionRNN`; a vanilla LSTM has one branch of one cell.
        image_input: The image's projection is each cell's output before the first word
            ("initial_state"), the input before the start token ("first_input"), or added to
            every word's vector ("every_step").
        dropout: The dropout rate before and after `rnn`, in training.
        feature_dropout: The dropout rate of the image features.
        word_dropout: The fraction of input words replaced by the unknown token.
        attention: Attends over the image's grid, and adds the result to each output of `rnn`.
            An image's features are then its pooled vector, followed by one vector per cell.
        tie_embeddings: Uses the embeddings as the output kernel, if `rnn`'s output has their size.
    """

    def __init__(
        self,
        rnn: FusionRNN,
        vocabulary_size: int,
        feature_size: int,
        embedding_size: int,
        image_input: str = "every_step",
        dropout: float = 0.0,
        feature_dropout: float = 0.0,
        word_dropout: float = 0.0,
        seed: int | None = None,
        attention: GridAttention | None = None,
        tie_embeddings: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})  # Features are centred in float32.
        if image_input not in IMAGE_INPUTS:
            raise ValueError(f"image_input must be one of {IMAGE_INPUTS}, not {image_input!r}.")
        self.rnn, self.attention = rnn, attention
        self.tie_embeddings = tie_embeddings and rnn.output_size == embedding_size
        self.feature_shape = get_feature_shape(feature_size, attention.cells if attention else 0)
        self.vocabulary_size, self.feature_size = vocabulary_size, feature_size
        self.embedding_size, self.image_input = embedding_size, image_input
        self.dropout, self.feature_dropout = dropout, feature_dropout
        self.word_dropout, self.seed = word_dropout, seed
        self.input_scale = TIED_INPUT_SCALE if self.tie_embeddings else 1
        self.seeds = keras.random.SeedGenerator(seed)
        self.build()

    def build(self, *_: Sequence[int]) -> None:
        if self.built:
            return
        words, features = self.vocabulary_size, self.feature_size
        image_size = self.embedding_size
        if self.image_input == "initial_state":
            image_size = max(self.rnn.state_size)

        def add_weight(name: str, shape: tuple, initializer: Any, **options: Any) -> Any:
            return self.add_weight(shape, initializer, autocast=False, name=name, **options)

        statistic = {"trainable": False, "dtype": "float32"}
        self.feature_mean = add_weight("feature_mean", self.feature_shape, "zeros", **statistic)
        self.feature_scale = add_weight("feature_scale", self.feature_shape, "ones", **statistic)
        initializer = RandomNormal(stddev=features**-0.5)
        self.image_kernel = add_weight("image_kernel", (features, image_size), initializer)
        self.image_bias = add_weight("image_bias", (image_size,), "zeros")
        initializer = RandomNormal(stddev=0.5 / self.input_scale)
        self.embeddings = add_weight("embeddings", (words, self.embedding_size), initializer)
        self.rnn.build((None, None, self.embedding_size))
        outputs = self.rnn.output_size
        if self.attention and not self.attention.built:
            self.attention.build((None, outputs), (None, features))
        if not self.tie_embeddings:
            initializer = RandomNormal(stddev=0.02)
            self.output_kernel = add_weight("output_kernel", (outputs, words), initializer)
        self.output_bias = add_weight("output_bias", (words,), "zeros")

    def initialize_output_bias(self, token_counts: np.ndarray) -> None:
        """Sets the output bias to the tokens' log-frequencies, so training need not learn them."""
        self.output_bias.assign(np.log((token_counts + 1) / (token_counts.max() + 1)))

    def set_feature_statistics(self, mean: np.ndarray, variance: np.ndarray) -> None:
        """Sets the mean and the scale by which features are standardized."""
        mean, variance = mean.reshape(self.feature_shape), variance.reshape(self.feature_shape)
        self.feature_mean.assign(mean)
        self.feature_scale.assign(compute_standardization_scale(variance))

    def call(
        self, inputs: tf.Tensor, slots: tf.Tensor, features: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        """Returns float32 logits [time, rows, vocabulary] for captions packed into rows.

        Args:
            inputs: Token ids [time, rows]. A start token begins each caption.
            slots: [time, rows], the row of `features` that holds each position's image.
            features: [slots, feature size], or with attention [slots, 1 + cells, feature size].
        """
        outputs, *_ = self._scan_captions(inputs, slots, features, training)
        with tf.name_scope("output"):
            kernel, bias = self._get_output_weights()
            outputs = self._apply_dropout(outputs, training)
            return apply_output_affine(outputs, kernel, bias, self.tie_embeddings)

    def compute_attention_maps(
        self, inputs: tf.Tensor, slots: tf.Tensor, features: tf.Tensor
    ) -> tf.Tensor:
        """Returns the attention weights of each of `call`'s positions: [time, rows, cells]."""
        return self._scan_captions(inputs, slots, features, training=False)[1]

    def compute_ablated_logits(
        self, inputs: tf.Tensor, slots: tf.Tensor, features: tf.Tensor
    ) -> list[tf.Tensor]:
        """Returns `call`'s logits, then those without each branch, then without attention."""
        outputs, _, fused = self._scan_captions(inputs, slots, features, training=False)
        sizes = [branch.output_size for branch in self.rnn.branches]
        masks = np.repeat(np.eye(len(sizes)), sizes, axis=1)  # [branches, units]
        ablated = [outputs - fused * self._cast(mask) for mask in masks]
        variants = [outputs, *ablated, *([fused] if self.attention else [])]
        kernel, bias = self._get_output_weights()
        return [apply_output_affine(x, kernel, bias, self.tie_embeddings) for x in variants]

    def _scan_captions(
        self, inputs: tf.Tensor, slots: tf.Tensor, features: tf.Tensor, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor | None, tf.Tensor]:
        """Returns the outputs, the maps, and the outputs before attention."""
        time = tf.shape(inputs)[0]
        query_indices = slots * time + tf.range(time)[:, None]
        query_indices = tf.where(tf.equal(inputs, PADDING), -1, query_indices)
        restarts = tf.equal(inputs, START)
        if training and self.word_dropout:
            is_dropped = draw_dropout_mask(tf.shape(inputs), self.word_dropout, self.seeds)
            inputs = tf.where(is_dropped & ~restarts, UNKNOWN, inputs)
        images = self._project_images(features, training)
        states, context = tf.nest.map_structure(lambda part: tf.gather(part, slots), images[:2])
        vectors = sum(context, self._scale_embeddings(tf.gather(self.embeddings.value, inputs)))
        with tf.name_scope("recurrence"):
            outputs = self.rnn.scan(self._apply_dropout(vectors, training), restarts, states)
        return *self._apply_attention(outputs, images.memory, query_indices, time), outputs

    def compute_search_tables(self) -> SearchTables:
        vectors = self._scale_embeddings(self.embeddings.value)
        kernel, bias = self._get_output_weights()
        word_projections = [cell.project_inputs(vectors) for cell in self.rnn.get_input_cells()]
        kernel = tf.transpose(kernel) if self.tie_embeddings else kernel
        return SearchTables(word_projections, kernel, bias)

    def start_search(
        self, features: tf.Tensor, tables: SearchTables | None = None
    ) -> tuple[Callable, DecoderState]:
        """Returns a search's step function, and the state before the start token.

        The step maps words [batch] and a state to the next word's logits and the next state.
        `tables` can be reused between searches while the weights are unchanged.
        """
        word_projections, kernel, bias = tables or self.compute_search_tables()
        images = self._project_images(features, training=False)
        image_projections = [
            [tf.matmul(image, cell.cast_weight(cell.kernel)) for image in images.context]
            for cell in self.rnn.get_input_cells()
        ]

        def compute_step(words: tf.Tensor, state: DecoderState) -> tuple[tf.Tensor, DecoderState]:
            indices = state.image_indices
            projected = [
                sum((tf.gather(term, indices) for term in context), tf.gather(table, words))
                for table, context in zip(word_projections, image_projections, strict=True)
            ]
            outputs, recurrent = self.rnn.advance_states(projected, state.recurrent)
            if images.memory:
                offsets = tf.range(tf.size(words)) - tf.searchsorted(indices, indices)
                width = tf.reduce_max(offsets) + 1  # queries per image
                query_indices = indices * width + offsets
                outputs, _ = self._apply_attention(outputs, images.memory, query_indices, width)
            return tf.nn.bias_add(outputs @ kernel, bias), DecoderState(recurrent, indices)

        return compute_step, DecoderState(images.recurrent, tf.range(tf.shape(features)[0]))

    def _project_images(self, features: tf.Tensor, training: bool) -> ImageContext:
        features = tf.reshape(features, [-1, *self.feature_shape])
        features = self._cast((features - self.feature_mean) * self.feature_scale)
        features = apply_dropout(features, self.feature_dropout * training, self.seeds)
        memory = self.attention.build_memory(get_grid(features)) if self.attention else None
        kernel, bias = self._cast(self.image_kernel), self._cast(self.image_bias)
        image = apply_affine(get_pooled(features), kernel, bias)
        recurrent, context = self.rnn.create_zero_states(tf.shape(features)[0]), []
        if self.image_input == "every_step":
            context = [image]
        elif self.image_input == "first_input":
            recurrent = self.rnn.step(self._apply_dropout(image, training), recurrent)[1]
        else:
            cells = [cell for branch in self.rnn.branches for cell in branch.cells]
            pairs = split_states(recurrent, cells)
            recurrent = [x for cell, (_, *rest) in pairs for x in (image[:, : cell.units], *rest)]
        return ImageContext(recurrent, context, memory)

    def _scale_embeddings(self, vectors: tf.Tensor) -> tf.Tensor:
        return self._cast(vectors * self.input_scale)

    def _apply_dropout(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        return apply_dropout(x, self.dropout * training, self.seeds)

    def _apply_attention(
        self,
        outputs: tf.Tensor,
        memory: AttentionMemory | None,
        query_indices: tf.Tensor,
        queries_per_image: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        if not (self.attention and memory):
            return outputs, None
        reads, maps = self.attention.read_memory(outputs, memory, query_indices, queries_per_image)
        return outputs + reads, maps

    def _get_output_weights(self) -> list[tf.Tensor]:
        kernel = self.embeddings if self.tie_embeddings else self.output_kernel
        return [self._cast(kernel), self._cast(self.output_bias)]

    def _cast(self, x: tf.Tensor | keras.Variable) -> tf.Tensor:
        return tf.cast(x, self.compute_dtype)

    def get_named_weights(self) -> dict[str, keras.Variable]:
        """Names the weights by position, since Keras's paths depend on the layers built before."""
        prefixes = {
            id(weight): f"branch{branch_index}/cell{cell_index}/"
            for branch_index, branch in enumerate(self.rnn.branches)
            for cell_index, cell in enumerate(branch.cells)
            for weight in cell.weights
        }
        return {prefixes.get(id(weight), "") + weight.name: weight for weight in self.weights}

    def get_config(self) -> dict[str, Any]:
        names = ["vocabulary_size", "feature_size", "embedding_size", "image_input", "seed"]
        names += ["dropout", "feature_dropout", "word_dropout", "tie_embeddings"]
        config = {name: getattr(self, name) for name in names}
        layers = {"rnn": self.rnn, "attention": self.attention}
        return super().get_config() | config | keras.saving.serialize_keras_object(layers)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        layers = {name: config[name] for name in ("rnn", "attention")}
        return cls(**config | keras.saving.deserialize_keras_object(layers))


def compute_standardization_scale(variance: np.ndarray) -> np.ndarray:
    """Returns 1 / standard deviation, with a floor so that constant features are not amplified."""
    floor = 0.01 * variance.mean(-1, keepdims=True) + 1e-12
    return (variance + floor) ** -0.5
