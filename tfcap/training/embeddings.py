"""Initializes a decoder's embeddings from a file of pretrained word vectors."""

import logging
from pathlib import Path

import numpy as np

from tfcap.errors import UserError
from tfcap.layers import Ensemble
from tfcap.text.tokenization import is_control
from tfcap.text.tokens import FIRST_WORD
from tfcap.text.word_vectors import read_word_vectors

log = logging.getLogger(__name__)


def initialize_embeddings(
    decoder: Ensemble, path: Path, words: list[str], token_counts: np.ndarray
) -> None:
    """Pads the vectors with zeros, and scales them by one factor to the random ones' norm."""
    size = decoder.members[0].embedding_size
    stored = read_word_vectors(path, words, size)
    found = {word: vector for word, vector in stored.items() if vector.any()}
    if not found:
        raise UserError(f"{path} has none of the captions' words. Is it for another language?")
    ids = [index for index, word in enumerate(words, FIRST_WORD) if word in found]
    vectors = np.array([found[word] for word in words if word in found], np.float64)
    vectors = np.pad(vectors, [[0, 0], [0, size - vectors.shape[1]]])
    for member in decoder.members:
        table = member.embeddings.numpy()
        table[ids] = vectors * np.sqrt(np.mean(table**2) / np.mean(vectors**2))
        member.embeddings.assign(table)

    missing = [word for word in words if word not in found and not is_control(word)]
    log.info(
        "%s has %s of the %s words, which make %.1f%% of their uses in training.%s",
        *(path, f"{len(found):,}", f"{len(words):,}"),
        100 * token_counts[ids].sum() / token_counts[FIRST_WORD:].sum(),
        f" The others start at random, such as: {', '.join(missing[:10])}." if missing else "",
    )
