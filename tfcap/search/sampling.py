"""Samples captions with a temperature, and optionally top-k or top-p truncation."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfcap.search.blocks import BLOCK_SIZE, gather_blocks, split_into_blocks
from tfcap.search.loop import Frontier, Hypotheses, Selection, StepFunction, run_search
from tfcap.search.rules import SearchRules
from tfcap.text.tokens import PADDING


class Sampler(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0  # 0 keeps all tokens
    top_p: float = 1.0

    def sample_tokens(
        self, log_probabilities: tf.Tensor, rows: tf.Tensor, quantiles: tf.Tensor
    ) -> tf.Tensor:
        """Returns for each of `rows` the token at a quantile, from 0 to 1, of its distribution."""
        size, token_ids = log_probabilities.shape[-1], None
        if self.top_k or self.top_p < 1:
            log_probabilities, token_ids = tf.math.top_k(
                log_probabilities, min(self.top_k or size, size)
            )
        probabilities = tf.nn.softmax(log_probabilities * (1 / self.temperature))
        if self.top_p < 1:
            is_in_nucleus = tf.cumsum(probabilities, axis=1, exclusive=True) < self.top_p
            probabilities = tf.where(is_in_nucleus, probabilities, 0.0)
        blocks = split_into_blocks(probabilities, 0.0)
        block_probabilities = tf.gather(tf.reduce_sum(blocks, 2), rows)
        block_indices, quantiles = _invert_cdf(block_probabilities, quantiles)
        offsets, _ = _invert_cdf(gather_blocks(blocks, rows, block_indices), quantiles)
        columns = block_indices * BLOCK_SIZE + offsets
        if token_ids is None:
            return columns
        return tf.gather_nd(token_ids, tf.stack([rows, columns], 1))


def _invert_cdf(weights: tf.Tensor, quantiles: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each row's column at a quantile, and the quantile within that column."""
    sums = tf.cumsum(weights, axis=1)
    # Positive, since a target of 0 would select a special token, whose weight is 0.
    targets = tf.maximum(quantiles, 1e-12) * sums[:, -1]
    columns = tf.searchsorted(sums, targets[:, None])[:, 0]
    upper_bounds, widths = (tf.gather(tensor, columns, batch_dims=1) for tensor in (sums, weights))
    return columns, 1 - (upper_bounds - targets) / widths


def sample_captions(
    step: StepFunction,
    state: Any,
    rules: SearchRules,
    sample_count: int,
    sampler: Sampler,
    seeds: tf.Tensor,
) -> Hypotheses:
    """Returns `sample_count` unsorted captions per image, scored by log-probability.

    `seeds` is [batch, 2], so that an image's captions need not depend on its index in the batch.
    """
    shape = [sample_count, rules.max_words + 1]
    uniform = tf.map_fn(
        lambda seed: tf.random.stateless_uniform(shape, seed, alg="philox"),
        seeds,
        fn_output_signature=tf.TensorSpec(shape),
    )
    quantiles = tf.reshape(uniform, [-1, shape[1]])  # [batch * sample_count, time]

    def select_tokens(frontier: Frontier) -> Selection:
        log_probabilities, prefix_indices, is_active, scores, step_index = frontier
        tokens = sampler.sample_tokens(log_probabilities, prefix_indices, quantiles[:, step_index])
        increments = tf.gather_nd(log_probabilities, tf.stack([prefix_indices, tokens], 1))
        scores += tf.where(is_active, increments, 0.0)
        return Selection(tf.range(tf.size(tokens)), tf.where(is_active, tokens, PADDING), scores)

    return run_search(step, state, rules, tf.zeros(sample_count), select_tokens)
