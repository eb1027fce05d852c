import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.layers.equations import compute_numeric_gradients, run_cell, run_stack, softmax
from tfcap.layers import BidirectionalRNN, FusionRNN, LSTMCell, RNNCell, StackedRNN

CELL_TYPES = ["sigmoid", "tanh", "relu", "lstm"]
BATCH, TIME, SIZE, UNITS, WORD_COUNT = 2, 4, 3, 4, 5


def create_cell(cell_type):
    return LSTMCell(UNITS) if cell_type == "lstm" else RNNCell(UNITS, cell_type)


def randomize_weights(layer, rng):
    """Gives every weight, biases too, a random value, and returns them in float64."""
    layer.set_weights([rng.normal(0, 0.6, weight.shape) for weight in layer.weights])
    return [weight.astype(np.float64) for weight in layer.get_weights()]


def assert_matches_equations(layer, evaluate_equations):
    """Compares the outputs, and the gradients of a random function of them."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(BATCH, TIME, SIZE))
    tensor = tf.constant(inputs, tf.float32)
    probe = rng.normal(size=layer(tensor).shape)
    weights = randomize_weights(layer, rng)
    with tf.GradientTape() as tape:
        tape.watch(tensor)
        outputs = layer(tensor)
        total = tf.reduce_sum(outputs * probe)
    assert_allclose(outputs, evaluate_equations(weights, inputs), atol=1e-5)

    expected = compute_numeric_gradients(
        lambda: (evaluate_equations(weights, inputs) * probe).sum(), [inputs, *weights]
    )
    for actual, reference in zip(
        tape.gradient(total, [tensor, *layer.weights]), expected, strict=True
    ):
        assert_allclose(actual, reference, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("cell_type", CELL_TYPES)
def test_cell_in_keras_rnn_matches_equations(cell_type):
    layer = keras.layers.RNN(create_cell(cell_type), return_sequences=True)
    assert_matches_equations(layer, lambda weights, inputs: run_cell(cell_type, weights, inputs))


@pytest.mark.parametrize(
    "cell_types", [*([cell_type] for cell_type in CELL_TYPES), ["lstm", "sigmoid", "lstm"]]
)
def test_stack_matches_equations(cell_types):
    layer = StackedRNN([create_cell(cell_type) for cell_type in cell_types])
    assert_matches_equations(layer, lambda weights, inputs: run_stack(cell_types, weights, inputs))


def test_bidirectional_rnn_is_lamberts_section_5_2():
    def evaluate_equations(weights, x):
        w_e, b_e, w_d, b_d, w_f, b_f, w_b, b_b = weights
        e = np.maximum(x @ w_e + b_e, 0)
        h_f = run_cell("relu", (np.eye(UNITS), w_f, b_f), e)
        h_b = run_cell("relu", (np.eye(UNITS), w_b, b_b), e[:, ::-1])[:, ::-1]
        return np.maximum((h_f + h_b) @ w_d + b_d, 0)

    assert_matches_equations(BidirectionalRNN(UNITS), evaluate_equations)


def test_bidirectional_rnn_skips_masked_steps():
    layer, inputs = BidirectionalRNN(UNITS), np.random.default_rng(0).normal(size=(1, 6, SIZE))
    mask = np.array([[False, True, False, True, True, False]])
    assert_allclose(layer(inputs, mask=mask)[mask], layer(inputs[mask][None])[0], atol=1e-6)


@pytest.mark.parametrize(
    ("cell_types", "ratios"),
    [(["lstm", "relu"], [0.6, 0.4]), (["lstm", "tanh", "lstm"], [0.2, 0.3, 0.5])],
)
def test_fusion_is_wangs_equation_3(cell_types, ratios):
    fusion = FusionRNN([create_cell(cell_type) for cell_type in cell_types], ratios)
    model = keras.Sequential([fusion, keras.layers.Dense(WORD_COUNT, "softmax")])

    def evaluate_equations(weights, inputs):
        *recurrent, w_d, b_d = weights
        terms = [
            r * run_cell(cell_type, recurrent[3 * i : 3 * i + 3], inputs) @ w_d[i * UNITS :][:UNITS]
            for i, (cell_type, r) in enumerate(zip(cell_types, ratios, strict=True))
        ]
        return softmax(sum(terms) + b_d)

    assert_matches_equations(model, evaluate_equations)


def test_each_branch_gets_its_ratio_of_dy():
    """Wang's equations 4 and 5: a branch learns as it would alone under dy_i = r_i dy."""
    rng, ratios = np.random.default_rng(1), [0.7, 0.3]
    inputs = tf.constant(rng.normal(size=(BATCH, TIME, SIZE)), tf.float32)
    targets = rng.integers(WORD_COUNT, size=(BATCH, TIME))
    fusion = FusionRNN([create_cell("lstm"), create_cell("relu")], ratios)
    dense = keras.layers.Dense(WORD_COUNT)
    with tf.GradientTape(persistent=True) as tape:
        logits = dense(fusion(inputs))
        loss = tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits))
    dy = softmax(logits.numpy()) - np.eye(WORD_COUNT)[targets]

    for i, (cell_type, branch) in enumerate(zip(["lstm", "relu"], fusion.branches, strict=True)):
        weights = [weight.astype(np.float64) for weight in branch.get_weights()]
        w_d = dense.kernel.numpy()[i * UNITS :][:UNITS]

        def compute_branch_loss(cell_type=cell_type, weights=weights, w_d=w_d, dy_i=ratios[i] * dy):
            return (run_cell(cell_type, weights, inputs.numpy()) @ w_d * dy_i).sum()

        gradients = tape.gradient(loss, branch.weights)
        for actual, reference in zip(
            gradients, compute_numeric_gradients(compute_branch_loss, weights), strict=True
        ):
            assert_allclose(actual, reference, atol=1e-4)
