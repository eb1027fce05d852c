"""BLEU, METEOR, ROUGE-L and CIDEr, from raw text on both sides. Needs no TensorFlow."""

import logging
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from tfcap.metrics.bleu import compute_bleu, count_bleu_ngrams
from tfcap.metrics.bootstrap import MIN_IMAGE_COUNT
from tfcap.metrics.english import is_english
from tfcap.metrics.java import JavaError, compute_meteor, tokenize_with_ptb
from tfcap.settings import DataSettings
from tfcap.text.tokenization import SPACE, tokenize_caption

log = logging.getLogger(__name__)

Texts = dict[int, list[str]]  # pycocoevalcap's form: tokenized sentences by image

RESAMPLED_METRICS = ("bleu1_no_bp", "bleu1", "bleu4", "meteor", "rouge_l", "cider")
TOKENIZER_SETTINGS = DataSettings(preserve_text=False, punctuation="drop")


def tokenize_for_scoring(captions: Sequence[str]) -> list[str]:
    """Returns each caption's words in lower case, without punctuation."""
    tokenized = (
        tokenize_caption(unicodedata.normalize("NFC", text), TOKENIZER_SETTINGS)
        for text in captions
    )
    return [" ".join(word for word in words if word != SPACE) for words in tokenized]


def tokenize_pairs(
    captions: Sequence[str],
    references: Sequence[Sequence[str]],
    tokenize: Callable[[Sequence[str]], list[str]],
) -> tuple[Texts, Texts]:
    texts = iter(tokenize([*captions, *(text for group in references for text in group)]))
    candidates = {image: [next(texts)] for image in range(len(captions))}
    reference_texts = {
        image: [next(texts) for _ in group] for image, group in enumerate(references)
    }
    return reference_texts, candidates


def compute_cider(captions: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Returns CIDEr under tfcap's tokenizer, as training does."""
    return float(compute_cider_per_image(captions, references).mean())


def compute_cider_per_image(
    captions: Sequence[str], references: Sequence[Sequence[str]]
) -> np.ndarray:
    return Cider().compute_score(*tokenize_pairs(captions, references, tokenize_for_scoring))[1]


def compute_scores(
    captions: Sequence[str], references: Sequence[Sequence[str]], resamples: int = 0
) -> dict[str, Any]:
    """Scores one caption for each image. An unavailable metric is `None`, with a warning.

    `resamples` adds the scores of that many bootstrap resamples of the images, under "resampled".
    They depend on the references only, so those of two systems are paired.
    """
    if resamples and len(captions) < MIN_IMAGE_COUNT:
        log.warning("There are no intervals or tests: they need %d images.", MIN_IMAGE_COUNT)
        return compute_scores(captions, references) | {"resampled": {}}
    images = sorted(range(len(captions)), key=lambda image: list(references[image]))
    subsets = np.random.default_rng(0).choice(images, (resamples, len(images)))
    overall, *resampled = _score_subsets(captions, references, [np.arange(len(images)), *subsets])
    if resampled:
        names = [name for name in RESAMPLED_METRICS if overall[name] is not None]
        overall["resampled"] = {name: [scores[name] for scores in resampled] for name in names}
    return overall


def compute_group_scores(
    captions: Sequence[str], references: Sequence[Sequence[str]], labels: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Scores the images of each label separately, in the labels' alphabetical order."""
    groups: dict[str, list[int]] = {label: [] for label in sorted(set(labels))}
    for image, label in zip(range(len(captions)), labels, strict=True):
        groups[label].append(image)
    scores = _score_subsets(captions, references, list(map(np.array, groups.values())))
    return dict(zip(groups, scores, strict=True))


def _score_subsets(
    captions: Sequence[str], references: Sequence[Sequence[str]], subsets: Sequence[np.ndarray]
) -> list[dict[str, Any]]:
    """CIDEr weights n-grams over all images, so subsets of any size are comparable."""
    tokenizer, meteor_scores = "tfcap", {}
    try:
        if not is_english(text for group in references for text in group):
            raise JavaError("these tools suit only English, and the references do not read as such")
        reference_texts, candidates = tokenize_pairs(captions, references, tokenize_with_ptb)
        tokenizer = "ptb"
        meteor_scores = dict(enumerate(compute_meteor(reference_texts, candidates, subsets)))
    except JavaError as error:
        fallback = "" if tokenizer == "ptb" else ", and tfcap's tokenizer replaces PTB"
        log.warning("METEOR is null%s: %s.", fallback, error)
    if tokenizer == "tfcap":
        reference_texts, candidates = tokenize_pairs(captions, references, tokenize_for_scoring)
    if len(captions) < 2:
        log.warning("CIDEr is null: it weights words by their rarity among two or more images.")
    texts = [text for (text,) in candidates.values()]
    counts = np.array(list(map(count_bleu_ngrams, texts, reference_texts.values(), strict=False)))
    lengths = np.array([len(text.split()) for text in texts])
    rouge_scores = Rouge().compute_score(reference_texts, candidates)[1]
    cider_scores = Cider().compute_score(reference_texts, candidates)[1]

    def score_subset(index: int, images: np.ndarray) -> dict[str, Any]:
        return compute_bleu(counts[images].sum(axis=0)) | {
            "meteor": meteor_scores.get(index),
            "rouge_l": float(rouge_scores[images].mean()),
            "cider": float(cider_scores[images].mean()) if len(captions) > 1 else None,
            "hypothesis_length": int(lengths[images].sum()),
            "distinct_captions": len({texts[image] for image in images.tolist()}) / len(images),
            "images": len(images),
            "tokenizer": tokenizer,
        }

    return [score_subset(index, images) for index, images in enumerate(subsets)]
