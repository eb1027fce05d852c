"""Finds the copies of a photo by their pixels: saved again, resized, flipped or rotated."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched
from os import process_cpu_count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from tfcap.errors import UserError
from tfcap.images.limits import ImageError
from tfcap.images.thumbnails import read_draft_image
from tfcap.process.progress import create_progress_bar
from tfcap.storage.cache import CacheEntries, get_cache_directory

CACHE_NAME = "signatures-v1"
SIDE, CHROMA_SIDE, BLOCK_SIDE = 32, 8, 4
SIGNATURE = np.dtype(
    [("luma", "u1", (SIDE, SIDE)), ("chroma", "u1", (2, CHROMA_SIDE, CHROMA_SIDE))]
)
BATCH_SIZE = 256
MIN_IMAGE_SIDE, MIN_CONTRAST = 24, 3  # A smaller or flatter image has no detail to compare.

# Candidates: nearest neighbors by low DCT frequencies.
FREQUENCY_COUNT, NEIGHBOR_COUNT, MAX_DISTANCE = 5, 8, 0.15
SEARCH_EPSILON = 5  # The search is approximate, as an exact one grows much faster than linearly.
MIN_DETAILED_FRACTION, MIN_DETAIL = 0.6, 0.05  # of the pixels; relative to the contrast
MAX_CONTRAST_RATIO, NEUTRAL_CHROMA = 1.6, 128


class Tolerance(NamedTuple):
    block_error: float  # RMS in the worst block, relative to the contrast
    detail_correlation: float
    chroma_error: int  # in the worst block


# Two images on a plain background agree in most pixels by default, so they get less tolerance.
PLAIN_TOLERANCE, DETAILED_TOLERANCE = Tolerance(0.3, 0.93, 12), Tolerance(0.6, 0.85, 16)


def find_copies(paths: Mapping[str, Path]) -> list[tuple[str, str]]:
    """Returns pairs of digests, keys of `paths`, whose images show the same photo."""
    signatures = load_signatures(paths)
    digests = sorted(digest for digest, signature in signatures.items() if signature)
    records = np.frombuffer(b"".join(signatures[digest] for digest in digests), SIGNATURE)
    return [(digests[first], digests[second]) for first, second in match_signatures(records)]


def load_signatures(paths: Mapping[str, Path]) -> dict[str, bytes]:
    """Returns each image's signature from the cache, computing the missing ones."""
    cache = CacheEntries(get_cache_directory() / CACHE_NAME)
    signatures = {digest: entry for digest in paths if (entry := cache.get(digest)) is not None}
    if not (missing := [digest for digest in paths if digest not in signatures]):
        return signatures
    with (
        create_progress_bar("Comparing", len(missing), "images") as bar,
        # Each thread holds a decoded image.
        ThreadPoolExecutor(min(process_cpu_count() or 1, 4)) as executor,
    ):
        for digests in batched(missing, BATCH_SIZE, strict=False):
            computed = executor.map(compute_signature, [paths[digest] for digest in digests])
            signatures.update(zip(digests, computed, strict=True))
            # A read-only cache only costs time.
            with suppress(UserError), cache.open_writer() as write_entry:
                for digest in digests:
                    write_entry(digest, signatures[digest])
            bar.update(len(digests))
    return signatures


