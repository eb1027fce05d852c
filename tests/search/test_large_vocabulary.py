"""Search over a vocabulary of several blocks, of which the last is padded."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax, softmax

from tests.search.toy import STATE_COUNT, advance_state, build_step_function, strip_padding
from tfcap.search import Sampler, SearchRules, beam_search, sample_captions
from tfcap.search.blocks import BLOCK_SIZE
from tfcap.text.tokens import END, FIRST_WORD, START

VOCABULARY_SIZE = 3 * BLOCK_SIZE + 9
LOGITS = np.random.default_rng(1).normal(0, 2, (STATE_COUNT, VOCABULARY_SIZE)).astype(np.float32)
LOGITS[:, END] += 4


@pytest.mark.parametrize("beam_size", [1, 3, 20, BLOCK_SIZE + 6])
def test_blocked_beam_matches_ranking_all_tokens(beam_size):
    hypotheses, log_probabilities = (
        beam_search(build_step_function(LOGITS), tf.range(4), SearchRules(5), beam_size, 0.5),
        log_softmax(LOGITS, 1),
    )
    for image in range(4):
        beam = [(0.0, [], advance_state(image, START))]
        for length in range(6):
            options = [
                *(range(FIRST_WORD, VOCABULARY_SIZE) if length < 5 else []),
                *([END] if length else []),
            ]
            extended = [
                (
                    score + log_probabilities[state, word] + 0.5 * (word != END),
                    [*tokens, word],
                    advance_state(state, word),
                )
                for score, tokens, state in beam
                if END not in tokens
                for word in options
            ]
            beam = sorted([entry for entry in beam if END in entry[1]] + extended, reverse=True)[
                :beam_size
            ]
        assert hypotheses.scores[image].numpy() == pytest.approx(
            [entry[0] for entry in beam], abs=1e-4
        )
        assert strip_padding(hypotheses.tokens[image, 0]) == beam[0][1]


@pytest.mark.parametrize("top_k", [0, BLOCK_SIZE + 20])
def test_token_frequencies_match_probabilities(top_k):
    count, logits = 50_000, LOGITS[advance_state(0, START), FIRST_WORD:] / 2
    if top_k:
        logits[np.argsort(-logits)[top_k:]] = -np.inf
    hypotheses = sample_captions(
        build_step_function(LOGITS),
        tf.range(1),
        SearchRules(1),
        count,
        Sampler(2, top_k),
        tf.constant([[0, 0]]),
    )
    counts = np.bincount(hypotheses.tokens[0, :, 0] - FIRST_WORD, minlength=len(logits))
    expected = count * softmax(logits)
    assert np.all(np.abs(counts - expected) <= 4.5 * np.sqrt(expected))


def test_samples_with_equal_prefixes_share_steps():
    step, row_counts = build_step_function(LOGITS), []

    def step_and_count(words, state):
        row_counts.append(len(words))
        return step(words, state)

    seeds = tf.constant([[0, 0], [1, 0]])
    tokens = sample_captions(
        step_and_count, tf.range(2), SearchRules(4), 50, Sampler(0.5), seeds
    ).tokens.numpy()
    for length, row_count in enumerate(row_counts):
        prefixes = {(image, *row[:length]) for image in range(2) for row in tokens[image]}
        assert row_count == sum(min(p[1:], default=FIRST_WORD) >= FIRST_WORD for p in prefixes)
    assert row_counts[1] < 100


def test_unused_beam_entry_is_padding():
    hypotheses = beam_search(build_step_function(), tf.range(2), SearchRules(1), beam_size=5)
    assert [len(strip_padding(tokens)) for tokens in hypotheses.tokens[1]] == [2, 2, 2, 0, 0]
