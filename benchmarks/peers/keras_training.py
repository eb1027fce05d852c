"""A decoder in stock Keras layers, trained by `fit` on batches of about one length."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from benchmarks.peers.batches import Captions, build_padded_batches
from benchmarks.timing import Task
from tfcap.runtime.precision import get_keras_policy
from tfcap.settings import Settings
from tfcap.text.tokens import PADDING


def build_epoch(settings: Settings, captions: Captions, precision: str, xla: bool) -> Task:
    keras.config.set_dtype_policy(get_keras_policy(precision))
    model = _build_model(settings, captions.vocabulary_size, captions.features.shape[1])
    assert model.count_params() == captions.weight_count, "The peer must be the same model."
    options = {
        "weight_decay": settings.training.weight_decay or None,
        "clipvalue": settings.training.clip_value or None,
    }
    optimizer = (
        keras.optimizers.RMSprop
        if settings.training.optimizer == "rmsprop"
        else keras.optimizers.Adam
    )
    # Keras smooths only one-hot targets, which are slow. The peer omits that and word dropout.
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer(**options), loss, jit_compile=xla)
    batches = _build_dataset(captions, settings.training.batch_size)
    return lambda: model.fit(batches, shuffle=False, verbose=0).history["loss"]


def _build_model(settings: Settings, vocabulary_size: int, feature_size: int) -> keras.Model:
    features, words = keras.Input([feature_size]), keras.Input([None], dtype="int32")
    image = layers.Dropout(settings.training.feature_dropout)(features)
    image = layers.Dense(settings.model.embedding_size)(image)[:, None]
    embedding = layers.ReversibleEmbedding if settings.model.tie_embeddings else layers.Embedding
    embed = embedding(vocabulary_size, settings.model.embedding_size)
    is_image_first = settings.model.image_input == "first_input"
    join = layers.Concatenate(axis=1) if is_image_first else layers.Add()
    inputs = layers.Dropout(settings.training.dropout)(join([image, embed(words)]))

    def build_branch(kind: str) -> keras.KerasTensor:
        x = inputs
        # Padding trails each caption, so the recurrence needs no mask and runs faster without.
        for _ in range(settings.model.depth):
            cell = (layers.LSTM, "tanh") if kind == "lstm" else (layers.SimpleRNN, "relu")
            x = cell[0](settings.model.hidden_size, cell[1], return_sequences=True)(x)
        return x

    fused, *others = map(build_branch, settings.model.branches)
    if others:
        count = len(settings.model.branches)
        ratios = settings.model.ratios or [1 / count] * count
        pairs = zip(ratios, [fused, *others], strict=True)
        fused = layers.Concatenate()([ratio * output for ratio, output in pairs])
    fused = layers.Dropout(settings.training.dropout)(fused[:, 1:] if is_image_first else fused)
    if settings.model.tie_embeddings:
        return keras.Model([features, words], _Bias()(embed(fused, reverse=True)))
    return keras.Model([features, words], layers.Dense(vocabulary_size)(fused))


class _Bias(layers.Layer):
    def build(self, shape: tuple) -> None:
        self.bias = self.add_weight(shape[-1:], "zeros")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return x + self.bias


def _build_dataset(captions: Captions, batch_size: int) -> tf.data.Dataset:
    batches = [
        ((features, inputs), targets, (targets != PADDING).astype(np.float32))
        for features, inputs, targets in build_padded_batches(captions, batch_size, by_length=True)
    ]
    ids = tf.TensorSpec([None, None], tf.int32)
    features = tf.TensorSpec([None, captions.features.shape[1]])
    dataset = tf.data.Dataset.from_generator(
        lambda: batches, output_signature=((features, ids), ids, tf.TensorSpec([None, None]))
    )
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(batches)))
    options = tf.data.Options()
    options.autotune.enabled = False  # as in tfcap: the autotuner can stall an epoch's end
    return dataset.cache().prefetch(2).with_options(options)
