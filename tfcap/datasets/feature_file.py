"""Precomputed features: an `.npz` file with `names` and `features`, or NeuralTalk's `.mat`."""

import hashlib
import zipfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

from tfcap.datasets.limits import MAX_FEATURE_BYTES, MAX_TEXT_BYTES, check_bytes
from tfcap.datasets.neuraltalk import read_mat
from tfcap.errors import UserError

EXPECTED_FORMAT = (
    "It must be an .npz with `names` (strings) and `features` ([images, size] or "
    "[images, vectors, size] numbers), or NeuralTalk's .mat with `feats`."
)


def read_feature_file(path: Path, data: Path | None = None) -> dict[str, np.ndarray]:
    """Returns each image's features by name. A `.mat` may take its names from `data`."""
    if not path.is_file():
        raise UserError(f"The feature file {path} does not exist. {EXPECTED_FORMAT}")
    try:
        names, features = read_mat(path, data) if path.suffix.lower() == ".mat" else _read_npz(path)
    except MemoryError as error:
        raise UserError(f"{path} does not fit in memory. Use a subset, or float16.") from error
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read features from {path} ({error}). {EXPECTED_FORMAT}") from error

    is_numeric = features.ndim in (2, 3) and features.size and features.dtype.kind in "fiu"
    if not is_numeric or names.shape != features.shape[:1]:
        raise UserError(
            f"{path} has names {names.shape} and features {features.shape}. {EXPECTED_FORMAT}"
        )
    vectors = dict(zip(names.tolist(), features, strict=True))
    if len(vectors) < len(names):
        ((repeated, _),) = Counter(names.tolist()).most_common(1)
        raise UserError(f"{path} lists {repeated} more than once. Keep one.")
    for name, vector in vectors.items():
        if not np.isfinite(vector).all():
            raise UserError(f"The features of {name} in {path} are not finite. Compute them again.")
    return vectors


def _read_npz(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        arrays = []
        for name, limit in (("names.npy", MAX_TEXT_BYTES), ("features.npy", MAX_FEATURE_BYTES)):
            check_bytes(path, archive.getinfo(name).file_size, limit)
            with archive.open(name) as file:
                arrays.append(np.lib.format.read_array(file, allow_pickle=False))
    return arrays[0].astype(str), arrays[1]


def hash_vector(vector: np.ndarray) -> str:
    return hashlib.sha256(vector.tobytes()).hexdigest()
