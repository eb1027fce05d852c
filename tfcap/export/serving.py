"""The served graph: preprocessing, encoder, search and vocabulary, in standard TensorFlow ops."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

import tensorflow as tf

from tfcap.encoders.base import IMAGE_BYTES, Encoder
from tfcap.encoders.pretrained import resolve_encoder
from tfcap.models.caption_model import CaptionModel

type Outputs = dict[str, tf.Tensor]


class ServingGraph:
    """Holds the signatures as `tf.function`s. Without an encoder, it has only `from_features`."""

    def __init__(self, model: CaptionModel, encoder: Encoder | None) -> None:
        def caption_features(features: tf.Tensor) -> Outputs:
            captions, scores = model.search_n_best(features)
            return {"caption": captions[:, 0], "score": scores[:, 0]}

        self.variables = [weight.value for weight in model.decoder.weights]
        self.variables += model.tables.variables
        self.variables += [weight.value for weight in model.scorer.weights] if model.scorer else []
        self.signatures = {"from_features": _define_function(caption_features, model.feature_spec)}
        if encoder is None:
            return
        encode_images = _define_function(encoder.encode_files, IMAGE_BYTES)

        def caption_images(image_bytes: tf.Tensor) -> Outputs:
            return caption_features(encode_images(image_bytes))

        def search_n_best(image_bytes: tf.Tensor) -> Outputs:
            captions, scores = model.search_n_best(encode_images(image_bytes))
            return {"captions": captions, "scores": scores}

        self.variables += encoder.variables
        self.signatures["serving_default"] = _define_function(caption_images, IMAGE_BYTES)
        self.signatures["n_best"] = _define_function(search_n_best, IMAGE_BYTES)

    @classmethod
    def from_model(cls, model: CaptionModel, encoder_weights: Path | None = None) -> Self:
        """Joins the model to the encoder that it was trained with, if the run records one."""
        record = model.manifest.encoder
        pretrained = resolve_encoder(model.settings, record, encoder_weights) if record else None
        return cls(model, pretrained.load(model.precision) if pretrained else None)


def _define_function(function: Callable, spec: tf.TensorSpec) -> Callable:
    return tf.function(function, input_signature=[spec], autograph=False)
