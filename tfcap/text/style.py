"""Capitals and final punctuation that most captions share, removed in encoding, added in decoding.

"A dog runs." becomes the tokens `a dog runs`. So "Dog" and "dog" share an id, and the model spends
no step on the full stop. A caption that deviates from the style gets a control token. If the
deviations are sporadic, like typing errors, the vocabulary omits that token.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import chain, compress, count, filterfalse
from typing import NamedTuple, Self

import numpy as np

from tfcap.text.tokenization import is_sentence_end

NO_CAPITAL = "<no capital>"  # precedes a caption that begins in lower case
NO_BREAK = "<no break>"  # precedes a lower-case word after a full stop, as in "approx. five"
NO_ENDING = "<no ending>"  # follows a caption that has no final punctuation

SORT_KEY_TOKENS = 20

_STYLE_TOKEN = re.compile(r"<style capitals=(\w+) ending=(.*)>")

normalize_unicode = partial(unicodedata.normalize, "NFC")


class WritingStyle(NamedTuple):
    capitals: str = "none"  # at sentence starts: `none`, `standard`, or `turkic` for i -> İ
    ending: str = ""  # the token that ends a caption by default

    @classmethod
    def from_tokens(cls, tokens: Sequence[str]) -> Self:
        """Parses the last style token, since an extended vocabulary retains its parent's."""
        matches = filter(None, map(_STYLE_TOKEN.fullmatch, reversed(tokens)))
        return next((cls(*match.groups()) for match in matches), cls())

    def to_token(self) -> str:
        return f"<style capitals={self.capitals} ending={self.ending}>"

    def capitalize(self, token: str) -> str:
        """Returns the form of `token` at a sentence start. `iPhone` and `pH` stay unchanged."""
        if self.capitals == "none" or not token.islower():
            return token
        initial = "İ" if self.capitals == "turkic" and token[0] == "i" else token[0].title()
        return initial + token[1:]


def is_style_token(token: str) -> bool:
    return bool(_STYLE_TOKEN.fullmatch(token))


class StyleStatistics:
    """Counts tokens by their position in a sentence."""

    def __init__(self, captions: Iterable[list[str]]) -> None:
        self._counts: Counter[str] = Counter()
        self._initial_counts: Counter[str] = Counter()
        self._final_counts: Counter[str] = Counter()
        # Whether each caption has NO_CAPITAL's and NO_ENDING's deviation, by its first words.
        self._deviations: defaultdict[str, list[tuple[bool, bool]]] = defaultdict(list)
        for tokens in filter(None, captions):
            self._counts.update(tokens)
            self._initial_counts.update(tokens[index] for index in _find_sentence_starts(tokens))
            self._final_counts[tokens[-1]] += 1
            sort_key = " ".join(filterfalse(is_sentence_end, tokens[:SORT_KEY_TOKENS])).lower()
            is_lower_case = tokens[0].islower() and tokens[0][0].islower()
            self._deviations[sort_key].append((is_lower_case, not is_sentence_end(tokens[-1])))

    def infer_style(self) -> WritingStyle:
        """Returns the capitals and the ending of the majority of captions."""
        endings = (
            token
            for token, frequency in self._final_counts.items()
            if is_sentence_end(token) and 2 * frequency > self._final_counts.total()
        )
        return WritingStyle(self._infer_capitals(), next(endings, ""))

    def find_sporadic_deviations(self) -> set[str]:
        """Returns the control tokens whose deviation the text does not predict.

        A model would generate those at random. In alphabetical order, a caption with a systematic
        deviation is adjacent to another one.
        """
        rows = chain.from_iterable(self._deviations[key] for key in sorted(self._deviations))
        deviates = np.array([(False, False), *rows, (False, False)])  # [captions + 2, 2]
        is_isolated = deviates[1:-1] & ~deviates[:-2] & ~deviates[2:]
        is_sporadic = 2 * is_isolated.sum(axis=0) > deviates.sum(axis=0)
        return set(compress((NO_CAPITAL, NO_ENDING), is_sporadic))

    def rank_tokens(self) -> list[str]:
        """Sorts tokens by their frequency inside sentences, where a capital is significant."""
        counts, initial_counts = self._counts, self._initial_counts
        return sorted(
            counts, key=lambda token: (initial_counts[token] - counts[token], -counts[token], token)
        )

    def _infer_capitals(self) -> str:
        initials = self._initial_counts.items()
        upper_count = sum(frequency for token, frequency in initials if token[0].isupper())
        lower_count = sum(frequency for token, frequency in initials if token.islower())
        if upper_count <= lower_count:
            return "none"
        plain_i_count = sum(frequency for token, frequency in initials if token[0] == "I")
        turkic_i_count = sum(
            frequency
            for token, frequency in self._counts.items()
            if "İ" in token or "\N{LATIN SMALL LETTER DOTLESS I}" in token
        )
        return "turkic" if turkic_i_count > plain_i_count else "standard"


class StyleRemover:
    """Maps a caption's tokens to those from which decoding with `style` restores the caption.

    Of several tokens that decode alike, it selects the first in `preferred_tokens`. That applies to
    "dog" and "Dog" at a sentence start, and to canonically equivalent Unicode sequences. The latter
    are not converted to NFC, which reorders Arabic vowel marks.
    """

    def __init__(self, style: WritingStyle, preferred_tokens: Sequence[str]) -> None:
        self._style = style
        tokens = preferred_tokens[::-1]
        spellings = {normalize_unicode(token): token for token in tokens}
        self._initial_forms = {normalize_unicode(style.capitalize(t)): t for t in tokens}

        @lru_cache(maxsize=2**16)
        def get_spelling(token: str) -> str:
            return spellings.get(normalize_unicode(token), token)

        self._get_spelling = get_spelling

    def remove_style(self, caption: list[str]) -> list[str]:
        if not (tokens := list(map(self._get_spelling, caption))):
            return tokens
        for index in reversed(_find_sentence_starts(tokens)):
            token = tokens[index]
            if self._style.capitalize(token) == token:
                tokens[index] = self._initial_forms.get(normalize_unicode(token), token)
            else:
                tokens.insert(index, NO_BREAK if index else NO_CAPITAL)
        if self._style.ending and not is_sentence_end(tokens[-1]):
            tokens.append(NO_ENDING)
        elif tokens[-1] == self._style.ending and tokens[1:] and not is_sentence_end(tokens[-2]):
            tokens.pop()
        return tokens


def _find_sentence_starts(tokens: Sequence[str]) -> list[int]:
    return [0, *compress(count(1), map(is_sentence_end, tokens[:-1]))]
