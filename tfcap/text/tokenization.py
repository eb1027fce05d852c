"""Splits text into words and punctuation tokens, from which its spacing can be restored."""

from collections.abc import Sequence
from functools import lru_cache

import regex

from tfcap.settings import DataSettings

# Two tokens are separated by a space, unless one of them has a JOINER on that side.
JOINER = "\N{HALFWIDTH BLACK SQUARE}"
# Letters of unspaced scripts join on both sides, so a space beside one is a token.
SPACE = "\N{LOWER ONE EIGHTH BLOCK}"

# Above this fraction of multi-sentence captions, `punctuation=auto` always keeps punctuation.
MULTI_SENTENCE_FRACTION = 0.1

# These scripts put no space between words, and are tokenized by letter.
_CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}\N{KATAKANA-HIRAGANA PROLONGED SOUND MARK}]"
_SPACED_BY_PHRASE = r"[\p{L}&&[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
_UNSPACED = f"[{_CJK}{_SPACED_BY_PHRASE}]"

_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"
_MARKS = r"[\p{M}\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}]*"
_RUN = rf"(?:\p{{N}}+(?:[.,]\p{{N}}+)+|[[\p{{L}}\p{{N}}]--{_UNSPACED}]{_MARKS})+"
_SPACED_WORD = rf"{_RUN}(?:[{_APOSTROPHES}-]{_RUN})*"
_WORD = rf"(?={_UNSPACED})\X|{_SPACED_WORD}"


def _compile_pattern(pattern: str) -> regex.Pattern:
    return regex.compile(pattern, regex.VERSION1)


_WORD_OR_PUNCTUATION = _compile_pattern(rf"({_WORD})|(?!\p{{M}})\X")
_SENTENCE_BREAK = _compile_pattern(r"(?:\p{Sentence_Terminal}\p{P}*\s+|[。\uff01\uff1f।])\p{P}*\w")
_SENTENCE_END = _compile_pattern(rf"{JOINER}?\p{{Sentence_Terminal}}")
_NOT_ALPHANUMERIC = _compile_pattern(r"[^\p{L}\p{M}\p{N}\s]")
# Data sets such as Flickr8k write "a man 's hat , torn ."
_STRAY_SPACE = _compile_pattern(rf" (?=[{_APOSTROPHES}]s\b(?![{_APOSTROPHES}])|[.,।](?!\S))")
_UNSPACED_LETTER = _compile_pattern(_UNSPACED)
_PHRASE_LETTER = _compile_pattern(_SPACED_BY_PHRASE)
_LETTER = _compile_pattern(rf"[{_APOSTROPHES}.,-]?\X")
_SPACED_LETTER = _compile_pattern(rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]")


def tokenize_caption(caption: str, settings: DataSettings) -> list[str]:
    """Applies `keep_case`, `tokenizer` and `punctuation`, whose value `auto` means `drop` here."""
    keeps_punctuation = settings.punctuation == "keep"
    text = _normalize_text(caption, settings)
    # A space in Thai ends a phrase. One in Chinese counts as punctuation.
    space_neighbor = _UNSPACED_LETTER if keeps_punctuation else _PHRASE_LETTER
    needs_space_tokens = not text.isascii() and space_neighbor.search(text)
    tokens: list[str] = []
    for chunk in text.split():
        chunk_tokens = _split_chunk(chunk, keeps_punctuation)
        if (
            needs_space_tokens
            and tokens
            and chunk_tokens
            and any(map(space_neighbor.match, (tokens[-1], chunk_tokens[0])))
        ):
            tokens.append(SPACE)
        tokens += chunk_tokens
    return tokens


def _normalize_text(text: str, settings: DataSettings) -> str:
    text = text.replace(JOINER, "\N{BLACK SQUARE}").replace(SPACE, "_")
    if not settings.keep_case:
        text = text.replace("İ", "i").lower()  # `lower` would give that i a second dot.
    if settings.punctuation == "keep":
        return _STRAY_SPACE.sub("", text)
    if settings.tokenizer == "alphanumeric":
        return _NOT_ALPHANUMERIC.sub("", text)
    return _STRAY_SPACE.sub("", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


@lru_cache(maxsize=2**16)
def _split_chunk(chunk: str, keeps_punctuation: bool) -> tuple[str, ...]:
    """Splits text without spaces. Punctuation carries the joiners, so a word has only one form."""
    tokens = []
    for match in _WORD_OR_PUNCTUATION.finditer(chunk):
        if word := match[1]:
            tokens.append(word)
        elif keeps_punctuation:
            joins_before, joins_after = match.start() > 0, match.end() < len(chunk)
            tokens.append(JOINER * joins_before + match[0] + JOINER * joins_after)
    return tuple(tokens)


def split_letters(word: str) -> list[str]:
    """Returns each letter with its vowel signs and accents, and with any hyphen before it."""
    return _LETTER.findall(word)


def has_many_sentences(captions: Sequence[str]) -> bool:
    multi_sentence_count = sum(bool(_SENTENCE_BREAK.search(caption)) for caption in captions)
    return multi_sentence_count > MULTI_SENTENCE_FRACTION * len(captions)


@lru_cache(maxsize=2**16)
def is_sentence_end(token: str) -> bool:
    """Returns whether `token` is a full stop or its like, with a space or nothing after it."""
    return bool(_SENTENCE_END.fullmatch(token))


def is_control(token: str) -> bool:
    """Control tokens contain a space, so no token of a caption can be mistaken for one."""
    return " " in token


def is_unspaced(token: str) -> bool:
    return bool(_UNSPACED_LETTER.match(token))


def is_splittable(token: str) -> bool:
    """Returns whether `token` consists of letters or digits that can be split into pieces."""
    return not is_control(token) and bool(_SPACED_LETTER.search(token))


def is_punctuation(token: str) -> bool:
    return not (is_splittable(token) or is_unspaced(token) or is_control(token) or token == SPACE)
