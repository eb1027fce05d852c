"""Provides a data set's features: precomputed, from the cache, or by encoding its images."""

import logging
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import numpy as np

from tfcap.datasets.dataset import Dataset
from tfcap.datasets.image_lookup import locate_files
from tfcap.encoders.pretrained import PretrainedEncoder
from tfcap.errors import UserError
from tfcap.records.feature_cache import FeatureCache

log = logging.getLogger(__name__)

SAMPLE_SIZE = 8
MAX_RELATIVE_DISTANCE = 0.14  # a cosine of 0.99 between vectors of equal norm


def encode_split(
    dataset: Dataset, split: str, pretrained: PretrainedEncoder | None, precision: str
) -> tuple[Dataset, Mapping[str, np.ndarray]]:
    """Returns the data set without its undecodable images, and features by digest."""
    if dataset.features is not None:
        return dataset, dataset.features
    assert pretrained, "Images need an encoder."
    files, cache = dataset.get_paths_by_digest(split), FeatureCache(pretrained, precision)
    failures = cache.fill(files, f"Encoding {split}")
    if len(failures) > len(files) / 2:
        digest, error = next(iter(failures.items()))
        raise UserError(
            f"{len(failures)} of {len(files)} {split} images cannot be decoded "
            f"({files[digest]}: {error}). Copy them again."
        )
    for digest, error in failures.items():
        log.warning("Skipped %s: %s.", files[digest], error)
    return dataset.exclude_images(failures), cache


def compare_with_encoder(
    dataset: Dataset, image_directory: Path, pretrained: PretrainedEncoder
) -> bool | None:
    """Returns whether `pretrained` gives the data set's precomputed features on a sample.

    Returns None if `image_directory` has none of the sampled images.
    """
    assert dataset.features is not None
    images = dataset.table.drop_duplicates("image")
    images = images.sample(min(len(images), 20 * SAMPLE_SIZE), random_state=0)
    given = dict(zip(images["image"], map(dataset.features.get, images["digest"]), strict=True))
    files = dict(islice(locate_files(list(given), image_directory)[0].items(), SAMPLE_SIZE))
    cache = FeatureCache(pretrained, "float32")
    cache.fill({file.digest: file.path for file in files.values() if file.path}, "Checking")
    matches = [
        are_features_close(given[name], cache[file.digest])
        for name, file in files.items()
        if file.digest in cache
    ]
    return all(matches) if matches else None


def are_features_close(given: np.ndarray, expected: np.ndarray) -> bool:
    """Compares the norm as well as the direction: normalized features would mislead the decoder."""
    if given.size != expected.size:
        return False
    distance = np.linalg.norm(given.astype(np.float32).ravel() - expected.ravel())
    return bool(distance < MAX_RELATIVE_DISTANCE * np.linalg.norm(expected))
