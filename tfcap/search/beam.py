"""Beam search. Greedy search is the case of `beam_size=1`."""

from typing import Any

import tensorflow as tf

from tfcap.search.blocks import BLOCK_SIZE, gather_blocks, split_into_blocks
from tfcap.search.loop import Frontier, Hypotheses, Selection, StepFunction, run_search
from tfcap.search.rules import IMPOSSIBLE, SearchRules
from tfcap.text.tokens import PADDING


def beam_search(
    step: StepFunction, state: Any, rules: SearchRules, beam_size: int, length_bonus: float = 0.0
) -> Hypotheses:
    """Returns captions by descending score: log-probability plus `length_bonus` per word.

    A finished caption keeps its score, and stays in the beam while that is among the highest.
    """

    def select_top(
        scores: tf.Tensor, is_active: tf.Tensor, increments: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        """Returns the scores, rows and columns of each image's best in [batch * width, size]."""
        size = increments.shape[1]
        # The only continuation of a finished hypothesis is padding.
        only_padding = tf.one_hot(PADDING, size, 0.0, IMPOSSIBLE)
        increments = tf.where(is_active[:, None], increments, only_padding)
        candidates = tf.reshape(scores[:, None] + increments, [-1, beam_size * size])
        scores, indices = tf.math.top_k(candidates, beam_size)
        rows = indices // size + tf.range(0, tf.size(indices), beam_size)[:, None]
        return tuple(tf.reshape(tensor, [-1]) for tensor in (scores, rows, indices % size))

    def select_tokens(frontier: Frontier) -> Selection:
        log_probabilities, prefix_indices, is_active, scores, _ = frontier
        blocks = split_into_blocks(log_probabilities, IMPOSSIBLE)
        block_maxima = tf.gather(tf.reduce_max(blocks, 2), prefix_indices)
        _, parents, block_indices = select_top(scores, is_active, block_maxima)
        prefix_indices, is_active, scores = (
            tf.gather(tensor, parents) for tensor in (prefix_indices, is_active, scores)
        )
        top_blocks = gather_blocks(blocks, prefix_indices, block_indices)
        scores, rows, columns = select_top(scores, is_active, top_blocks)
        tokens = tf.gather(block_indices, rows) * BLOCK_SIZE + columns
        tokens = tf.where(scores > IMPOSSIBLE / 2, tokens, PADDING)
        return Selection(tf.gather(parents, rows), tokens, scores)

    initial_scores = tf.one_hot(0, beam_size, 0.0, IMPOSSIBLE)  # one hypothesis per image
    rules = rules._replace(word_bonus=length_bonus)
    tokens, scores = run_search(step, state, rules, initial_scores, select_tokens)
    return Hypotheses(tf.where(scores[..., None] > IMPOSSIBLE / 2, tokens, PADDING), scores)
