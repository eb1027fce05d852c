import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tfcap.errors import UserError
from tfcap.runs.directory import RunDirectory
from tfcap.storage import snapshots
from tfcap.text.tokens import FIRST_WORD
from tfcap.text.word_vectors import read_word_vectors

pytestmark = pytest.mark.usefixtures("without_java")

GLOVE = "the 1 0 0\ncafé 0.5 -2.5e-1 3\ndog -1 2 0\n"
EXPECTED = {"café": [0.5, -0.25, 3], "dog": [-1, 2, 0]}


def write_and_read_vectors(tmp_path, content, words=("dog", "café", "cat")):
    (path := tmp_path / "vectors.txt").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return {
        word: list(vector) for word, vector in read_word_vectors(path, words, max_size=4).items()
    }


@pytest.mark.parametrize(
    "content",
    [
        GLOVE,
        "3 3\n" + GLOVE.replace("\n", " \n"),
        "\N{BYTE ORDER MARK}3 3\r\n" + GLOVE.replace("\n", "\r\n"),
        "\n" + GLOVE.replace(" ", "\t").replace("\n", "\n\n").rstrip(),
        GLOVE.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
        GLOVE.replace("dog", "Dog 9 9 9\ndog").replace("café", "CAFÉ") + "dog 7 7 7\n",
        GLOVE.replace("dog", "dog name@example.com 9 9 9\ndog\N{NO-BREAK SPACE}house 8 8 8\ndog"),
        GLOVE.encode() + b"cut\xc3 1 2 3\n",
    ],
    ids=["glove", "word2vec", "windows", "tabs", "decomposed", "cased", "phrases", "split utf-8"],
)
def test_file_variants_give_the_same_vectors(tmp_path, content):
    assert write_and_read_vectors(tmp_path, content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "does not begin with a vector"),
        ("dog\ncat\n", "does not begin with a vector"),
        ("dog 1 2 3 4 5\n", "--embedding_size=5"),
        (GLOVE[:-3], "vectors.txt:3 has 2 numbers"),
        (GLOVE + "cat 1 nan 1\n", "vectors.txt:4 is not a word and finite numbers"),
        (GLOVE.replace(".", ","), "vectors.txt:2 is not"),
        (gzip.compress(GLOVE.encode(), mtime=0), "Unpack an archive"),
        (b"1 3\ndog " + np.float32([0.1, 0.2, 0.3]).tobytes(), "binary file"),
        (GLOVE.encode("utf-16"), "UTF-8"),
    ],
    ids=["empty", "words", "wide", "truncated", "nan", "commas", "gzip", "binary", "utf-16"],
)
def test_invalid_file_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        write_and_read_vectors(tmp_path, content)


@pytest.mark.slow
def test_real_glove_matches_pandas(test_data):
    path = test_data / "vectors/glove.6B.50d.subset.txt"
    table = pd.read_csv(path, sep=" ", header=None, index_col=0, quoting=3, keep_default_na=False)
    vectors = read_word_vectors(path, [*table.index, "not-in-the-file"], max_size=50)
    assert len(vectors) == len(table)
    assert_allclose([vectors[word] for word in table.index], table, rtol=1e-6)


@pytest.mark.slow
def test_training_starts_from_the_vectors_and_reports_coverage(animals, tfcap, tmp_path):
    (path := tmp_path / "vectors.txt").write_text("a 3 0 4\ndog 0 1 0\nzebra 1 1 1\n")
    flags = [*animals, f"--out={tmp_path}/run", "--learning_rate=1e-12", "--select_by=perplexity"]
    flags += ["--nopreserve_text", "--branches=rnn"]
    tfcap("train", *flags, "--word_vectors=nowhere").assert_user_error("nowhere do not exist")
    flags += [f"--word_vectors={path}"]
    message = tfcap("train", *flags, "--epochs=1").err
    run = RunDirectory(tmp_path / "run")
    assert f"has 2 of the {len(run.read_vocabulary())} words, which make 2" in message

    table = snapshots.read_snapshot(run.weights).arrays["member0/embeddings"][FIRST_WORD:]
    a, dog, the = (table[run.read_vocabulary().index(word)] for word in ("a", "dog", "the"))
    assert_allclose(
        [a / dog[1], dog / dog[1]], np.pad([[3, 0, 4], [0, 1, 0]], [[0, 0], [0, 13]]), atol=1e-4
    )
    assert np.all(the != 0)
    path.unlink()
    assert "Epoch 2/2" in tfcap("train", *flags, "--epochs=2").err
