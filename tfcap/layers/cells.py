"""Recurrent cells. Each defines its equations once, in `apply_gates`."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tfcap.layers.products import apply_affine

State = list[tf.Tensor]  # each [batch, units]; the first is the cell's output


class Cell(keras.layers.Layer):
    """A cell that is a function of its state and of `inputs W + output U + b`.

    The two products are separate so that a scan can compute the first for all steps at once, and a
    search for all words. A subclass sets `gate_count` and `state_count` and defines `apply_gates`.
    """

    gate_count: ClassVar[int]
    state_count: ClassVar[int]

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = self.output_size = units
        self.state_size = [units] * self.state_count

    def build(self, input_shape: Sequence[int | None]) -> None:
        width = self.gate_count * self.units
        self.kernel = self.add_weight((input_shape[-1], width), "glorot_uniform", name="kernel")
        self.recurrent_kernel = self.add_weight(
            (self.units, width), "glorot_uniform", name="recurrent_kernel"
        )
        self.bias = self.add_weight((width,), "zeros", name="bias")

    def call(self, inputs: tf.Tensor, states: State) -> tuple[tf.Tensor, State]:
        return self.advance_states(self.project_inputs(inputs), tf.nest.flatten(states))

    def advance_states(self, projected: tf.Tensor, states: State) -> tuple[tf.Tensor, State]:
        recurrent = tf.matmul(states[0], self.cast_weight(self.recurrent_kernel))
        states = self.update_states(projected + recurrent, states)
        return states[0], states

    def project_inputs(self, inputs: tf.Tensor) -> tf.Tensor:
        return apply_affine(inputs, self.cast_weight(self.kernel), self.cast_weight(self.bias))

    def update_states(self, gates: tf.Tensor, states: State) -> State:
        """Casts 16-bit types to float32 once. A CPU would otherwise cast and round for each op."""
        widened = [tf.cast(x, tf.float32) if x.dtype.size < 4 else x for x in (gates, *states)]
        return [tf.cast(state, gates.dtype) for state in self.apply_gates(widened[0], widened[1:])]

    def apply_gates(self, gates: tf.Tensor, states: State) -> State:
        """Maps pre-activations [batch, gate_count * units] and the states to the next states."""
        raise NotImplementedError

    def cast_weight(self, weight: keras.Variable) -> tf.Tensor:
        return tf.cast(weight, self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units}


@keras.saving.register_keras_serializable("tfcap")
class RNNCell(Cell):
    """A simple recurrent cell: `h = activation(x W + h U + b)`.

    Args:
        units: The size of the state.
        activation: "sigmoid", "tanh", "relu" or any other Keras activation.

    >>> layer = keras.layers.RNN(RNNCell(64, "relu"))
    """

    gate_count = state_count = 1

    def __init__(self, units: int, activation: Any = "tanh", **kwargs: Any) -> None:
        super().__init__(units, **kwargs)
        self.activation = keras.activations.get(activation)

    def apply_gates(self, gates: tf.Tensor, states: State) -> State:
        return [self.activation(gates)]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"activation": keras.activations.serialize(self.activation)}


@keras.saving.register_keras_serializable("tfcap")
class LSTMCell(Cell):
    """An LSTM cell with the states `[h, c]`, and its gates in Lambert's order: i, f, o, g.

    Args:
        units: The size of each state.

    >>> layer = keras.layers.RNN(LSTMCell(64))
    """

    gate_count, state_count = 4, 2

    def apply_gates(self, gates: tf.Tensor, states: State) -> State:
        input_gate, forget_gate, output_gate, candidate = tf.split(gates, 4, axis=-1)
        memory = tf.sigmoid(forget_gate) * states[1] + tf.sigmoid(input_gate) * tf.tanh(candidate)
        return [tf.sigmoid(output_gate) * tf.tanh(memory), memory]
