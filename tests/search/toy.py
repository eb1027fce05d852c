"""A model whose state hashes the image and every word so far."""

import numpy as np
import tensorflow as tf

from tfcap.text.tokens import END, FIRST_WORD, PADDING, START

VOCABULARY_SIZE, STATE_COUNT = FIRST_WORD + 3, 97
WORDS = range(FIRST_WORD, VOCABULARY_SIZE)
LOGITS = np.random.default_rng(0).normal(0, 1.5, (STATE_COUNT, VOCABULARY_SIZE)).astype(np.float32)
LOG_PROBABILITIES = LOGITS - np.log(np.exp(LOGITS).sum(-1, keepdims=True))


def advance_state(state, word):
    return (state * 31 + word) % STATE_COUNT


def build_step_function(logits=LOGITS):
    def step(words, state):
        state = advance_state(state, words)
        return tf.gather(logits, state), state

    return step


def compute_score(image, tokens, bonus=0):
    total, state = 0.0, advance_state(image, START)
    for token in tokens:
        total += LOG_PROBABILITIES[state, token] + (bonus if token != END else 0)
        state = advance_state(state, token)
    return total


def strip_padding(tokens):
    return [token for token in np.asarray(tokens).tolist() if token != PADDING]


def has_repeat(words, size):
    ngrams = [tuple(words[start : start + size]) for start in range(len(words) - size + 1)]
    return len(set(ngrams)) < len(ngrams)
