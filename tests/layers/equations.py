"""The papers' equations in NumPy, and their gradients by finite differences."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {"sigmoid": sigmoid, "tanh": np.tanh, "relu": lambda x: np.maximum(x, 0)}


def run_cell(cell_type, weights, inputs, h=None):
    """Returns h for each step of inputs [batch, time, size]: Lambert's sections 3.2 and 3.3."""
    w_x, w_h, b = weights
    size = len(w_h)
    c = np.zeros((len(inputs), size))
    h = c if h is None else h
    outputs = []
    for x in inputs.transpose(1, 0, 2):
        a = x @ w_x + h @ w_h + b
        if cell_type == "lstm":
            i, f, o = (sigmoid(a[:, n * size : (n + 1) * size]) for n in range(3))
            c = f * c + i * np.tanh(a[:, 3 * size :])
            h = o * np.tanh(c)
        else:
            h = ACTIVATIONS[cell_type](a)
        outputs.append(h)
    return np.stack(outputs, 1)


def run_stack(cell_types, weights, inputs, h=None):
    """Lambert's section 3.4. `weights` lists three arrays for each cell."""
    for level, cell_type in enumerate(cell_types):
        inputs = run_cell(cell_type, weights[3 * level : 3 * level + 3], inputs, h)
    return inputs


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def compute_numeric_gradients(function, arrays, step=1e-6):
    """Differentiates `function()`, which reads `arrays`, by perturbing each element in place."""
    gradients = [np.zeros_like(array) for array in arrays]
    for array, gradient in zip(arrays, gradients, strict=True):
        for index in np.ndindex(array.shape):
            array[index] += step
            upper_value = function()
            array[index] -= 2 * step
            gradient[index] = (upper_value - function()) / (2 * step)
            array[index] += step
    return gradients
