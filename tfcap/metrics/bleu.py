"""BLEU from pycocoevalcap's counts, which add up over any subset of the images."""

from collections.abc import Sequence

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test

ORDERS = np.arange(1, 5)


def count_bleu_ngrams(caption: str, references: Sequence[str]) -> np.ndarray:
    """Returns [2, 5]: matching n-grams and caption length; all n-grams and reference length."""
    counts = cook_test(caption, cook_refs(references), eff="closest")
    return np.array([[*counts["correct"], counts["testlen"]], [*counts["guess"], counts["reflen"]]])


def compute_bleu(counts: np.ndarray) -> dict[str, float]:
    *precisions, length_ratio = (counts[0] + 1e-15) / (counts[1] + 1e-9)  # as pycocoevalcap
    unpenalized = np.cumprod(precisions) ** (1 / ORDERS)
    penalty = np.exp(min(1 - 1 / length_ratio, 0))
    return {
        **{f"bleu{n}": float(penalty * unpenalized[n - 1]) for n in ORDERS},
        **{f"bleu{n}_no_bp": float(unpenalized[n - 1]) for n in ORDERS},
    }
