"""Matrix products over many positions at once, in the forms that XLA runs fastest."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def define_gradient(function: Callable) -> Callable:
    """Like `tf.custom_gradient`, but the gradient's ops keep the name scope, for profiles."""

    @tf.custom_gradient
    def call_in_scope(*inputs: tf.Tensor) -> tuple[Any, Callable]:
        scope, (outputs, gradient) = tf.get_current_name_scope(), function(*inputs)

        def compute_in_scope(*upstream: tf.Tensor) -> Any:
            with tf.name_scope(scope or "gradient"):
                return gradient(*upstream)

        return outputs, compute_in_scope

    return call_in_scope


def apply_affine(inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """Returns `inputs @ kernel + bias` for inputs of any rank, as one two-dimensional product."""
    return _unflatten_batch(inputs, _apply_flat_affine(_flatten_batch(inputs), kernel, bias))


@define_gradient
def _apply_flat_affine(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tuple[tf.Tensor, Callable]:
    def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        input_gradient = tf.matmul(upstream, kernel, transpose_b=True)
        return input_gradient, *compute_weight_gradients(inputs, upstream)

    return tf.nn.bias_add(tf.matmul(inputs, kernel), bias), compute_gradients


def apply_output_affine(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, transposed: bool
) -> tf.Tensor:
    """Like `apply_affine`, for a wide float32 output. The kernel may be `transposed`.

    The product adds the bias and keeps its float32 sums, so its result is written only once.
    """
    axis = int(transposed)

    @define_gradient
    def apply_flat(
        inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
    ) -> tuple[tf.Tensor, Callable]:
        def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            upstream = tf.cast(upstream, inputs.dtype)
            kernel_gradient, bias_gradient = compute_weight_gradients(inputs, upstream)
            input_gradient = tf.matmul(upstream, kernel, transpose_b=not transposed)
            kernel_gradient = tf.transpose(kernel_gradient) if transposed else kernel_gradient
            return input_gradient, kernel_gradient, bias_gradient

        outputs = tf.matmul(
            tf.pad(inputs, [[0, 0], [0, 1]], constant_values=1),
            tf.concat([kernel, tf.expand_dims(bias, axis)], axis),
            transpose_b=transposed,
            # Only XLA's product can return another dtype than it takes.
            output_type=tf.float32 if tf.__internal__.get_enclosing_xla_context() else None,
        )
        return tf.cast(outputs, tf.float32), compute_gradients

    return _unflatten_batch(inputs, apply_flat(_flatten_batch(inputs), kernel, bias))


def compute_weight_gradients(inputs: tf.Tensor, upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the gradients of an affine map's kernel and bias, from one product.

    The row of ones gives the bias's. It also makes XLA materialize the transpose: fused into the
    product, a transposed left operand runs in float32, at half the speed of bfloat16.
    """
    transposed = tf.pad(tf.transpose(_flatten_batch(inputs)), [[0, 1], [0, 0]], constant_values=1)
    gradients = tf.matmul(transposed, _flatten_batch(upstream))
    return gradients[:-1], gradients[-1]


def _flatten_batch(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, x.shape[-1]])


def _unflatten_batch(inputs: tf.Tensor, flat: tf.Tensor) -> tf.Tensor:
    return tf.reshape(flat, tf.concat([tf.shape(inputs)[:-1], flat.shape[1:]], 0))