def compute_signature(path: Path) -> bytes:
    """Returns a `SIGNATURE` record, or nothing for an image that is damaged, tiny or flat."""
    try:
        image = read_draft_image(path, 4 * SIDE)
    except ImageError:
        return b""
    luma, *chroma = image.resize((SIDE, SIDE), reducing_gap=2).convert("YCbCr").split()
    if max(image.size) < MIN_IMAGE_SIDE or np.asarray(luma).std() < MIN_CONTRAST:
        return b""
    return luma.tobytes() + b"".join(band.reduce(SIDE // CHROMA_SIDE).tobytes() for band in chroma)


def match_signatures(signatures: np.ndarray) -> list[tuple[int, int]]:
    """Returns the index pairs of copies. Each image is verified against a few neighbors only."""
    if len(signatures) < 2:
        return []
    descriptors = np.concatenate(
        [_compute_descriptors(batch["luma"]) for batch in _split_batches(signatures)]
    )
    _, neighbors = KDTree(descriptors).query(
        descriptors, NEIGHBOR_COUNT + 1, eps=SEARCH_EPSILON, distance_upper_bound=MAX_DISTANCE
    )
    indices = np.broadcast_to(np.arange(len(signatures))[:, None], neighbors.shape)
    is_candidate = (neighbors != indices) & (neighbors < len(signatures))
    pairs = np.unique(np.sort(np.stack([indices, neighbors], -1)[is_candidate]), axis=0)
    return [
        (first, second)
        for batch in _split_batches(pairs)
        for first, second in batch[_verify_pairs(*signatures[batch.T])].tolist()
    ]


def _split_batches(array: np.ndarray) -> Sequence[np.ndarray]:
    return [array[start : start + BATCH_SIZE] for start in range(0, len(array), BATCH_SIZE)]


def _compute_descriptors(luma: np.ndarray) -> np.ndarray:
    """Returns unit vectors that do not change under flips, quarter turns and contrast changes."""
    basis = np.cos(np.outer(np.arange(FREQUENCY_COUNT), np.arange(SIDE) + 0.5) * np.pi / SIDE)
    # A flip changes only the signs of DCT coefficients, and a quarter turn also transposes them.
    magnitudes = np.abs(basis @ _standardize(luma) @ basis.T)
    transposed = magnitudes.swapaxes(1, 2)
    is_upper = np.tri(FREQUENCY_COUNT, dtype=bool)
    features = np.where(
        is_upper, np.maximum(magnitudes, transposed), np.minimum(magnitudes, transposed)
    ).reshape(len(luma), -1)[:, 1:]
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-6)


def _verify_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns for each pair of signatures whether they agree everywhere, in some orientation."""
    first_luma = _standardize(first["luma"])
    orientations = _stack_orientations(_standardize(second["luma"]))  # [8, pairs, side, side]
    best = np.einsum("pyx,opyx->op", first_luma, orientations).argmax(0), np.arange(len(first))
    second_luma, second_chroma = orientations[best], _stack_orientations(second["chroma"])[best]

    # One block that differs, such as the print on a mug, outweighs a shared background.
    block_errors = np.sqrt(_average_blocks((first_luma - second_luma) ** 2)).max((1, 2))
    # X-rays of two patients share their coarse structure, but not their detail.
    first_detail, second_detail = _extract_detail(first_luma), _extract_detail(second_luma)
    correlations = (_standardize(first_detail) * _standardize(second_detail)).mean((1, 2))
    shared_detail = np.minimum(np.abs(first_detail), np.abs(second_detail)) > MIN_DETAIL
    is_detailed = shared_detail.mean((1, 2)) >= MIN_DETAILED_FRACTION
    chromas = np.array([first["chroma"], second_chroma], np.int16) - NEUTRAL_CHROMA
    chroma_errors = np.abs(chromas[0] - chromas[1]).max((1, 2, 3))
    chroma_errors[is_detailed & (~chromas.any((2, 3, 4))).any(0)] = 0  # a grayscale copy
    contrasts = np.array([first["luma"].std((1, 2)), second["luma"].std((1, 2))])

    limits = Tolerance(*np.where(is_detailed[:, None], DETAILED_TOLERANCE, PLAIN_TOLERANCE).T)
    return (
        (block_errors <= limits.block_error)
        & (correlations >= limits.detail_correlation)
        & (chroma_errors <= limits.chroma_error)
        & (contrasts.max(0) <= MAX_CONTRAST_RATIO * contrasts.min(0))
    )


def _standardize(planes: np.ndarray) -> np.ndarray:
    centered = planes - planes.mean((1, 2), np.float32, keepdims=True)
    return centered / np.maximum(centered.std((1, 2), keepdims=True), 1e-6)


def _stack_orientations(planes: np.ndarray) -> np.ndarray:
    mirrored = planes, planes[..., ::-1]
    return np.stack([np.rot90(array, turns, (-2, -1)) for array in mirrored for turns in range(4)])


def _average_blocks(planes: np.ndarray) -> np.ndarray:
    block_count = SIDE // BLOCK_SIDE
    return planes.reshape(-1, block_count, BLOCK_SIDE, block_count, BLOCK_SIDE).mean((2, 4))


def _extract_detail(planes: np.ndarray) -> np.ndarray:
    """Applies a Laplacian filter."""
    vertical = planes[:, 2:, 1:-1] + planes[:, :-2, 1:-1]
    return 4 * planes[:, 1:-1, 1:-1] - vertical - planes[:, 1:-1, 2:] - planes[:, 1:-1, :-2]
