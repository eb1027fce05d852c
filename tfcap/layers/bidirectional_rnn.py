"""The bidirectional RNN of Karpathy and Fei-Fei, in Lambert's equations."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfcap.layers.cells import RNNCell
from tfcap.layers.products import apply_affine
from tfcap.layers.scan import scan_cell


class _IdentityInputCell(RNNCell):
    """`h = activation(e + h U + b)`: both directions share the product that gives `e`."""

    def build(self, input_shape: Sequence[int | None]) -> None:
        shape = self.units, self.units
        initializer = keras.initializers.VarianceScaling(0.25)  # keeps the state from growing
        self.recurrent_kernel = self.add_weight(shape, initializer, name="recurrent_kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias")

    def project_inputs(self, inputs: tf.Tensor) -> tf.Tensor:
        return inputs + self.cast_weight(self.bias)


@keras.saving.register_keras_serializable("tfcap")
class BidirectionalRNN(keras.layers.Layer):
    """Encodes each word with its left and right context, so it cannot generate text.

    With `e = f(x W_e + b_e)`, a simple RNN runs over `e` in each direction, and the output is
    `f((h_forward + h_backward) W_d + b_d)`. A masked step keeps both states.

    Args:
        units: The size of `e`, of both states and of the output.
        activation: `f`.

    >>> BidirectionalRNN(64)(keras.ops.ones((8, 20, 16))).shape
    TensorShape([8, 20, 64])
    """

    def __init__(self, units: int, activation: Any = "relu", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.units, self.activation = units, keras.activations.get(activation)
        self.cells = [
            _IdentityInputCell(units, activation, dtype=self.dtype_policy) for _ in range(2)
        ]

    def build(self, inputs_shape: Sequence[int | None]) -> None:
        units = self.units
        self.input_kernel = self.add_weight((inputs_shape[-1], units), name="input_kernel")
        self.input_bias = self.add_weight((units,), "zeros", name="input_bias")
        self.output_kernel = self.add_weight((units, units), name="output_kernel")
        self.output_bias = self.add_weight((units,), "zeros", name="output_bias")
        for cell in self.cells:
            cell.build((None, units))

    def call(self, inputs: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
        """Maps [batch, time, size] to [batch, time, units]."""
        inputs = tf.transpose(inputs, [1, 0, 2])
        sequence_ids = tf.zeros(tf.shape(inputs)[:2], tf.int32)
        outputs = self.scan(inputs, sequence_ids, None if mask is None else tf.transpose(mask))
        return tf.transpose(outputs, [1, 0, 2])

    def scan(
        self, inputs: tf.Tensor, sequence_ids: tf.Tensor, mask: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Runs over [time, batch, size], restarting where `sequence_ids` [time, batch] changes."""
        inputs = self._apply_dense(inputs, self.input_kernel, self.input_bias)

        def scan_direction(cell: RNNCell, step: int) -> tf.Tensor:
            ids = sequence_ids[::step]
            restarts = tf.pad(
                tf.not_equal(ids[1:], ids[:-1]), [[1, 0], [0, 0]], constant_values=True
            )
            ordered_mask = None if mask is None else mask[::step]
            initial_states = [tf.zeros_like(inputs)]
            return scan_cell(cell, inputs[::step], restarts, initial_states, ordered_mask)[::step]

        summed = scan_direction(self.cells[0], step=1) + scan_direction(self.cells[1], step=-1)
        return self._apply_dense(summed, self.output_kernel, self.output_bias)

    def _apply_dense(self, inputs: tf.Tensor, *weights: keras.Variable) -> tf.Tensor:
        return self.activation(
            apply_affine(*(tf.cast(x, self.compute_dtype) for x in (inputs, *weights)))
        )

    def compute_output_shape(self, inputs_shape: Sequence[int]) -> tuple[int, ...]:
        return (*inputs_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        activation = keras.activations.serialize(self.activation)
        return super().get_config() | {"units": self.units, "activation": activation}
