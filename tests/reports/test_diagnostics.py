from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfcap.metrics.scores import compute_cider
from tfcap.reports.diagnostics import CaptionDiagnostics
from tfcap.reports.repetition import detect_repetitions

CAPTIONS = [
    f"A {animal} on the {ground}."
    for animal, ground in product(("dog", "cat", "horse", "bird"), ("grass", "snow", "sand"))
]
TRAINING_CAPTIONS = [
    *CAPTIONS * 10,
    "A a dog on the sand.",  # a typo
    "Bora Bora from above.",
    "कुत्ता धीरे धीरे चलता है",
    "一只狗狗在草地上",
    *["一只狗在跑"] * 100,
]


def run_checks(captions):
    references = [[caption] for caption in CAPTIONS]
    checks = CaptionDiagnostics(captions, references, CAPTIONS * 10)
    return {
        "repeated": checks.check_repeated_words(),
        "distinct": checks.check_distinct_captions(),
        "copied": checks.check_copied_captions(),
        "dangling": checks.check_dangling_endings(),
        "shuffled": checks.check_image_dependence(compute_cider(captions, references), 1, 2, 1.03),
    }


@pytest.mark.parametrize(
    ("captions", "expected_failures", "expected_copied_rate"),
    [
        (CAPTIONS, set(), "100%"),  # The human captions of this data are copies too.
        (CAPTIONS[:1] * 12, {"distinct", "shuffled"}, "100%"),
        ([caption.replace(".", " a.") for caption in CAPTIONS], {"dangling"}, "0%"),
        (["A dog on the the grass.", *CAPTIONS[1:]], {"repeated"}, "92%"),
    ],
)
def test_each_defect_fails_its_diagnostic(captions, expected_failures, expected_copied_rate):
    diagnostics = run_checks(captions)
    assert {name for name, result in diagnostics.items() if result.is_failed} == expected_failures
    assert diagnostics["copied"].measurement == f"{expected_copied_rate} (human: 100%)"


@pytest.mark.parametrize(
    "caption",
    [
        "This is a a beach",
        "The the beach.",
        "there are are are at the airport",
        "a cat on a bed on a bed",
        "A black dog and a black dog play.",
        "No effusion. No effusion.",
        "red, red, red",
        "一只狗在在跑",
        "一只狗在草地上草地上",
        "狗狗狗狗",
    ],
)
def test_doubled_words_and_loops_are_detected(caption):
    assert detect_repetitions([caption], TRAINING_CAPTIONS) == [True]


@pytest.mark.parametrize(
    "caption",
    [
        "",
        "A man in a red shirt and a woman in a red shirt.",
        "A man on a bench on a pier.",
        "Two dogs side by side...",
        "A very, very big dog.",
        "The heart is normal. Normal lungs.",
        "A boat near Bora Bora.",
        "anak-anak bermain",
        "लड़का धीरे धीरे चलता है",
        "两只狗狗在跑",
        "Model 1100 in size 22",
    ],
)
def test_reduplication_is_not_a_repetition(caption):
    assert detect_repetitions([caption], TRAINING_CAPTIONS) == [False]


@given(st.lists(st.text("abc", min_size=1, max_size=3), min_size=1, unique=True), st.data())
def test_repeating_any_phrase_is_detected(words, data):
    start = data.draw(st.integers(0, len(words) - 1))
    end = data.draw(st.integers(start + 1, min(start + 30, len(words))))
    captions = [" ".join(words), " ".join(words[:end] + words[start:])]
    assert detect_repetitions(captions, []) == [False, True]


def test_repetitions_at_the_human_rate_pass():
    captions = ["a a dog", "a cat"]
    diagnostic = CaptionDiagnostics(captions, [captions] * 2, CAPTIONS).check_repeated_words()
    assert diagnostic.measurement == "1 of 2 captions, 50.0% (human: 50.0%)"
    assert not diagnostic.is_failed
