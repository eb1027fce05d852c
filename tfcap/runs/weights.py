"""Ties a run's weights to its vocabulary: token ids mean nothing under another one."""

import numpy as np

from tfcap.errors import UserError
from tfcap.runs.directory import RunDirectory
from tfcap.runs.manifest import Manifest
from tfcap.storage.snapshots import Arrays, read_snapshot

VOCABULARY_HASH = "vocabulary_hash"


def encode_vocabulary_hash(manifest: Manifest) -> Arrays:
    """Returns an entry to store beside the weights."""
    digest = bytes.fromhex(manifest.vocabulary_fingerprint)
    return {VOCABULARY_HASH: np.frombuffer(digest, np.uint8)}


def read_best_weights(run: RunDirectory) -> Arrays:
    run.require_trained()
    arrays = read_snapshot(run.weights).arrays
    expected = encode_vocabulary_hash(run.read_manifest())[VOCABULARY_HASH]
    # Weights of format 1 have no hash.
    if not np.array_equal(arrays.get(VOCABULARY_HASH, expected), expected):
        raise UserError(
            f"{run.weights} was trained with another vocabulary than {run.vocabulary_file}. "
            "Copy all files from the same run."
        )
    return arrays
