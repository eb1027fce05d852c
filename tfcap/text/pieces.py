"""Word pieces, learned and matched by tensorflow-text. Rare words are split into them."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import batched

import tensorflow_text
from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

from tfcap.text.tokenization import JOINER, is_splittable, split_letters

MAX_PIECE_LETTERS = 32
CAPTION_BATCH_SIZE = 2_000
FIRST_CODE_POINT = 0x10000
UNKNOWN_PIECE = "?"


class _LetterCodec:
    """Encodes each letter with its marks as one character, which tensorflow-text cannot split."""

    def __init__(self) -> None:
        self._codes = {JOINER: JOINER}

    def encode(self, word: str) -> str:
        codes = self._codes
        joiner, word = JOINER * word.startswith(JOINER), word.removeprefix(JOINER)
        return joiner + "".join(
            codes.setdefault(letter, chr(FIRST_CODE_POINT + len(codes)))
            for letter in split_letters(word)
        )

    def decode(self, words: Iterable[str]) -> list[str]:
        letters_by_code = {ord(code): letter for letter, code in self._codes.items()}
        return [word.translate(letters_by_code) for word in words]


class PieceTokenizer:
    """Splits words into the longest pieces of a vocabulary."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._codec = _LetterCodec()
        pieces = list(filter(is_splittable, tokens))
        self._pieces = [UNKNOWN_PIECE, *pieces]
        self._tokenizer = tensorflow_text.FastWordpieceTokenizer(
            [UNKNOWN_PIECE, *map(self._codec.encode, pieces)],
            suffix_indicator=JOINER,
            max_bytes_per_word=2**30,
            unknown_token=UNKNOWN_PIECE,
            no_pretokenization=True,
        )

    def split_tokens(self, tokens: Iterable[str]) -> dict[str, list[str]]:
        """Returns the pieces of each token that the vocabulary's pieces can spell."""
        if not (words := list(filter(is_splittable, dict.fromkeys(tokens)))):
            return {}
        rows = self._tokenizer.tokenize(list(map(self._codec.encode, words))).to_list()
        return {
            word: [self._pieces[index] for index in indices]
            for word, indices in zip(words, rows, strict=True)
            if all(indices)
        }

    def split_captions(
        self, captions: Iterable[list[str]], excluded_tokens: Container[str]
    ) -> Iterator[list[str]]:
        """Leaves unsplit the `excluded_tokens` and those that cannot be spelled."""
        for batch in batched(captions, CAPTION_BATCH_SIZE, strict=False):
            pieces = self.split_tokens(
                token for tokens in batch for token in tokens if token not in excluded_tokens
            )
            for tokens in batch:
                yield [piece for token in tokens for piece in pieces.get(token, [token])]


def count_pieces(counts: Mapping[str, int], min_count: int, max_size: int) -> Counter[str]:
    """Learns pieces from token `counts`, and returns their counts. Every letter is a piece."""
    word_counts = {token: count for token, count in counts.items() if is_splittable(token)}
    while True:
        pieces = _learn_pieces(word_counts, min_count)
        piece_counts = Counter(
            {piece: 0 for piece in pieces if len(split_letters(piece.removeprefix(JOINER))) == 1}
        )
        pieces_by_token = PieceTokenizer(pieces).split_tokens(counts)
        for token, count in counts.items():
            for piece in pieces_by_token.get(token, [token]):
                piece_counts[piece] += count
        if len(piece_counts) <= max_size or min_count > piece_counts.total():
            return piece_counts
        min_count *= 2


def _learn_pieces(counts: Mapping[str, int], min_count: int) -> list[str]:
    codec = _LetterCodec()
    segments = [
        (codes[start : start + MAX_PIECE_LETTERS], count)
        for codes, count in zip(map(codec.encode, counts), counts.values(), strict=True)
        for start in range(0, len(codes), MAX_PIECE_LETTERS)
    ]
    # The other parameters control the learner's search for a threshold, which is far slower.
    parameters = learner.Params(*[None] * len(learner.Params._fields))._replace(
        num_iterations=4,
        max_token_length=MAX_PIECE_LETTERS,
        include_joiner_token=True,
        joiner=JOINER,
        reserved_tokens=[],
    )
    return codec.decode(learner.learn_with_thresh(segments, min_count, parameters))
