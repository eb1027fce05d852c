"""Reads word vectors in the text format of GloVe, word2vec and fastText: one word per line."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from tfcap.errors import UserError
from tfcap.process.progress import create_progress_bar

MAX_LINE_LENGTH = 1 << 20
FORMAT_HINT = (
    "Word vectors are UTF-8 text with a word and its numbers on each line. "
    "Unpack an archive, and save a binary file as text."
)


def validate_word_vectors(path: Path, max_size: int) -> int:
    """Returns the size of the first vector, without reading further."""
    if not path.is_file():
        raise UserError(f"The word vectors {path} do not exist, or are not a file.")
    line_number, _, values = next(_read_entries(path), (0, "", ""))
    if not (size := len(_parse_vector(path, line_number, values))):
        raise UserError(f"{path} does not begin with a vector. {FORMAT_HINT}")
    if size > max_size:
        raise UserError(f"{path} has {size} numbers per word. Set --embedding_size={size} or more.")
    return size


def read_word_vectors(path: Path, words: Collection[str], max_size: int) -> dict[str, np.ndarray]:
    """Returns for each word its exact match, or else the first case-insensitive match."""
    size = validate_word_vectors(path, max_size)
    words_by_key = defaultdict(list)
    for word in words:
        words_by_key[unicodedata.normalize("NFC", word).lower()].append(word)
    inexact_matches: dict[str, np.ndarray] = {}
    exact_matches: dict[str, np.ndarray] = {}
    with create_progress_bar("Reading word vectors", None, "words") as bar:
        for line_number, entry, values in _read_entries(path):
            bar.update()
            if entry.lower() not in words_by_key or _is_phrase(values, size):
                continue
            if len(vector := _parse_vector(path, line_number, values)) != size:
                raise UserError(
                    f"{path}:{line_number} has {len(vector)} numbers, and the first word has "
                    f"{size}. If the file is truncated, copy it again."
                )
            for word in words_by_key[entry.lower()]:
                (exact_matches if word == entry else inexact_matches).setdefault(word, vector)
    return inexact_matches | exact_matches


def _read_entries(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yields each line's number, word and remaining text. Skips word2vec's header."""
    # word2vec truncates long words within a UTF-8 sequence.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), 1)
        nonblank_lines = ((number, line.strip(" \t\n")) for number, line in lines if line.strip())
        first = [entry for entry in islice(nonblank_lines, 1) if not _is_header(entry[1])]
        for line_number, line in chain(first, nonblank_lines):
            word, _, values = line.replace("\t", " ", 1).partition(" ")
            yield line_number, unicodedata.normalize("NFC", word), values


def _is_header(line: str) -> bool:
    return list(map(str.isdecimal, line.split())) == [True, True]


def _is_phrase(values: str, size: int) -> bool:
    """The largest GloVe file has entries with spaces, which must not match their first word."""
    fields = values.split()
    return len(fields) > size and not fields[0].lstrip("-")[:1].isdecimal()


def _parse_vector(path: Path, line_number: int, values: str) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            vector = np.array(values.split(), np.float32)
        if np.isfinite(vector).all():
            return vector
    except ValueError:
        pass
    raise UserError(f"{path}:{line_number} is not a word and finite numbers. {FORMAT_HINT}")
