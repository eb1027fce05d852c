"""Encodes images in full batches only, because the last bits of a feature depend on the batch size.

Otherwise features, and so the trained weights, would depend on where encoding was interrupted.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfcap.encoders.streaming import get_batch_size, map_images
from tfcap.images.limits import ImageError
from tfcap.images.samples import PREPROCESSING_VERSION


def encode_in_full_batches(
    encode: Callable[[tf.Tensor], tf.Tensor],
    files: Mapping[str, Path],
    preprocessing_version: int = PREPROCESSING_VERSION,
) -> Iterator[tuple[str, np.ndarray | ImageError]]:
    """Yields each digest once. Images that shared a batch with an unreadable one come last."""
    batch_size = get_batch_size()

    def encode_batch(batch: tf.Tensor) -> list[tuple[np.ndarray, bool]]:
        """Pairs each image's features with whether the batch was full."""
        return [(features, len(batch) == batch_size) for features in encode(batch).numpy()]

    pending = dict(files)
    for is_last_attempt in (False, True):
        paths = list(pending.values())
        padding = paths[-1:] * (-len(paths) % batch_size)
        results = map_images(encode_batch, paths + padding, preprocessing_version)
        for digest, result in zip(list(pending), results, strict=False):
            if isinstance(result, ImageError) or result[1] or is_last_attempt:
                del pending[digest]
                yield digest, result if isinstance(result, ImageError) else result[0]
