"""Checks that precomputed features come from the encoder that a model expects."""

import logging
from pathlib import Path

import numpy as np

from tfcap.datasets.dataset import Dataset
from tfcap.encoders.pretrained import PretrainedEncoder
from tfcap.errors import UserError
from tfcap.records.features import are_features_close, compare_with_encoder
from tfcap.records.matching import match_stored_images
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory
from tfcap.runs.inheritance import read_known_splits
from tfcap.runs.weights import read_best_weights

log = logging.getLogger(__name__)

# An encoder's vectors share a large mean, whatever the images. Another encoder's is orthogonal.
MIN_MEAN_COSINE = 0.4
MIN_MEAN_FRACTION = 0.2  # of the squared norm; the direction of a smaller mean is noise


def confirm_encoder(dataset: Dataset, image_directory: Path, encoder: PretrainedEncoder) -> bool:
    """Returns whether a new run may export `encoder`, because it gives the data's features."""
    matches = compare_with_encoder(dataset, image_directory, encoder)
    if not matches:
        log.warning(
            "%s The run will export from_features alone.",
            f"{image_directory} has no images to check {encoder.name} on. Give --images."
            if matches is None
            else f"{encoder.name} does not give these features.",
        )
    return bool(matches)


def require_matching_features(
    run: RunDirectory, dataset: Dataset, image_directory: Path, encoder: PretrainedEncoder | None
) -> bool:
    """Refuses features unlike those that `run` trained on. Returns whether `encoder` gives them."""
    assert dataset.features is not None
    advice = "Give --features that were made in the same way."
    expected_size = run.read_manifest().feature_size
    if (size := next(iter(dataset.features.values())).size) != expected_size:
        raise UserError(f"{run.path} takes features of size {expected_size}, not {size}. {advice}")
    if encoder and (matches := compare_with_encoder(dataset, image_directory, encoder)) is not None:
        if not matches:
            raise UserError(
                f"{run.path} was trained on {encoder.name}, which does not give these features. "
                "Leave --features out."
            )
        return True
    if dataset.features.keys().isdisjoint(read_known_splits(run)):
        if _has_other_vectors(run, dataset) or _has_other_mean(run, dataset):
            raise UserError(f"These features are from another encoder than {run.path}'s. {advice}")
        log.warning("Nothing shows that these features were made as those of %s were.", run.path)
    return False


def _has_other_vectors(run: RunDirectory, dataset: Dataset) -> bool:
    """Compares the features of the validation images that both have, if there are any."""
    assert dataset.features is not None
    if not (digests := match_stored_images(run, "val", dataset)):
        return False
    stored = np.concatenate(list(Records(run.records, "val").iterate_features(1_000)))
    return not any(
        are_features_close(dataset.features[digest], stored[index])
        for index, digest in digests.items()
    )


def _has_other_mean(run: RunDirectory, dataset: Dataset) -> bool:
    assert dataset.features is not None
    weights = read_best_weights(run)
    expected, scale = (
        weights[f"member0/feature_{name}"].astype(float) for name in ("mean", "scale")
    )
    if np.sum(expected**2) <= MIN_MEAN_FRACTION * np.sum(expected**2 + scale**-2):
        return False
    total = sum(vector.astype(float) for vector in dataset.features.values())
    norms = np.linalg.norm(total) * np.linalg.norm(expected)
    return bool(np.vdot(total, expected) < MIN_MEAN_COSINE * norms)
