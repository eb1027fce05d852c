"""Lambert's stack of recurrent cells."""

from collections.abc import Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from tfcap.layers.cells import Cell, State
from tfcap.layers.recurrent import Recurrent, split_states
from tfcap.layers.scan import scan_cell


@keras.saving.register_keras_serializable("tfcap")
class StackedRNN(Recurrent):
    """Feeds each cell the output of the one below, and returns the top one's at every step.

    A masked step keeps the state and repeats the last output. `initial_state` lists the cells'
    states from the bottom up.

    Args:
        cells: tfcap's cells, from the bottom up.

    >>> StackedRNN([LSTMCell(64), LSTMCell(32)])(keras.ops.ones((8, 20, 16))).shape
    TensorShape([8, 20, 32])
    """

    def __init__(self, cells: Sequence[Cell], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not cells or not all(isinstance(cell, Cell) for cell in cells):
            raise ValueError(f"StackedRNN needs a list of tfcap's cells, not {cells}.")
        self.cells = list(cells)
        self.set_dtype_policy(self.dtype_policy)
        self.state_size = [size for cell in cells for size in cell.state_size]
        self.output_size = cells[-1].units

    def set_dtype_policy(self, policy: keras.DTypePolicy) -> None:
        """Makes the stack and its cells use one dtype policy, as a scan requires."""
        self.dtype_policy = policy
        for cell in self.cells:
            cell.dtype_policy = policy

    def build(self, inputs_shape: Sequence[int | None]) -> None:
        size = inputs_shape[-1]
        for cell in self.cells:
            if not cell.built:
                cell.build((None, size))
            size = cell.units

    def scan(
        self,
        inputs: tf.Tensor,
        restarts: tf.Tensor,
        initial_states: State,
        mask: tf.Tensor | None = None,
    ) -> tf.Tensor:
        for cell, cell_states in split_states(initial_states, self.cells):
            inputs = scan_cell(cell, inputs, restarts, cell_states, mask)
        return inputs

    def advance_states(self, projected: list[tf.Tensor], states: State) -> tuple[tf.Tensor, State]:
        (bottom, cell_states), *upper = split_states(states, self.cells)
        outputs, next_states = bottom.advance_states(*projected, cell_states)
        for cell, cell_states in upper:
            outputs, cell_states = cell.advance_states(cell.project_inputs(outputs), cell_states)
            next_states += cell_states
        return outputs, next_states

    def get_input_cells(self) -> list[Cell]:
        return [self.cells[0]]

    def get_config(self) -> dict[str, Any]:
        cells = [keras.layers.serialize(cell) for cell in self.cells]
        return super().get_config() | {"cells": cells}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"cells": list(map(keras.layers.deserialize, config["cells"]))})
