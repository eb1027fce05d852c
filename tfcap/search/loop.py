"""The search loop, in plain graph ops. A strategy selects the hypotheses and their next tokens."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfcap.search.rules import SearchRules
from tfcap.text.tokens import FIRST_WORD, START

# Maps tokens [batch] and a state, a nest of [batch, ...] tensors, to logits [batch, vocabulary]
# and the next state.
type StepFunction = Callable[[tf.Tensor, Any], tuple[tf.Tensor, Any]]


class Hypotheses(NamedTuple):
    tokens: tf.Tensor  # [batch, width, time]: the words, the end token, then padding
    scores: tf.Tensor  # [batch, width]

    def sort_by_score(self) -> Hypotheses:
        scores, order = tf.math.top_k(self.scores, self.scores.shape[1])
        return Hypotheses(tf.gather(self.tokens, order, batch_dims=1), scores)


class Frontier(NamedTuple):
    """The input of a strategy. Hypotheses are indexed across the batch."""

    log_probabilities: tf.Tensor  # [prefixes, vocabulary], with the rules' penalties added
    prefix_indices: tf.Tensor  # [batch * width]: rows of `log_probabilities`; 0 if finished
    is_active: tf.Tensor  # [batch * width]
    scores: tf.Tensor  # [batch * width]
    step_index: tf.Tensor


class Selection(NamedTuple):
    """Each field is [batch * width]. A finished hypothesis is its own parent, with padding."""

    parents: tf.Tensor
    tokens: tf.Tensor
    scores: tf.Tensor


def run_search(
    step: StepFunction,
    state: Any,
    rules: SearchRules,
    initial_scores: tf.Tensor,
    select_tokens: Callable[[Frontier], Selection],
) -> Hypotheses:
    """Generates captions for each row of `state`, from empty ones with `initial_scores` [width].

    `step` runs once per distinct prefix, so finished hypotheses and duplicates cost nothing.
    """
    batch, width = tf.shape(tf.nest.flatten(state)[0])[0], initial_scores.shape[0]

    def extend_hypotheses(
        tokens: tf.Tensor,  # [batch * width, time]
        scores: tf.Tensor,
        prefix_indices: tf.Tensor,
        prefixes: tf.Tensor,  # [prefixes, time]
        state: Any,  # one row per prefix
    ) -> tuple:
        logits, state = step(prefixes[:, -1], state)
        penalized = rules.apply(tf.nn.log_softmax(tf.cast(logits, tf.float32)), prefixes[:, 1:])
        step_index = tf.shape(prefixes)[1] - 1
        is_active = (tokens[:, -1] >= FIRST_WORD) | tf.equal(step_index, 0)
        parents, next_tokens, scores = select_tokens(
            Frontier(penalized, prefix_indices, is_active, scores, step_index)
        )

        active_rows = tf.where(next_tokens >= FIRST_WORD)
        pairs = tf.stack([tf.gather(prefix_indices, parents), next_tokens], axis=1)
        distinct, pair_indices = tf.unique(tf.bitcast(tf.gather_nd(pairs, active_rows), tf.int64))
        sources, last_tokens = tf.split(tf.bitcast(distinct, tf.int32), 2, axis=1)
        prefixes, state = tf.nest.map_structure(
            lambda tensor: tf.gather(tensor, sources[:, 0]), (prefixes, state)
        )
        return (
            tf.concat([tf.gather(tokens, parents), next_tokens[:, None]], axis=1),
            scores,
            tf.scatter_nd(active_rows, pair_indices, tf.shape(next_tokens, tf.int64)),
            tf.concat([prefixes, last_tokens], axis=1),
            state,
        )

    tokens, prefixes = (tf.fill([rows, 1], START) for rows in (batch * width, batch))
    vector, matrix = tf.TensorShape([None]), tf.TensorShape([None, None])
    state_shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None, *x.shape[1:]]), state)
    tokens, scores, *_ = tf.while_loop(
        lambda tokens, scores, prefix_indices, prefixes, state: tf.size(prefixes) > 0,
        extend_hypotheses,
        (
            tokens,
            tf.tile(initial_scores, [batch]),
            tf.range(batch * width) // width,
            prefixes,
            state,
        ),
        shape_invariants=(matrix, vector, vector, matrix, state_shapes),
    )
    return Hypotheses(
        tf.reshape(tokens[:, 1:], [batch, width, tf.shape(tokens)[1] - 1]),
        tf.reshape(scores, [batch, width]),
    )
