"""Distinguishes a list of one caption's tokens from a list of captions."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import regex

from tfcap.datasets.readers.cells import parse_texts
from tfcap.datasets.readers.cleaning import is_single_word
from tfcap.datasets.readers.wrapped_lines import join_fragments
from tfcap.errors import UserError

SAMPLE_SIZE = 500
MIN_WORD_FRACTION = 0.9  # of the items; a tokenizer may keep `New York` as one token
MIN_TOKEN_COUNT, MIN_AMBIGUOUS_COUNT = 3, 4  # mean list lengths
# Punctuation, special tokens and function words occur in sentences, but not in lists of labels.
SENTENCE_TOKEN = regex.compile(
    r"\p{P}+|<\S+>|an?|the|of|and|with|[io]n|is|are|eine?|der|und|mit|un[ae]?|uma?|l[ae]|el|de|een"
    "|[ви的在了のがを]|на",
    regex.IGNORECASE,
)
SPACE_BEFORE_SUFFIX = regex.compile(r" (?=(?:[.,;:!?]+|'(?:s|re|ve|ll|d|m)|n't)(?: |$))")


def are_token_lists(cells: Iterable[Any], where: str) -> bool:
    """Decides for all `cells` of a column, as one short list fits both readings."""
    lists = [texts for cell in islice(cells, SAMPLE_SIZE) if (texts := parse_texts(cell))]
    items = [text for texts in lists for text in texts]
    if not items or len(items) < MIN_TOKEN_COUNT * len(lists):
        return False
    if sum(map(is_single_word, items)) < MIN_WORD_FRACTION * len(items):
        return False
    if 2 * sum(any(map(SENTENCE_TOKEN.fullmatch, texts)) for texts in lists) >= len(lists):
        return True
    if len(items) >= MIN_AMBIGUOUS_COUNT * len(lists):
        raise UserError(
            f"{where} has lists of single words, which may be the tokens of one caption or "
            "one-word captions. Join each list to one string, or give each caption a row."
        )
    return False


def join_tokens(cell: Any) -> str:
    return SPACE_BEFORE_SUFFIX.sub("", join_fragments(text.strip() for text in parse_texts(cell)))
