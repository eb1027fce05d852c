"""The interface that `StackedRNN` and `FusionRNN` share."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfcap.layers.cells import Cell, State


class Recurrent(keras.layers.Layer):
    """A layer over sequences that can also be run one step at a time.

    Its state is a flat list of tensors, one for each entry of `state_size`.
    """

    state_size: list[int]
    output_size: int

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def call(
        self, inputs: tf.Tensor, initial_state: State | None = None, mask: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Maps [batch, time, size] to [batch, time, output_size]."""
        batch, time = tf.shape(inputs)[0], tf.shape(inputs)[1]
        states = (
            self.create_zero_states(batch)
            if initial_state is None
            else tf.nest.flatten(initial_state)
        )
        outputs = self.scan(
            tf.transpose(inputs, [1, 0, 2]),
            restarts=tf.tile(tf.equal(tf.range(time), 0)[:, None], [1, batch]),
            initial_states=[
                tf.tile(tf.cast(state, inputs.dtype)[None], [time, 1, 1]) for state in states
            ],
            mask=None if (mask := tf.nest.flatten(mask)[0]) is None else tf.transpose(mask),
        )
        return tf.transpose(outputs, [1, 0, 2])

    def scan(
        self,
        inputs: tf.Tensor,
        restarts: tf.Tensor,
        initial_states: State,
        mask: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Runs over [time, batch, size], whose rows may each hold several sequences.

        The arguments are those of `tfcap.layers.scan.scan_cell`.
        """
        raise NotImplementedError

    def step(self, inputs: tf.Tensor, states: State) -> tuple[tf.Tensor, State]:
        """Maps [batch, size] and a state to [batch, output_size] and the next state."""
        inputs = tf.cast(inputs, self.compute_dtype)
        states = [tf.cast(state, self.compute_dtype) for state in states]
        return self.advance_states(
            [cell.project_inputs(inputs) for cell in self.get_input_cells()], states
        )

    def advance_states(self, projected: list[tf.Tensor], states: State) -> tuple[tf.Tensor, State]:
        """Like `step`, for inputs that each of `get_input_cells` has already projected."""
        raise NotImplementedError

    def get_input_cells(self) -> list[Cell]:
        raise NotImplementedError

    def create_zero_states(self, batch: tf.Tensor | int) -> State:
        return [tf.zeros([batch, size], self.compute_dtype) for size in self.state_size]

    def compute_output_shape(self, inputs_shape: Sequence[int]) -> tuple[int, ...]:
        return (*inputs_shape[:-1], self.output_size)


def split_states(states: State, parts: Sequence[Any]) -> list[tuple[Any, State]]:
    """Pairs each cell or branch with its slice of a flat list of states."""
    remaining = iter(states)
    return [(part, [next(remaining) for _ in part.state_size]) for part in parts]
