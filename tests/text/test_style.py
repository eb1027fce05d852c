"""`preserve_text`: decoded captions have the case and punctuation of the training captions."""

from dataclasses import replace

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.text.round_trip import encode_and_decode, run_round_trip
from tfcap.settings import DataSettings
from tfcap.text.tokens import FIRST_WORD, UNKNOWN
from tfcap.text.vocabulary import Vocabulary

DEFAULT = DataSettings(min_word_count=1)
SENTENCES = ["A dog runs.", "Two dogs and a cat. The cat sleeps.", "The two dogs chase the cat."]
EXAMPLES = [
    "Stored at -20°C.",
    ".5 oz of oil",
    "A nodule of <5 mm. pH 7.4!",
    "H&M shirt (XL), approx. size 52",
    "iPhone on a desk.",
    "A 5 mW laser at a 5 MW plant.",
    "5 MW or 5 mW?",
    'He says "stop."',
    "Ein Hund beim Essen. Sie essen die Größe 3,5.",
    "Irmak kıyısında İzmir'den iki IŞIK. İki ılık içecek.",  # noqa: RUF001
    "قِطَّةٌ صَغِيرَةٌ، وَكَلْبٌ",
    "قط\N{ARABIC SHADDA}\N{ARABIC FATHA}ة",  # NFC would swap the two marks.
    "一只狗，两只猫。Nike 鞋、2号！",  # noqa: RUF001
    "कुत्ता दौड़ता है। \N{DEVANAGARI LETTER ZA}मीन पर बिल्ली सोती है।",
    "a dog in lower case",
]


def encode_as_tokens(vocabulary, caption, settings=DEFAULT):
    (ids,) = vocabulary.encode([caption], settings)
    return [vocabulary.words[id_ - FIRST_WORD] for id_ in ids]


def decode_tokens(vocabulary, tokens):
    return vocabulary.decode_texts(
        [[vocabulary.words.index(token) + FIRST_WORD for token in tokens]]
    )[0]


@pytest.mark.parametrize("tokenizer", ["words", "pieces"])
@pytest.mark.parametrize(
    "majority", [[], SENTENCES * 20, ["a dog"] * 60], ids=["none", "sentences", "lower case"]
)
def test_round_trip_is_exact_whatever_the_majority_style(majority, tokenizer):
    captions = EXAMPLES * 2 + majority
    assert run_round_trip(captions, replace(DEFAULT, tokenizer=tokenizer)) == captions


@pytest.mark.parametrize("caption", EXAMPLES)
def test_round_trip_is_exact_for_a_single_caption(caption):
    assert run_round_trip([caption], DataSettings()) == [caption]


WORDS = st.sampled_from(
    ["dog", "Dog", "DOG", "pH", "iki", "İki", "Iki", "ılık", "Ilık", "ß", "ǆ", "µm", "7", "狗"]  # noqa: RUF001
)
PREFIXES = st.sampled_from(["", "", "", "(", "-", "¿"])
SUFFIXES = st.sampled_from(["", "", ".", ".", "...", ",", "!", " ?", "? !", ".)", "。"])
CHUNKS = st.tuples(PREFIXES, WORDS, SUFFIXES).map("".join)
CAPTIONS = st.lists(st.lists(CHUNKS, min_size=1, max_size=5).map(" ".join), min_size=1, max_size=8)


@given(CAPTIONS, st.sampled_from(["Dog.", "İki!", "Dog ?", "dog", "狗。"]))
def test_round_trip_is_exact_for_arbitrary_captions(captions, majority_caption):
    captions = captions * 2 + [majority_caption] * 40
    assert run_round_trip(captions, DEFAULT) == captions


def test_sentence_capitals_and_final_full_stop_are_not_tokens():
    vocabulary = Vocabulary.build(SENTENCES, DEFAULT)
    assert not {"A", "The", "Two"} & set(vocabulary.words)
    assert encode_as_tokens(vocabulary, "The cat. A dog.") == ["the", "cat", "￭.", "a", "dog"]
    assert decode_tokens(vocabulary, ["cat", "runs", "￭.", "dog"]) == "Cat runs. Dog."


def test_name_keeps_its_capital_inside_a_sentence():
    vocabulary = Vocabulary.build(["Paris at night.", "A view of Paris."], DEFAULT)
    assert decode_tokens(vocabulary, ["night", "of", "Paris"]) == "Night of Paris."


