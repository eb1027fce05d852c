from itertools import product

import numpy as np
import pytest
import tensorflow as tf

from tests.search.toy import (
    LOGITS,
    VOCABULARY_SIZE,
    WORDS,
    advance_state,
    build_step_function,
    compute_score,
    has_repeat,
    strip_padding,
)
from tfcap.search import SearchRules, beam_search
from tfcap.text.tokens import END, FIRST_WORD, START


@pytest.mark.parametrize(
    ("rules", "bonus"),
    [
        (SearchRules(4), 0),
        (SearchRules(4), 1.5),
        (SearchRules(4, 2, 2), 0),
        (SearchRules(5, 1, 3), 1),
    ],
)
def test_wide_beam_matches_exhaustive_search(rules, bonus):
    captions = [
        [*words, END]
        for length in range(rules.min_words, rules.max_words + 1)
        for words in product(WORDS, repeat=length)
        if not (rules.no_repeat and has_repeat(words, rules.no_repeat))
    ]
    hypotheses = beam_search(build_step_function(), tf.range(6), rules, len(captions), bonus)
    for image in range(6):
        scores = sorted((compute_score(image, tokens, bonus) for tokens in captions), reverse=True)
        ranked = list(map(strip_padding, hypotheses.tokens[image]))
        assert sorted(ranked) == sorted(captions)
        assert [compute_score(image, tokens, bonus) for tokens in ranked] == pytest.approx(
            scores, abs=1e-4
        )
        assert hypotheses.scores[image].numpy() == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("beam_size", [2, 3, 5])
def test_narrow_beam_matches_reference_implementation(beam_size):
    hypotheses = beam_search(build_step_function(), tf.range(20), SearchRules(6), beam_size, 0.8)
    for image in range(20):
        beam = [[]]
        for length in range(7):
            options = [*(WORDS if length < 6 else []), *([END] if length else [])]
            finished = [tokens for tokens in beam if END in tokens]
            beam = finished + [[*t, option] for t in beam if END not in t for option in options]
            beam = sorted(beam, key=lambda tokens: -compute_score(image, tokens, 0.8))[:beam_size]
        assert list(map(strip_padding, hypotheses.tokens[image])) == beam


def test_greedy_search_selects_the_most_probable_token():
    hypotheses = beam_search(build_step_function(), tf.range(20), SearchRules(8), 1)
    for image in range(20):
        tokens, state = [], advance_state(image, START)
        while END not in tokens:
            options = [*(WORDS if len(tokens) < 8 else []), *([END] if tokens else [])]
            tokens.append(max(options, key=LOGITS[state].__getitem__))
            state = advance_state(state, tokens[-1])
        assert strip_padding(hypotheses.tokens[image, 0]) == tokens


@pytest.mark.parametrize("dominant_token", range(VOCABULARY_SIZE))
def test_caption_is_never_empty_and_has_no_special_token(dominant_token):
    hypotheses = beam_search(
        build_step_function(LOGITS + 30 * np.eye(VOCABULARY_SIZE, dtype="f4")[dominant_token]),
        tf.range(4),
        SearchRules(5),
        3,
    )
    for tokens in tf.reshape(hypotheses.tokens, [12, -1]):
        *words, last = strip_padding(tokens)
        assert last == END
        assert 1 <= len(words) <= 5
        assert min(words) >= FIRST_WORD
    assert np.all(hypotheses.scores > -1e3)


def test_forbidden_token_is_never_generated():
    step = build_step_function(LOGITS + 30 * np.eye(VOCABULARY_SIZE, dtype="f4")[FIRST_WORD])
    hypotheses = beam_search(step, tf.range(4), SearchRules(5, forbidden_ids=[FIRST_WORD]), 3)
    assert FIRST_WORD not in hypotheses.tokens.numpy()
    assert np.all(hypotheses.scores > -1e3)


def test_unsatisfiable_rules_still_give_a_caption():
    hypotheses = beam_search(
        build_step_function(), tf.range(4), SearchRules(9, min_words=5, no_repeat=1), 3
    )
    assert [len(strip_padding(tokens)) for tokens in hypotheses.tokens[:, 0]] == [6] * 4


def test_caption_does_not_depend_on_its_batch():
    search = tf.function(
        lambda images: beam_search(
            build_step_function(), images, SearchRules(12, no_repeat=3), 3, 1.0
        ),
        [tf.TensorSpec([None], tf.int32)],
        autograph=False,
    )
    batched = search(tf.range(30))
    for image in range(30):
        single = search([image])
        assert list(map(strip_padding, single.tokens[0])) == list(
            map(strip_padding, batched.tokens[image])
        )
        assert single.scores[0].numpy() == pytest.approx(batched.scores[image].numpy(), abs=1e-5)
    assert search(tf.range(0)).scores.shape == (0, 3)


@pytest.mark.parametrize(
    ("doubled_ids", "expects_doubling"), [(None, True), ([FIRST_WORD], True), ([], False)]
)
def test_token_follows_itself_only_if_allowed(doubled_ids, expects_doubling):
    step = build_step_function(LOGITS + 30 * np.eye(VOCABULARY_SIZE, dtype="f4")[FIRST_WORD])
    tokens = beam_search(step, tf.range(4), SearchRules(5, doubled_ids=doubled_ids), 3).tokens
    best = tokens[:, 0].numpy()
    assert np.any((np.diff(best) == 0) & (best[:, 1:] >= FIRST_WORD)) == expects_doubling
