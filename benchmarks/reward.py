"""Times the self-critical reward and pycocoevalcap's CIDEr-D, on the same captions."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import tensorflow as tf
from pycocoevalcap.cider.cider_scorer import CiderScorer

from tfcap.records.ngrams import NgramStatistics
from tfcap.records.tfrecords import Records
from tfcap.training.self_critical import iterate_sampling_groups, pad_references

BATCH_SIZE = 200


def compare_rewards(records: Path, rounds: int) -> None:
    """Scores as many captions as training does at once: each against the next image's."""
    (pool,) = Records(records, "train").iterate_pools()
    references = pad_references(next(iterate_sampling_groups(iter([pool]), BATCH_SIZE)))
    captions = np.roll(references, 1, axis=0)
    reward = tf.function(NgramStatistics.from_pools([pool]).build_cider().__call__, autograph=False)

    def format_ids(ids: np.ndarray) -> str:
        return " ".join(map(str, ids[ids > 0]))

    pairs = [
        (format_ids(caption), list(map(format_ids, image_references)))
        for samples, image_references in zip(captions, references, strict=True)
        for caption in samples
    ]
    # Like tfcap, the peer counts its document frequencies before the timing starts.
    corpus = CiderScorer()
    for image_references in pad_references(pool):
        corpus += None, list(map(format_ids, image_references))
    corpus.compute_doc_freq()

    def score_with_peer() -> None:
        scorer = CiderScorer()
        scorer.document_frequency = corpus.document_frequency
        for pair in pairs:
            scorer += pair
        scorer.compute_cider()

    def measure_rate(score: Callable[[], object]) -> float:
        start = time.perf_counter()
        score()
        return len(pairs) / (time.perf_counter() - start)

    candidates = (lambda: reward(captions, references).numpy()), score_with_peer
    _, *rates = [list(map(measure_rate, candidates)) for _ in range(rounds + 1)]
    ours, theirs = map(median, zip(*rates, strict=True))
    speedups = [rate / peer_rate for rate, peer_rate in rates]
    print(
        f"\nCIDEr-D reward: {ours:,.0f} captions/s, pycocoevalcap {theirs:,.0f}: "
        f"{median(speedups):.1f}x ({min(speedups):.1f} to {max(speedups):.1f})"
    )
