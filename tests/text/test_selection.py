"""Which tokens enter a vocabulary: the count threshold and the privacy threshold."""

import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.text.round_trip import encode_and_decode
from tfcap.settings import DataSettings
from tfcap.text.tokenization import JOINER
from tfcap.text.tokens import FIRST_WORD, UNKNOWN
from tfcap.text.vocabulary import Vocabulary

PIECES = DataSettings(tokenizer="pieces")
WORD_LISTS = st.lists(st.sampled_from("abcdef"), min_size=1, max_size=4)


@pytest.mark.parametrize(("drop", "rare_ids"), [(False, [UNKNOWN]), (True, [])])
def test_rare_words_are_unknown_or_dropped(drop, rare_ids):
    settings = DataSettings(min_word_count=2, drop_rare_words=drop)
    vocabulary = Vocabulary.build(["a dog", "a dog", "a cat"], settings)
    assert vocabulary.words == ["a", "dog"]
    assert list(vocabulary.encode(["a cat"], settings)) == [[FIRST_WORD, *rare_ids]]


@pytest.mark.parametrize(("dog_count", "last_word"), [(3, "once"), (20, "twice"), (100, "dog")])
def test_min_count_is_derived_from_the_data(dog_count, last_word):
    captions = ["dog"] * dog_count + ["twice", "twice", "once"]
    assert Vocabulary.build(captions, DataSettings()).words[-1] == last_word
    assert Vocabulary.build(captions, DataSettings(min_word_count=3)).words == ["dog"]


@given(st.lists(st.tuples(WORD_LISTS, st.integers(0, 4)), min_size=1), st.integers(1, 4))
def test_word_needs_min_word_images_units(rows, min_word_images):
    settings = DataSettings(min_word_count=1, min_word_images=min_word_images)
    captions, unit_ids = [" ".join(words) for words, _ in rows], [unit for _, unit in rows]
    expected = {
        word
        for word in "abcdef"
        if len({unit for words, unit in rows if word in words}) >= min_word_images
    }
    assert set(Vocabulary.build(captions, settings, unit_ids).words) == expected


def test_capitalized_and_lower_case_occurrences_count_together():
    vocabulary = Vocabulary.build(["Dogs run.", "Two dogs."], DataSettings(), [0, 1])
    assert encode_and_decode(vocabulary, ["Dogs."], DataSettings()) == ["Dogs."]


def test_pieces_neither_contain_nor_spell_a_private_word():
    captions = ["clear lungs in 2024"] * 4 + ["lungs of Quill clear case 4202 sullen"] * 30
    unit_ids = [0, 1, 2, 3] + [4] * 30
    settings = replace(PIECES, min_word_count=9)
    vocabulary = Vocabulary.build(captions, settings, unit_ids)
    assert all(piece.removeprefix(JOINER) in captions[0] for piece in vocabulary.words)
    assert "4202" in encode_and_decode(vocabulary, captions, settings)[-1]
    assert encode_and_decode(vocabulary, captions, settings, unit_ids)[-1] == "lungs clear"


def test_extension_keeps_inherited_words_and_adds_no_private_word():
    captions = ["a dog of Quill", "a cat", "a cat"]
    vocabulary = Vocabulary(["zebra", "dog"]).build_extension(captions, DataSettings(), [0, 1, 2])
    assert vocabulary.words == ["zebra", "dog", "a", "cat"]


@pytest.mark.parametrize("min_word_images", [1, 2])
def test_small_corpus_is_not_split_into_letters(min_word_images):
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(150)]
    captions = [f"a house with a {rng.choice(words)}" for _ in range(150)]
    settings, unit_ids = replace(PIECES, min_word_images=min_word_images), range(150)
    vocabulary = Vocabulary.build(captions, settings, unit_ids)
    assert sum(map(len, vocabulary.encode(captions, settings, unit_ids))) <= 1.05 * 5 * 150
