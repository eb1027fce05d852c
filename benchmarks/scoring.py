"""Scores the same captions as several scripts would, to show how much the script matters.

Usage: bin/in-venv python -m benchmarks.scoring DATA RUN/test_captions.json [MORE ...]
"""

import argparse
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tfcap.datasets.source import DataSource
from tfcap.metrics.bleu import compute_bleu, count_bleu_ngrams
from tfcap.metrics.java import compute_meteor, tokenize_with_ptb
from tfcap.metrics.results_file import pair_with_references
from tfcap.metrics.scores import tokenize_pairs


def keep_alphanumerics(texts: Sequence[str]) -> list[str]:
    return [" ".join(re.sub(r"[^a-z0-9\s]", "", text.lower()).split()) for text in texts]


def append_full_stop(texts: Sequence[str]) -> list[str]:
    return [f"{text} ." for text in keep_alphanumerics(texts)]


TOKENIZERS: dict[str, Callable[[Sequence[str]], list[str]]] = {
    "PTB": tokenize_with_ptb,
    "letters and digits": keep_alphanumerics,
    "and a full stop": append_full_stop,
}


def score_by_tokenizer(
    captions: Sequence[str], references: Sequence[Sequence[str]]
) -> Iterator[dict]:
    for name, tokenize in TOKENIZERS.items():
        truths, candidates = tokenize_pairs(captions, references, tokenize)
        texts = [text for (text,) in candidates.values()]
        counts = np.array(list(map(count_bleu_ngrams, texts, truths.values(), strict=False)))
        yield {
            "tokens": name,
            "BLEU-1": compute_bleu(counts.sum(axis=0))["bleu1_no_bp"],
            "BLEU-1 by sentence": np.mean([compute_bleu(row)["bleu1_no_bp"] for row in counts]),
            "METEOR": compute_meteor(truths, candidates, [np.arange(len(captions))])[0],
            "words": sum(len(text.split()) for text in texts),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("captions", type=Path, nargs="+", help="Their scores are averaged.")
    arguments = parser.parse_args()
    pairs = (pair_with_references(path, DataSource(arguments.data)) for path in arguments.captions)
    table = pd.DataFrame([line for pair in pairs for line in score_by_tokenizer(*pair)])
    print(table.groupby("tokens", sort=False).mean().round(4).to_string())


if __name__ == "__main__":
    main()
