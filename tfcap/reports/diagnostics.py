"""Detects a bad model from its captions. Data sets differ, so the human rate is the baseline."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tfcap.metrics.scores import compute_cider, tokenize_for_scoring
from tfcap.reports.repetition import detect_repetitions

# A word is dangling if it is frequent in the training captions, and almost never their last.
MIN_DANGLING_WORD_COUNT, MAX_DANGLING_ENDING_RATE = 20, 0.005
MAX_SHUFFLED_CIDER_RATIO = 0.7


class Diagnostic(NamedTuple):
    title: str
    description: str
    measurement: str
    is_failed: bool


class CaptionDiagnostics:
    """Compares one generated caption per image with its `references`."""

    def __init__(
        self,
        captions: Sequence[str],
        references: Sequence[Sequence[str]],
        training_captions: Sequence[str],
    ) -> None:
        self._captions, self._references = captions, references
        self._training_captions = training_captions
        self._human_captions = list(chain.from_iterable(references))
        self._generated_texts = tokenize_for_scoring(captions)
        self._human_texts = tokenize_for_scoring(self._human_captions)
        self._training_texts = tokenize_for_scoring(training_captions)

    @cached_property
    def repetition_flags(self) -> tuple[list[bool], list[bool]]:
        """Whether each generated caption, and each human one, has repeated words."""
        captions = [*self._captions, *self._human_captions]
        flags = detect_repetitions(captions, self._training_captions)
        return flags[: len(self._captions)], flags[len(self._captions) :]

    def check_repeated_words(self) -> Diagnostic:
        generated, human = self.repetition_flags
        return Diagnostic(
            "Repeated words",
            "Captions with a doubled word or a loop that is not usual in the training captions.",
            f"{sum(generated)} of {len(generated)} captions, {fmean(generated):.1%} "
            f"(human: {fmean(human):.1%})",
            fmean(generated) > fmean(human),
        )

    def check_distinct_captions(self) -> Diagnostic:
        first_references = tokenize_for_scoring([captions[0] for captions in self._references])
        generated_rate, human_rate = (
            len(set(texts)) / len(texts) for texts in (self._generated_texts, first_references)
        )
        return Diagnostic(
            "Distinct captions",
            "An undertrained model gives many images the same caption.",
            _format_rates(generated_rate, human_rate),
            generated_rate < human_rate / 2,
        )

    def check_copied_captions(self) -> Diagnostic:
        training_texts = set(self._training_texts)
        generated_rate, human_rate = (
            fmean(text in training_texts for text in texts)
            for texts in (self._generated_texts, self._human_texts)
        )
        return Diagnostic(
            "Copied from training",
            "Captions that have exactly the words of a training caption.",
            _format_rates(generated_rate, human_rate),
            generated_rate > human_rate + 0.5,
        )

    def check_dangling_endings(self) -> Diagnostic:
        word_counts = Counter(word for text in self._training_texts for word in text.split())
        ending_counts = Counter(map(_get_last_word, self._training_texts))
        dangling_words = {
            word
            for word, count in word_counts.items()
            if count >= MIN_DANGLING_WORD_COUNT
            and ending_counts[word] < MAX_DANGLING_ENDING_RATE * count
        }
        generated_rate, human_rate = (
            fmean(_get_last_word(text) in dangling_words for text in texts)
            for texts in (self._generated_texts, self._human_texts)
        )
        return Diagnostic(
            "Dangling endings",
            "Captions whose last word almost never ends a training caption, such as “a”.",
            _format_rates(generated_rate, human_rate),
            generated_rate > human_rate + 0.05,
        )

    def check_image_dependence(
        self, cider: float, perplexity: float, shuffled_perplexity: float, min_ratio: float
    ) -> Diagnostic:
        """`min_ratio` is the factor by which shuffling the images must raise the perplexity."""
        order = np.random.default_rng(0).permutation(len(self._captions))
        shuffled_cider = compute_cider(
            [self._captions[index] for index in np.roll(order, 1)],
            [self._references[index] for index in order],
        )
        ignores_image = (
            shuffled_cider > MAX_SHUFFLED_CIDER_RATIO * cider
            or shuffled_perplexity < min_ratio * perplexity
        )
        return Diagnostic(
            "With the images shuffled",
            "If the scores hardly get worse, the model ignores the image.",
            f"CIDEr {cider:.2f} → {shuffled_cider:.2f}, "
            f"perplexity {perplexity:.1f} → {shuffled_perplexity:.1f}",
            len(order) > 1 and ignores_image,
        )


def _get_last_word(text: str) -> str:
    return text.rpartition(" ")[2]


def _format_rates(generated_rate: float, human_rate: float) -> str:
    return f"{generated_rate:.0%} (human: {human_rate:.0%})"
