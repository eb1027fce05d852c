"""Selects the tokens of a vocabulary by their frequency and by the privacy threshold."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from tfcap.settings import DataSettings
from tfcap.text.tokenization import is_control

# `min_word_count=0` selects the first of these counts that satisfies the tokenizer's limit below.
DEFAULT_MIN_COUNTS = (3, 2, 1)
MIN_COVERAGE = 0.95  # of token occurrences
MAX_PIECES_PER_WORD = 1.05  # on average

# One per caption, equal for captions of the same image or group. None disables `min_word_images`.
type UnitIds = Iterable[Hashable] | None


class TokenCounts(NamedTuple):
    counts: Counter[str]
    private_tokens: set[str]  # those that occur in fewer than `min_word_images` units


def count_tokens(
    captions: Iterable[list[str]], unit_ids: UnitIds, min_unit_count: int
) -> TokenCounts:
    counts: Counter[str] = Counter()
    if unit_ids is None or min_unit_count == 1:
        for tokens in captions:
            counts.update(tokens)
        return TokenCounts(counts, set())

    shared_tokens: set[str] = set()
    units_by_token: defaultdict[str, set[Hashable]] = defaultdict(set)
    for tokens, unit_id in zip(captions, unit_ids, strict=True):
        counts.update(tokens)
        for token in set(tokens) - shared_tokens:
            units_by_token[token].add(unit_id)
            if len(units_by_token[token]) >= min_unit_count:
                shared_tokens.add(token)
                del units_by_token[token]
    return TokenCounts(counts, {token for token in units_by_token if not is_control(token)})


def select_tokens(token_counts: TokenCounts, settings: DataSettings) -> list[str]:
    """Returns words or pieces by descending frequency. Private tokens contribute to neither."""
    counts = token_counts.counts.copy()
    for token in token_counts.private_tokens:
        del counts[token]
    if settings.tokenizer == "pieces":
        counts = _select_pieces(counts, settings)
    else:
        counts = _select_words(counts, token_counts.counts.total(), settings)
    return sorted(counts, key=lambda token: (-counts[token], token))[: settings.max_vocabulary]


def _select_words(counts: Counter[str], total_count: int, settings: DataSettings) -> Counter[str]:
    for min_count in _list_min_counts(settings):
        selected = Counter({t: n for t, n in counts.items() if n >= min_count or is_control(t)})
        if selected.total() >= MIN_COVERAGE * total_count:
            break
    return selected


def _select_pieces(counts: Counter[str], settings: DataSettings) -> Counter[str]:
    """A small corpus yields few pieces, so its rare words would be split into single letters.

    A model cannot learn to spell from so little text, and would emit random letter sequences.
    """
    from tfcap.text.pieces import count_pieces

    for min_count in _list_min_counts(settings):
        selected = count_pieces(counts, min_count, settings.max_vocabulary)
        if selected.total() <= MAX_PIECES_PER_WORD * counts.total():
            break
    return selected


def _list_min_counts(settings: DataSettings) -> Sequence[int]:
    return [settings.min_word_count] if settings.min_word_count else DEFAULT_MIN_COUNTS
