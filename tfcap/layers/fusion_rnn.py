"""The parallel-fusion RNN of Wang, Song, Yang and Luo."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from tfcap.layers.cells import Cell, State
from tfcap.layers.recurrent import Recurrent, split_states
from tfcap.layers.stacked_rnn import StackedRNN


@keras.saving.register_keras_serializable("tfcap")
class FusionRNN(Recurrent):
    """Runs branches in parallel on the same inputs, and joins their outputs in fixed ratios.

    The output is `concat(r_i h_i)`. A `Dense` layer after it therefore computes the paper's
    `sum_i r_i W_i h_i + b` in one product, and branch i gets the gradient `r_i dy`.

    A masked step keeps the state and repeats the last output. `initial_state` lists the
    branches' states in order.

    Args:
        branches: Each a `StackedRNN` or a single cell. They share no state.
        ratios: One for each branch, never trained. By default they are equal and sum to 1.

    >>> mix6v4 = FusionRNN([LSTMCell(256), RNNCell(256, "relu")], ratios=[0.6, 0.4])
    >>> mix6v4(keras.ops.ones((8, 20, 16))).shape
    TensorShape([8, 20, 512])
    """

    def __init__(
        self,
        branches: Sequence[StackedRNN | Cell],
        ratios: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        ratios = [1 / len(branches) for _ in branches] if ratios is None else ratios
        if not branches or len(ratios) != len(branches):
            raise ValueError(f"Got {len(ratios)} ratios for {len(branches)} branches.")
        self.ratios = [float(ratio) for ratio in ratios]
        self.branches = [
            branch if isinstance(branch, StackedRNN) else StackedRNN([branch])
            for branch in branches
        ]
        for branch in self.branches:
            branch.set_dtype_policy(self.dtype_policy)
        self.state_size = [size for branch in self.branches for size in branch.state_size]
        self.output_size = sum(branch.output_size for branch in self.branches)

    def build(self, inputs_shape: Sequence[int | None]) -> None:
        for branch in self.branches:
            branch.build(inputs_shape)

    def scan(
        self,
        inputs: tf.Tensor,
        restarts: tf.Tensor,
        initial_states: State,
        mask: tf.Tensor | None = None,
    ) -> tf.Tensor:
        pairs = split_states(initial_states, self.branches)
        outputs = [branch.scan(inputs, restarts, states, mask) for branch, states in pairs]
        return self._fuse_outputs(outputs)

    def advance_states(self, projected: list[tf.Tensor], states: State) -> tuple[tf.Tensor, State]:
        pairs = zip(split_states(states, self.branches), projected, strict=True)
        steps = [branch.advance_states([inputs], state) for (branch, state), inputs in pairs]
        outputs, next_states = zip(*steps, strict=True)
        return self._fuse_outputs(outputs), tf.nest.flatten(next_states)

    def get_input_cells(self) -> list[Cell]:
        return [cell for branch in self.branches for cell in branch.get_input_cells()]

    def _fuse_outputs(self, outputs: Sequence[tf.Tensor]) -> tf.Tensor:
        pairs = zip(self.ratios, outputs, strict=True)
        return tf.concat([ratio * output for ratio, output in pairs], axis=-1)

    def get_config(self) -> dict[str, Any]:
        branches = [keras.layers.serialize(branch) for branch in self.branches]
        return super().get_config() | {"branches": branches, "ratios": list(self.ratios)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        branches = list(map(keras.layers.deserialize, config["branches"]))
        return cls(**config | {"branches": branches})
