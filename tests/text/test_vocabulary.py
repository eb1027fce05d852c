"""Tokenization and word pieces, mostly without `preserve_text`, as in the papers' recipes."""

import random
import tracemalloc
from dataclasses import replace

import pandas as pd
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from tests.text.round_trip import encode_and_decode, run_round_trip
from tfcap.datasets.dataset import read_dataset
from tfcap.datasets.source import DataSource
from tfcap.settings import DataSettings
from tfcap.settings.recipes import load_recipe
from tfcap.text.tokens import FIRST_WORD, UNKNOWN
from tfcap.text.vocabulary import Vocabulary

WORDS = DataSettings(preserve_text=False)
PIECES = replace(WORDS, tokenizer="pieces")
VERBATIM = replace(PIECES, keep_case=True, punctuation="keep")
REPORTS = ["The heart is normal. No effusion, or edema.", "Clear lungs (both). A 3.5 mm nodule."]

parametrize_tokenizer = pytest.mark.parametrize(
    "settings", [WORDS, PIECES], ids=["words", "pieces"]
)


@pytest.fixture(scope="module")
def flickr8k(test_data):
    source = DataSource(test_data / "flickr8k", None, test_data / "features/flickr8k_siglip.npz")
    return read_dataset(source).get_split("train")


@parametrize_tokenizer
@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ('A man \'s "T-shirt", torn.', "a man's t-shirt torn"),
        ("Größe 3,5 oder 1.25 m", "größe 3,5 oder 1.25 m"),
        ("Cafe\N{COMBINING ACUTE ACCENT}\N{LINE SEPARATOR}noir", "café noir"),
        ("एक काला कुत्ता।", "एक काला कुत्ता"),
        ("一只 狗在2号门。", "一只狗在2号门"),
        ("สุนัข 2 ตัว, วิ่งในน้ำ", "สุนัข 2 ตัว วิ่งในน้ำ"),
        ("개가 풀밭을 달린다.", "개가 풀밭을 달린다"),
        ("كلبٌ يجري، وقطة", "كلبٌ يجري وقطة"),
        ("İzmir'de bir KÖPEK", "izmir'de bir köpek"),
    ],
)
def test_round_trip_removes_case_and_punctuation(caption, expected, settings):
    assert run_round_trip([caption], settings) == [expected]


@pytest.mark.parametrize("tokenizer", ["words", "pieces"])
def test_case_and_punctuation_can_be_kept(tokenizer):
    captions = [
        'A "T-shirt" (XL): 10% off, now $5 or 3.5€ - see #1 & ##2...',
        "« Où est l'iPhone 15 ? » ¿Qué? „Hund“, the 's' key, 1/2 <5 mm",
        "「犬」が走る。 Nike 鞋、2号。",
        "कुत्ता दौड़ता है। बिल्ली सोती है।",
        "İzmir'de 👩🏽‍🚀 هل هو كلب؟ 개가 달린다! สุนัข วิ่ง",
    ]
    assert run_round_trip(captions, replace(VERBATIM, tokenizer=tokenizer)) == captions


def test_spaces_before_punctuation_are_removed():
    assert run_round_trip(["A man 's hat , torn ."], VERBATIM) == ["A man's hat, torn."]


LETTERS = [*"aBséßж1狗の개ك", "का", "क्षि", "น้ำ", "วิ", "İ"]
PUNCTUATION = [*'()"$%#!?-/。、👍', "a.", "1,", "a'", "है।"]
CHUNKS = st.lists(st.sampled_from(LETTERS + PUNCTUATION), min_size=1, max_size=40).map("".join)
CAPTIONS = st.lists(st.lists(CHUNKS, min_size=1, max_size=5).map(" ".join), min_size=1, max_size=5)


@given(CAPTIONS, st.integers(0, 4))
def test_verbatim_round_trip_is_exact(captions, min_count):
    assert run_round_trip(captions, replace(VERBATIM, min_word_count=min_count)) == captions


@given(
    st.lists(st.text(), min_size=1, max_size=5), st.sampled_from([DataSettings(), WORDS, VERBATIM])
)
def test_token_is_one_line_and_begins_with_no_combining_mark(captions, settings):
    for token in Vocabulary.build(captions, settings).words:
        assert token.splitlines() == [token]
        assert not regex.match(r"￭?\p{M}", token)


