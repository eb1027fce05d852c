"""Explains each generated token: its probability, its attention map and each branch's effect."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfcap.models.caption_model import CaptionModel, build_decoder_inputs
from tfcap.settings import ModelSettings
from tfcap.text.vocabulary import pad_token_ids

TOKENS_PER_BATCH = 2_000


class TokenExplanation(NamedTuple):
    text: str  # with its leading space, if it has one
    probability: float
    gains: list[float]  # per component: the decrease in log-probability when it is ablated
    attention: bytes  # per grid cell: its weight, scaled so that the largest is 255


def get_component_names(settings: ModelSettings) -> list[str]:
    """Names what can be ablated. A single branch without attention cannot."""
    names = [f"Branch {number}, {cell.upper()}" for number, cell in enumerate(settings.branches, 1)]
    names += ["Attention"] if settings.grid_size else []
    return names if len(names) > 1 else []


def explain_tokens(
    model: CaptionModel, features: np.ndarray, captions: Sequence[np.ndarray]
) -> Iterator[list[TokenExplanation]]:
    component_count = len(get_component_names(model.settings.model))
    specs = [model.feature_spec, tf.TensorSpec([None, None], tf.int32)]

    @tf.function(input_signature=specs, autograph=False)
    def score_tokens(features: tf.Tensor, tokens: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns [batch, time, 1 + components] and [batch, time, cells]."""
        inputs, slots = build_decoder_inputs(tokens)
        ablated_logits = model.decoder.compute_ablated_logits(inputs, slots, features)
        log_probabilities = [
            tf.gather(tf.nn.log_softmax(logits), tf.transpose(tokens), batch_dims=2)
            for logits in ablated_logits[: 1 + component_count]
        ]
        maps = tf.zeros([*tf.unstack(tf.shape(inputs)), 0])
        if model.settings.model.grid_size:
            maps = tf.cast(
                model.decoder.compute_attention_maps(inputs, slots, features), tf.float32
            )
        return tf.transpose(log_probabilities, [2, 1, 0]), tf.transpose(maps, [1, 0, 2])

    batch_size = max(TOKENS_PER_BATCH // max(1, *map(len, captions)), 1)
    for start in range(0, len(captions), batch_size):
        batch = captions[start : start + batch_size]
        outputs = score_tokens(features[start : start + batch_size], pad_token_ids(batch))
        log_probabilities, maps = map(np.asarray, outputs)
        maps = np.round(255 * maps / maps.max(axis=-1, keepdims=True, initial=1e-9)).astype("u1")
        for row, texts in enumerate(model.vocabulary.decode_by_token(batch)):
            yield [
                TokenExplanation(
                    text, float(np.exp(full)), (full - np.array(ablated)).tolist(), cells.tobytes()
                )
                for text, (full, *ablated), cells in zip(
                    texts, log_probabilities[row], maps[row], strict=False
                )
            ]
