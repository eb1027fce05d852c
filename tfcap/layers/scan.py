"""Runs one cell over a sequence, with only the recurrent product left inside the loop."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfcap.layers.cells import Cell, State
from tfcap.layers.products import compute_weight_gradients, define_gradient


def scan_cell(
    cell: Cell,
    inputs: tf.Tensor,
    restarts: tf.Tensor,
    initial_states: State,
    mask: tf.Tensor | None = None,
) -> tf.Tensor:
    """Returns the cell's outputs, [time, batch, units].

    Args:
        inputs: [time, batch, size].
        restarts: [time, batch], true where a sequence begins, as it must at the first step.
        initial_states: For each state, [time, batch, units]: the value that it takes at a restart.
        mask: [time, batch], false where a step leaves the state as it is.
    """
    step_count = tf.shape(inputs)[0]

    def apply_cell(time: tf.Tensor, gates: tf.Tensor, states: State) -> State:
        next_states = cell.update_states(gates, states)
        if mask is None:
            return next_states
        pairs = zip(next_states, states, strict=True)
        return [tf.where(mask[time, :, None], new, old) for new, old in pairs]

    @define_gradient
    def run_recurrence(
        projected: tf.Tensor, kernel: tf.Tensor, *initial_states: tf.Tensor
    ) -> tuple[Any, Callable]:
        zeros = [tf.zeros_like(state[0]) for state in initial_states]

        def step_forward(time: tf.Tensor, states: State) -> tuple[State, list[tf.Tensor]]:
            states = [
                tf.where(restarts[time, :, None], start[time], state)
                for start, state in zip(initial_states, states, strict=True)
            ]
            gates = projected[time] + tf.matmul(states[0], kernel)
            next_states = apply_cell(time, gates, states)
            return next_states, [next_states[0], gates, *states]

        outputs, all_gates, *all_states = _run_loop(
            step_forward, step_count, zeros, like=[initial_states[0], projected, *initial_states]
        )

        def compute_gradients(output_gradient: tf.Tensor) -> list[tf.Tensor]:
            def step_backward(time: tf.Tensor, carried: State) -> tuple[State, list[tf.Tensor]]:
                gates, states = all_gates[time], [state[time] for state in all_states]
                with tf.GradientTape() as tape:
                    tape.watch([gates, states])
                    next_states = apply_cell(time, gates, states)
                upstream = [carried[0] + output_gradient[time], *carried[1:]]
                gate_gradient, state_gradients = tape.gradient(
                    next_states, [gates, states], upstream, "zero"
                )
                state_gradients[0] += tf.matmul(gate_gradient, kernel, transpose_b=True)
                restart = restarts[time, :, None]
                carried = [tf.where(restart, tf.zeros_like(x), x) for x in state_gradients]
                return carried, [gate_gradient, *state_gradients]

            gate_gradient, *state_gradients = _run_loop(
                step_backward, step_count, zeros, like=[projected, *initial_states], reverse=True
            )
            initial_gradients = [x * tf.cast(restarts[..., None], x.dtype) for x in state_gradients]
            # One large product, where automatic differentiation would compute one per step.
            kernel_gradient, _ = compute_weight_gradients(all_states[0], gate_gradient)
            return [gate_gradient, kernel_gradient, *initial_gradients]

        return outputs, compute_gradients

    projected = cell.project_inputs(inputs)
    return run_recurrence(projected, cell.cast_weight(cell.recurrent_kernel), *initial_states)


def _run_loop(
    step: Callable[[tf.Tensor, State], tuple[State, list[tf.Tensor]]],
    step_count: tf.Tensor,
    carried: State,
    like: list[tf.Tensor],
    reverse: bool = False,
) -> list[tf.Tensor]:
    """Stacks the per-step outputs of `step` into tensors with the shapes and dtypes of `like`."""

    def run_step(count: tf.Tensor, carried: State, arrays: list[tf.TensorArray]) -> tuple:
        time = step_count - 1 - count if reverse else count
        carried, outputs = step(time, carried)
        arrays = [array.write(time, output) for array, output in zip(arrays, outputs, strict=True)]
        return count + 1, carried, arrays

    arrays = [tf.TensorArray(x.dtype, step_count, element_shape=x.shape[1:]) for x in like]
    *_, arrays = tf.while_loop(lambda count, *_: count < step_count, run_step, (0, carried, arrays))
    return [tf.ensure_shape(array.stack(), x.shape) for array, x in zip(arrays, like, strict=True)]