@pytest.mark.parametrize(
    ("caption", "expected"),
    [("Bir kız ve iki kedi.", "İki."), ("It is iki in Turkish.", "Iki.")],  # noqa: RUF001
)
def test_capital_of_i_follows_the_language(caption, expected):
    assert decode_tokens(Vocabulary.build([caption], DEFAULT), ["iki"]) == expected


def test_equivalent_unicode_sequences_share_the_most_frequent_spelling():
    composed, decomposed = "un café", "un cafe\N{COMBINING ACUTE ACCENT}"
    assert run_round_trip([composed, decomposed, composed], DEFAULT) == [composed] * 3
    assert run_round_trip([composed, decomposed, decomposed], DEFAULT) == [decomposed] * 3


def test_sporadic_deviations_take_the_majority_style():
    captions = [f"A dog with {number} spots." for number in range(100, 200)]
    with_typos = captions.copy()
    with_typos[::10] = [caption.lower() for caption in captions[::10]]
    with_typos[3::10] = [caption.removesuffix(".") for caption in captions[3::10]]
    systematic = [f"adidas shoe {number}" for number in range(100, 120)]
    abbreviation = ["A dog, approx. five."]
    assert run_round_trip(with_typos + abbreviation, DEFAULT) == captions + abbreviation
    assert run_round_trip(captions + systematic, DEFAULT) == captions + systematic


def test_unseen_deviation_from_the_style_is_not_an_unknown_token():
    vocabulary = Vocabulary.build(SENTENCES, DEFAULT)
    assert UNKNOWN not in next(vocabulary.encode(["a dog runs"], DEFAULT))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"punctuation": "drop"}, "A T-shirt in Paris"),
        ({"tokenizer": "alphanumeric"}, "A Tshirt in Paris"),
        ({"punctuation": "keep"}, "A T-shirt, in Paris."),
        ({"keep_case": True}, "A T-shirt, in Paris."),
        ({"preserve_text": False}, "a t-shirt in paris"),
    ],
)
def test_explicit_tokenizer_settings_apply(overrides, expected):
    assert run_round_trip(["A T-shirt, in Paris."], replace(DEFAULT, **overrides)) == [expected]


def test_keep_case_distinguishes_sentence_capitals():
    assert {"A", "a"} <= set(Vocabulary.build(SENTENCES, replace(DEFAULT, keep_case=True)).words)


def test_extension_takes_the_style_of_its_own_captions():
    plain = replace(DEFAULT, preserve_text=False)
    vocabulary = Vocabulary.build(["a dog runs"], plain)
    for captions, settings in [
        (["A dog runs."], DEFAULT),
        (["a dog runs"], DEFAULT),
        (["A dog runs!"], DEFAULT),
        (["a dog runs"], plain),
    ]:
        parent, vocabulary = vocabulary, vocabulary.build_extension(captions, settings)
        assert vocabulary.words[:-1] == parent.words
        assert vocabulary.list_style_ids()[-1] == len(vocabulary) - 1
        assert encode_as_tokens(vocabulary, captions[0], settings) == ["a", "dog", "runs"]
        assert encode_and_decode(vocabulary, captions, settings) == captions


def test_decode_accepts_dynamic_shapes_and_empty_captions():
    vocabulary = Vocabulary.build(SENTENCES, DEFAULT)
    signature = [tf.TensorSpec([None] * 3, tf.int32)]
    decode = tf.function(lambda ids: vocabulary.decode(ids), signature, autograph=False)
    dog = vocabulary.words.index("dog") + FIRST_WORD
    assert decode([[[dog, 2, 0], [0, 0, 0]]]).numpy().tolist() == [[b"Dog.", b""]]
    assert decode(tf.zeros([0, 2, 0], tf.int32)).shape == (0, 2)


def test_decode_by_token_adds_the_ending_to_the_last_token():
    vocabulary = Vocabulary.build(SENTENCES, DEFAULT)
    ids = list(vocabulary.encode(["The cat. A dog.", "", "Two."], DEFAULT))
    expected = [["The", " cat", ".", " A", " dog."], [], ["Two."]]
    assert list(vocabulary.decode_by_token(ids)) == expected
