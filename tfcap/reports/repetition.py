"""Finds doubled words ("a a beach") and loops ("on a bed on a bed") in captions."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from tfcap.settings import DataSettings
from tfcap.text.tokenization import SPACE, is_punctuation, is_unspaced, tokenize_caption

type Tokens = tuple[str, ...]

MAX_PHRASE_LENGTH = 30
# Across one token, "a red car and a red car" is a loop, but "on a bench on a pier" is not.
MIN_WORD_COUNT_BY_GAP = {0: 1, 1: 3}
# Training captions contain typos such as "a a", but only in a tiny fraction of that word's uses.
MIN_REDUPLICATION_RATE = 0.02
# Punctuation is kept, so "very, very" and "normal. Normal" are not doubled words.
TOKENIZER_SETTINGS = DataSettings(preserve_text=False, punctuation="keep")


def detect_repetitions(captions: Sequence[str], training_captions: Iterable[str]) -> list[bool]:
    """Returns for each caption whether it has a repetition that is not usual in training."""
    training_text = "\n".join(_join_tokens(_tokenize(caption)) for caption in training_captions)

    @cache
    def is_reduplication(phrase: Tokens, span: Tokens) -> bool:
        if not (span_count := training_text.count(_join_tokens(span))):
            return False
        # These tokens are single letters, which also repeat across a boundary between words.
        if is_unspaced(phrase[0]):
            return True
        return span_count >= MIN_REDUPLICATION_RATE * training_text.count(_join_tokens(phrase))

    return [
        not all(is_reduplication(*repetition) for repetition in _find_repetitions(_tokenize(text)))
        for text in captions
    ]


def _find_repetitions(tokens: Tokens) -> Iterator[tuple[Tokens, Tokens]]:
    """Yields each repeated phrase, and the span that covers both of its occurrences."""
    for start in range(len(tokens)):
        for length in range(1, min(MAX_PHRASE_LENGTH, (len(tokens) - start) // 2) + 1):
            phrase = tokens[start : start + length]
            for gap, min_word_count in MIN_WORD_COUNT_BY_GAP.items():
                end = start + 2 * length + gap
                if tokens[end - length : end] == phrase and _count_words(phrase) >= min_word_count:
                    yield phrase, tokens[start:end]


def _count_words(tokens: Tokens) -> int:
    return sum(not is_punctuation(token) for token in tokens)


def _tokenize(caption: str) -> Tokens:
    tokens = tokenize_caption(unicodedata.normalize("NFC", caption), TOKENIZER_SETTINGS)
    return tuple(token for token in tokens if token != SPACE)


def _join_tokens(tokens: Tokens) -> str:
    """Each token gets a space on both sides, so that `str.count` matches only entire tokens."""
    return f" {'  '.join(tokens)} "