def test_pieces_spell_words_that_are_rare_or_new():
    captions = ["a red shoe"] * 100 + ["a Zorblax 4017 shoe"]
    assert "zorblax" not in Vocabulary.build(captions, WORDS).words
    vocabulary = Vocabulary.build(captions, PIECES)
    assert "zorblax" not in vocabulary.words
    assert {"red", "shoe"} <= set(vocabulary.words)
    assert encode_and_decode(vocabulary, ["zorblax 7140 lord"], PIECES) == ["zorblax 7140 lord"]
    assert list(vocabulary.encode(["a quiz"], PIECES)) == [[FIRST_WORD, UNKNOWN]]


def test_piece_does_not_separate_a_letter_from_its_vowel_sign():
    vocabulary = Vocabulary(["कम", "क", "￭मी"])
    assert list(vocabulary.encode(["कमी"], PIECES)) == [[FIRST_WORD + 1, FIRST_WORD + 2]]


def test_pieces_are_lossless_within_max_vocabulary():
    rng = random.Random(0)
    captions = ["".join(rng.choices("abcdef", k=6)) for _ in range(300)] * 3
    settings = replace(PIECES, max_vocabulary=60)
    vocabulary = Vocabulary.build(captions, settings)
    assert 12 < len(vocabulary.words) <= 60
    assert encode_and_decode(vocabulary, captions, settings) == captions


@parametrize_tokenizer
def test_reports_keep_their_sentence_ends(settings):
    vocabulary = Vocabulary.build(REPORTS, settings)
    captions = [*REPORTS, "No edema."]
    assert encode_and_decode(vocabulary, captions, settings) == [text.lower() for text in captions]
    assert encode_and_decode(vocabulary, ["No edema."], settings) == ["no edema."]
    assert "." not in run_round_trip(REPORTS, replace(settings, punctuation="drop"))[0]


def test_few_multi_sentence_captions_do_not_enable_punctuation():
    captions = ["A 3.5 m T-shirt."] * 50 + REPORTS
    assert run_round_trip(captions, PIECES)[0] == "a 3.5 m t-shirt"


@parametrize_tokenizer
def test_extended_vocabulary_keeps_its_ids(settings):
    old = Vocabulary.build(["a dog runs"] * 3, settings)
    new = old.build_extension(REPORTS, settings)
    assert new.words[: len(old.words)] == old.words
    assert len(set(new.words)) == len(new.words)
    captions = ["a dog runs", *(text.lower() for text in REPORTS)]
    assert encode_and_decode(new, captions, settings) == captions
    assert new.build_extension(REPORTS, settings).words == new.words


def test_memory_does_not_grow_with_the_captions():
    def measure_peak(caption_count):
        captions = [" ".join(REPORTS * 4)] * caption_count
        tracemalloc.start()
        for _ in Vocabulary.build(captions, DataSettings()).encode(captions, DataSettings()):
            pass
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    measure_peak(1)  # Fills the tokenizer's caches.
    assert measure_peak(20) * 2 > measure_peak(200)


@pytest.mark.slow
def test_flickr8k_vocabulary_sizes(flickr8k):
    captions = list(flickr8k["caption"])
    size_with_end_token = len(Vocabulary.build(captions, load_recipe("mix6v4").data).words) + 1
    assert size_with_end_token == 2538
    assert len(Vocabulary.build(captions, WORDS).words) == 3511


@pytest.mark.parametrize("captions_per_image", [1, 5])
@pytest.mark.slow
def test_vocabulary_of_200_images_covers_95_percent(flickr8k, captions_per_image):
    captions = list(
        flickr8k.groupby("image").head(captions_per_image)["caption"][: 200 * captions_per_image]
    )
    rows = Vocabulary.build(captions, DataSettings()).encode(captions, DataSettings())
    ids = [id_ for row in rows for id_ in row]
    assert ids.count(UNKNOWN) <= 0.05 * len(ids)


@pytest.mark.parametrize("column", ["findings", "impression"])
@pytest.mark.slow
def test_real_reports_keep_their_sentence_ends(test_data, column):
    reports = list(pd.read_csv(test_data / "xray/indiana_reports.csv")[column].dropna())
    for report, decoded in zip(
        reports, run_round_trip(reports, replace(WORDS, min_word_count=1)), strict=True
    ):
        assert decoded.endswith(".") >= report.endswith(".")
        assert decoded.count(". ") >= report.count(". ") - report.count(". .")
