from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

from tests.search.toy import (
    LOG_PROBABILITIES,
    WORDS,
    advance_state,
    build_step_function,
    compute_score,
    has_repeat,
    strip_padding,
)
from tfcap.search import Hypotheses, Sampler, SearchRules, rank_by_consensus, sample_captions
from tfcap.search.rules import IMPOSSIBLE
from tfcap.text.tokens import END, START

DEFAULT_SAMPLER = Sampler()


def sample_toy_captions(images, rules, count, sampler=DEFAULT_SAMPLER, seed=0):
    seeds = tf.constant([[image, seed] for image in images], tf.int32, [len(images), 2])
    return sample_captions(
        build_step_function(), tf.constant(images, tf.int32), rules, count, sampler, seeds
    )


def compute_probabilities(state, options, sampler):
    weights = {o: np.exp(LOG_PROBABILITIES[state, o] / sampler.temperature) for o in options}
    ranked = sorted(weights, key=weights.get, reverse=True)[: sampler.top_k or None]
    total, kept = sum(map(weights.get, ranked)), {}
    for option in ranked:
        if sum(kept.values()) < sampler.top_p * total:
            kept[option] = weights[option]
    return {option: weight / sum(kept.values()) for option, weight in kept.items()}


@pytest.mark.parametrize(
    "sampler",
    [DEFAULT_SAMPLER, Sampler(0.5), Sampler(top_k=2), Sampler(top_p=0.7), Sampler(2, 3, 0.8)],
)
def test_caption_frequencies_match_probabilities(sampler):
    expected, state = {}, advance_state(3, START)
    for first, first_probability in compute_probabilities(state, WORDS, sampler).items():
        for second, second_probability in compute_probabilities(
            advance_state(state, first), [*WORDS, END], sampler
        ).items():
            expected[first, second] = first_probability * second_probability
    counts = Counter(
        map(
            tuple,
            sample_toy_captions([3], SearchRules(2), 20_000, sampler).tokens[0, :, :2].numpy(),
        )
    )
    assert counts.keys() <= expected.keys()
    assert {pair: counts[pair] / 20_000 for pair in expected} == pytest.approx(expected, abs=0.01)


def test_samples_obey_the_rules_and_are_scored_by_the_model():
    hypotheses = sample_toy_captions(
        range(5), SearchRules(max_words=6, min_words=4, no_repeat=2), 40
    )
    for image in range(5):
        for tokens, score in zip(hypotheses.tokens[image], hypotheses.scores[image], strict=True):
            *words, last = strip_padding(tokens)
            assert last == END
            assert 4 <= len(words) <= 6
            assert not has_repeat(words, 2)
            assert float(score) == pytest.approx(compute_score(image, [*words, END]), abs=1e-4)


def test_samples_depend_on_the_seed_and_not_on_the_batch():
    def sample_row(images, row, seed=0):
        return list(
            map(
                strip_padding, sample_toy_captions(images, SearchRules(9), 8, seed=seed).tokens[row]
            )
        )

    assert sample_row([7], 0) == sample_row([1, 2, 7], 2) != sample_row([7], 0, seed=1)
    assert sample_toy_captions([], SearchRules(9), 8).scores.shape == (0, 8)


def test_consensus_ranks_by_the_metric_and_keeps_unused_entries_last():
    candidates = Hypotheses(tf.constant([[[4], [5], [0]]]), tf.constant([[-1, -2, IMPOSSIBLE]]))
    samples = Hypotheses(tf.constant([[[5], [4], [5], [0], [0], [0]]]), tf.zeros([1, 6]))

    def count_matches(captions, references):
        return tf.reduce_sum(tf.cast(captions == references[:, None, :, 0], tf.float32), -1)

    ranked = rank_by_consensus(candidates, samples, count_matches)
    assert ranked.tokens[0, :, 0].numpy().tolist() == [5, 4, 0]
    assert ranked.scores[0, :2].numpy().tolist() == [2, 1]
