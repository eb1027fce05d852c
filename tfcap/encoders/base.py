"""The interface of an image encoder: pretrained weights, and a function from pixels to features."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

import numpy as np
import tensorflow as tf
from safetensors import safe_open

from tfcap.encoders.checkpoints import HubCheckpoint
from tfcap.encoders.pixels import decode_pixels
from tfcap.images.samples import PREPROCESSING_VERSION
from tfcap.settings import FULL_IMAGE_SIZE

IMAGE_BYTES = tf.TensorSpec([None], tf.string, name="image_bytes")


class Encoder(tf.Module, ABC):
    """Maps uint8 pixels [batch, size, size, 3] to float32 features in the `FeatureLayout`."""

    checkpoint: ClassVar[HubCheckpoint]

    def __init__(
        self,
        weights: Path,
        precision: str = "float32",
        grid_size: int = 0,
        image_size: int = FULL_IMAGE_SIZE,
        preprocessing_version: int = PREPROCESSING_VERSION,
    ) -> None:
        super().__init__()
        self.grid_size, self.image_size = grid_size, image_size
        self.preprocessing_version = preprocessing_version
        self.compute_dtype = tf.as_dtype(precision)
        with self.checkpoint.open_weights(weights) as tensors:
            self.load_weights(tensors)

    def create_variable(self, array: np.ndarray | tf.Tensor) -> tf.Variable:
        # Constants would load slowly and exceed the 2 GB limit of a graph.
        return tf.Variable(tf.cast(array, self.compute_dtype), trainable=False)

    def encode_files(self, image_bytes: tf.Tensor) -> tf.Tensor:
        """Maps image files, string [batch], to their features."""
        size = self.image_size
        pixels = tf.map_fn(
            lambda contents: decode_pixels(contents, size, self.preprocessing_version),
            image_bytes,
            fn_output_signature=tf.TensorSpec([size, size, 3], tf.uint8),
            parallel_iterations=4,
        )
        return self(pixels)

    @abstractmethod
    def load_weights(self, tensors: safe_open) -> None: ...

    @abstractmethod
    def __call__(self, pixels: tf.Tensor) -> tf.Tensor: ...
