"""Encodes text as token ids, and decodes ids to text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Self

import numpy as np

from tfcap.settings import DataSettings
from tfcap.text.selection import UnitIds, count_tokens, select_tokens
from tfcap.text.style import (
    NO_ENDING,
    StyleRemover,
    StyleStatistics,
    WritingStyle,
    is_style_token,
    normalize_unicode,
)
from tfcap.text.tokenization import (
    JOINER,
    SPACE,
    has_many_sentences,
    is_control,
    is_punctuation,
    is_sentence_end,
    is_unspaced,
    tokenize_caption,
)
from tfcap.text.tokens import FIRST_WORD, START, UNKNOWN

if TYPE_CHECKING:
    import tensorflow as tf

type TokenIds = Sequence[int] | np.ndarray


class Vocabulary:
    """Words, pieces, punctuation and control tokens. Their ids follow the special tokens'."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self.style = WritingStyle.from_tokens(self.words)
        self._ids = {word: index for index, word in enumerate(words, FIRST_WORD)}

    @classmethod
    def build(
        cls, captions: Sequence[str], settings: DataSettings, unit_ids: UnitIds = None
    ) -> Self:
        return cls([]).build_extension(captions, settings, unit_ids)

    def build_extension(
        self, captions: Sequence[str], settings: DataSettings, unit_ids: UnitIds = None
    ) -> Self:
        """Returns these tokens with unchanged ids, followed by the new ones of `captions`."""
        style, excluded_tokens = WritingStyle(), set(self.words)
        tokenization = self._resolve_tokenization(settings, training_captions=captions)
        tokenized = _tokenize_captions(captions, tokenization)
        if settings.preserve_text:
            statistics = StyleStatistics(_tokenize_captions(captions, tokenization))
            style = statistics.infer_style()
            excluded_tokens |= statistics.find_sporadic_deviations()
            # Pieces need each word's case before it is split, and so cannot be capitalized later.
            if settings.keep_case or settings.tokenizer == "pieces":
                style = style._replace(capitals="none")
            remover = StyleRemover(style, self.words + statistics.rank_tokens())
            tokenized = map(remover.remove_style, tokenized)
        selected = select_tokens(
            count_tokens(tokenized, unit_ids, settings.min_word_images), settings
        )
        style_tokens = [] if style == self.style else [style.to_token()]
        new_tokens = [token for token in selected if token not in excluded_tokens]
        return type(self)(self.words + style_tokens + new_tokens)

    def __len__(self) -> int:
        return FIRST_WORD + len(self.words)

    def list_style_ids(self) -> list[int]:
        """Returns the ids of the tokens that only store a style, and must not be generated."""
        return [id_ for id_, word in enumerate(self.words, FIRST_WORD) if is_style_token(word)]

    def encode(
        self, captions: Sequence[str], settings: DataSettings, unit_ids: UnitIds = None
    ) -> Iterator[list[int]]:
        """With `unit_ids`, a word below `min_word_images` is unknown even if pieces spell it."""
        tokenized = self._tokenize(captions, settings)
        if settings.tokenizer == "pieces":
            from tfcap.text.pieces import PieceTokenizer

            private_tokens = count_tokens(
                self._tokenize(captions, settings), unit_ids, settings.min_word_images
            ).private_tokens
            tokenized = PieceTokenizer(self.words).split_captions(tokenized, private_tokens)
        for tokens in tokenized:
            ids = [self._ids.get(t, UNKNOWN) for t in tokens if t in self._ids or not is_control(t)]
            yield [id_ for id_ in ids if id_ != UNKNOWN] if settings.drop_rare_words else ids

    def decode(self, ids: tf.Tensor, add_ending: bool = True) -> tf.Tensor:
        """Maps ids [..., time] to text [...] in plain ops. Special tokens produce no text."""
        import tensorflow as tf

        def look_up(special_value: str | bool, values: Iterable, indices: tf.Tensor) -> tf.Tensor:
            return tf.gather([special_value] * FIRST_WORD + list(values), indices)

        ids = tf.cast(ids, tf.int32)
        texts = look_up("", map(_format_token, self.words), ids)
        if self.style.capitals != "none":
            previous = tf.concat([tf.zeros_like(ids[..., :1]) + START, ids[..., :-1]], axis=-1)
            is_start = look_up(False, map(is_sentence_end, self.words), previous)
            capitalized = (_format_token(self.style.capitalize(word)) for word in self.words)
            texts = tf.where(is_start | (previous == START), look_up("", capitalized, ids), texts)
        if self.style.ending and add_ending:
            is_word = tf.cast(ids >= FIRST_WORD, tf.int32)
            is_last = is_word * tf.cumsum(is_word, axis=-1, reverse=True) == 1
            is_open = (word != NO_ENDING and not is_sentence_end(word) for word in self.words)
            needs_ending = is_last & look_up(False, is_open, ids)
            texts = tf.where(needs_ending, texts + f" {self.style.ending}", texts)
        text = tf.strings.reduce_join(texts, -1, separator=" ")
        text = tf.strings.regex_replace(text, f" *{JOINER} *", "")
        return tf.strings.strip(tf.strings.regex_replace(text, f"[ {SPACE}]+", " "))

    def decode_texts(self, captions: Sequence[TokenIds], add_ending: bool = True) -> list[str]:
        return [text.decode() for text in self.decode(pad_token_ids(captions), add_ending).numpy()]

    def decode_by_token(self, captions: Sequence[TokenIds]) -> Iterator[list[str]]:
        """Yields the text that each token adds to its caption, with the space before it."""
        prefixes = [ids[:length] for ids in captions for length in range(len(ids))]
        prefix_texts = iter(self.decode_texts(prefixes, add_ending=False))
        for ids, text in zip(captions, self.decode_texts(captions), strict=True):
            pairs = pairwise([*islice(prefix_texts, len(ids)), text])
            yield [longer.removeprefix(shorter) for shorter, longer in pairs]

    def _tokenize(self, captions: Sequence[str], settings: DataSettings) -> Iterator[list[str]]:
        tokenized = _tokenize_captions(captions, self._resolve_tokenization(settings))
        if settings.preserve_text:
            return map(StyleRemover(self.style, self.words).remove_style, tokenized)
        return tokenized

    def _resolve_tokenization(
        self, settings: DataSettings, training_captions: Sequence[str] = ()
    ) -> DataSettings:
        """Sets `keep_case` and `punctuation` to their effective values."""
        if settings.punctuation == "auto" and (
            (settings.preserve_text and settings.tokenizer != "alphanumeric")
            or any(map(is_punctuation, self.words))  # Punctuation was kept in training.
            or has_many_sentences(training_captions)
        ):
            settings = replace(settings, punctuation="keep")
        return replace(settings, keep_case=settings.keep_case or settings.preserve_text)


def pad_token_ids(captions: Sequence[TokenIds]) -> np.ndarray:
    """Returns [captions, time], with a time of at least 1."""
    rows = np.zeros((len(captions), max([1, *map(len, captions)])), np.int32)
    for row, ids in zip(rows, captions, strict=True):
        row[: len(ids)] = ids
    return rows


def _tokenize_captions(captions: Iterable[str], settings: DataSettings) -> Iterator[list[str]]:
    if not settings.preserve_text:
        captions = map(normalize_unicode, captions)
    return (tokenize_caption(caption, settings) for caption in captions)


def _format_token(token: str) -> str:
    if is_control(token):
        return ""
    return JOINER + token + JOINER if is_unspaced(token) else token
