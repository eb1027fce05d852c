"""Other languages and scripts, from the caption file to the export."""

import json

import numpy as np
import pytest
import regex
import tensorflow as tf

from tests.conftest import TINY
from tests.text.round_trip import encode_and_decode
from tfcap.datasets.dataset import read_dataset
from tfcap.datasets.source import DataSource
from tfcap.settings import DataSettings
from tfcap.text.tokens import UNKNOWN
from tfcap.text.vocabulary import Vocabulary

pytestmark = pytest.mark.slow

CHINESE_LINE, HINDI_LINE, FLICKR_LINE = "{}.jpg#zhc#0 {}", "{} {}", "{}.jpg#0\t{}"
MIXED_CAPTIONS = [
    "Größe (XL) bei -20°C.",
    ".5 oz von H&M, <5 mm",
    "iPhone mit 5 mW. İki kedi.",
    "ein Werk mit 5 MW.",
    "一只狗，两只猫。",  # noqa: RUF001
    "Ein Hund, قط\N{ARABIC FATHA}\N{ARABIC SHADDA}ة.",
    "Ein कुत्ता.",
]
CASES = {  # the line format, the flags, the training captions, and the expected captions
    "default": (FLICKR_LINE, [], MIXED_CAPTIONS, MIXED_CAPTIONS),
    "chinese": (
        CHINESE_LINE,
        ["--nopreserve_text"],
        ["一只狗在跑。", "两只猫在睡觉。"],
        ["一只狗在跑", "两只猫在睡觉"],
    ),
    "hindi pieces": (
        HINDI_LINE,
        ["--tokenizer=pieces", "--keep_case", "--punctuation=keep", "--min_word_count=99"],
        ["Größe (XL): 3,5%", "कुत्ता है।"],
        ["Größe (XL): 3,5%", "कुत्ता है।"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_evaluate_and_export_write_the_training_captions(tfcap, tmp_path, case):
    line_format, flags, captions, expected = CASES[case]
    labels = np.arange(30 * len(captions)) % len(captions)
    features = np.float32(np.eye(len(captions))[labels] + np.arange(len(labels))[:, None] / 10_000)
    names = [f"p{index}" for index in range(len(labels))]
    np.savez(tmp_path / "f.npz", names=[f"{name}.jpg" for name in names], features=features)
    lines = [line_format.format(n, captions[label]) for n, label in zip(names, labels, strict=True)]
    (tmp_path / "captions.txt").write_text("\n".join(lines), "utf-8")
    flags = [*flags, f"--data={tmp_path}/captions.txt", f"--features={tmp_path}/f.npz"]
    flags += ["--branches=lstm", "--feature_dropout=0", "--select_by=perplexity", "--epochs=16"]

    scores = tfcap("run", *TINY, *flags, f"--out={tmp_path}/run", "--json").json
    assert (scores["meteor"], scores["rouge_l"]) == (None, pytest.approx(1))
    results = json.loads((tmp_path / "run/test_captions.json").read_bytes())
    assert len({result["caption"] for result in results}) > 1
    assert {result["caption"] for result in results} <= set(expected)
    export = tf.saved_model.load(scores["export"])
    served = export.signatures["from_features"](features=tf.constant(features[: len(captions)]))
    assert [caption.decode() for caption in served["caption"].numpy()] == expected


def read_real_dataset(test_data, language):
    features = test_data / "features/flickr8k_siglip.npz"
    return read_dataset(DataSource(test_data / f"captions/flickr8k_{language}.txt", None, features))


def test_real_chinese_is_decoded_without_spaces_or_unknown_tokens(test_data):
    captions = list(read_real_dataset(test_data, "chinese").get_split("train")["caption"])[:3000]
    settings = DataSettings(preserve_text=False)
    for text in encode_and_decode(Vocabulary.build(captions, settings), captions, settings):
        assert regex.fullmatch(r"[\p{Han}a-z0-9]+", text)


def test_real_hindi_pieces_keep_vowel_signs_with_their_letters(test_data):
    dataset = read_real_dataset(test_data, "hindi")
    assert len(dataset.table) == 8090
    captions, settings = (
        list(dataset.get_split("train")["caption"]),
        DataSettings(tokenizer="pieces"),
    )
    vocabulary = Vocabulary.build(captions, settings)
    assert not [token for token in vocabulary.words if regex.match(r"￭?\p{M}", token)]
    assert not any(UNKNOWN in ids for ids in vocabulary.encode(captions, settings))
