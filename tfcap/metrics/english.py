"""Detects English by the fraction of words that are in METEOR's dictionary."""

import zipfile
from collections import Counter
from collections.abc import Iterable
from functools import cache

import regex

from tfcap.metrics.java import METEOR_JAR

WORD_LISTS = ("function/english.words", "synonym/english.synsets", "synonym/english.exceptions")
SUFFIXES = ("", "s", "es", "d", "ed", "ing")
# Above the fraction for French, and below that for English titles full of brand names.
MIN_KNOWN_FRACTION = 0.6

# Most pairs of Latin letters are an English abbreviation, so they do not count.
DISTINCTIVE_WORD = regex.compile(r"\b(?![a-z]{1,2}\b)[\p{L}\p{M}]+\b")


@cache
def _load_dictionary() -> frozenset[str]:
    with zipfile.ZipFile(METEOR_JAR) as jar:
        return frozenset(word for name in WORD_LISTS for word in jar.read(name).decode().split())


def is_english(captions: Iterable[str]) -> bool:
    counts = Counter(word for text in captions for word in DISTINCTIVE_WORD.findall(text.lower()))
    known_count = sum(
        count
        for word, count in counts.items()
        if any(word.removesuffix(suffix) in _load_dictionary() for suffix in SUFFIXES)
    )
    return known_count >= MIN_KNOWN_FRACTION * counts.total()
