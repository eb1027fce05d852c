import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfcap.layers import BidirectionalRNN, Decoder, FusionRNN, LSTMCell, RNNCell, StackedRNN

LAYERS = {
    "cell": lambda: keras.layers.RNN(RNNCell(6, "relu"), return_sequences=True),
    "stack": lambda: StackedRNN([LSTMCell(6), RNNCell(5, "sigmoid")]),
    "fusion": lambda: FusionRNN([StackedRNN([LSTMCell(4), LSTMCell(3)]), RNNCell(5)], [0.6, 0.4]),
    "bidirectional": lambda: BidirectionalRNN(6),
}
WORDS = np.random.default_rng(0).integers(1, 9, (32, 7))


def build_language_model(layer):
    words = keras.Input([None], dtype="int32")
    outputs = layer(keras.layers.Embedding(9, 8, mask_zero=True)(words))
    return keras.Model(words, keras.layers.Dense(9, "softmax", dtype="float32")(outputs))


@pytest.fixture
def policy(request):
    keras.config.set_dtype_policy(request.param)
    yield request.param
    keras.config.set_dtype_policy("float32")


# Covers every pair of a layer, a policy and a compilation mode.
FIT_CASES = [
    (name, policy, (layer_index + policy_index) % 2 == 1)
    for layer_index, name in enumerate(LAYERS)
    for policy_index, policy in enumerate(["float32", "mixed_bfloat16"])
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "policy", "jit_compile"), FIT_CASES, indirect=["policy"])
def test_trains_with_fit_and_reloads(name, jit_compile, policy, tmp_path):
    keras.utils.set_random_seed(0)
    model = build_language_model(LAYERS[name]())
    loss = "sparse_categorical_crossentropy"
    model.compile(keras.optimizers.Adam(0.05), loss, jit_compile=jit_compile)
    # The graph's batch size is unknown, but there is only one for XLA to compile.
    batches = tf.data.Dataset.from_tensor_slices((WORDS, WORDS)).batch(8).repeat(3)
    losses = model.fit(batches, epochs=4, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < 0.7 * losses[0]
    assert {weight.dtype for weight in model.weights} == {"float32"}

    model.save(tmp_path / "model.keras")
    assert_allclose(keras.saving.load_model(tmp_path / "model.keras")(WORDS), model(WORDS))


@pytest.mark.parametrize("name", ["stack", "fusion"])
def test_masked_steps_change_neither_outputs_nor_gradients(name):
    model = build_language_model(LAYERS[name]())

    def compute_last_output_and_gradients(words):
        with tf.GradientTape() as tape:
            last = model(np.array([words]))[0, -1, 0]
        return [last, *map(tf.convert_to_tensor, tape.gradient(last, model.weights))]

    padded = compute_last_output_and_gradients([0, 3, 0, 0, 4, 5, 0])
    for actual, reference in zip(padded, compute_last_output_and_gradients([3, 4, 5]), strict=True):
        assert_allclose(actual, reference, atol=1e-6)


def test_initial_state_acts_as_in_keras_rnn():
    cell = LSTMCell(4)
    inputs, h, c = keras.Input([None, 3]), keras.Input([4]), keras.Input([4])
    layers = StackedRNN([cell]), keras.layers.RNN(cell, return_sequences=True)
    model = keras.Model([inputs, h, c], [layer(inputs, initial_state=[h, c]) for layer in layers])
    rng = np.random.default_rng(0)
    values = [rng.normal(size=shape) for shape in [(2, 5, 3), (2, 4), (2, 4)]]
    assert_allclose(*model.predict(values, verbose=0), atol=1e-6)


def test_decoder_saves_inside_a_model(tmp_path):
    inputs, slots = keras.Input([2], dtype="int32"), keras.Input([2], dtype="int32")
    features = keras.Input([3])
    decoder = Decoder(LAYERS["fusion"](), 9, 3, 8, "first_input", dropout=0.5)
    model = keras.Model([inputs, slots, features], decoder(inputs, slots, features))
    values = [np.array([[1, 1], [5, 6]]), np.array([[0, 1], [0, 1]]), np.eye(2, 3)]
    model.save(tmp_path / "model.keras")
    assert_allclose(keras.saving.load_model(tmp_path / "model.keras")(values), model(values))


def test_ratios_must_match_branches():
    with pytest.raises(ValueError, match="3 ratios for 2 branches"):
        FusionRNN([LSTMCell(2), LSTMCell(2)], [0.5, 0.3, 0.2])
