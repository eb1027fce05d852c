from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.layers.equations import run_stack
from tfcap.layers import Ensemble
from tfcap.layers.dropout import apply_dropout
from tfcap.layers.losses import compute_cross_entropy
from tfcap.models.caption_model import build_decoder
from tfcap.records.batches import BatchShape, pack_pool
from tfcap.records.tfrecords import Pool
from tfcap.runtime.precision import get_keras_policy
from tfcap.settings import build_settings
from tfcap.settings.model import IMAGE_INPUTS
from tfcap.text.tokens import END, FIRST_WORD, START

WORD_COUNT, FEATURE_SIZE = 11, 5  # with a grid, five vectors of one
GRID = {"grid_size": 2, "attention_size": 8, "embedding_size": 12}  # which ties the embeddings
RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(3, FEATURE_SIZE)).astype(np.float32)
CAPTIONS = [list(RNG.integers(FIRST_WORD, WORD_COUNT, length)) for length in (3, 1, 6, 2, 4)]
IMAGE_INDICES = np.array([0, 0, 1, 2, 1])


def create_decoder(image_input, precision="float32", **overrides):
    sizes = {"depth": 2, "hidden_size": 6, "embedding_size": 4} | overrides
    settings = build_settings(
        branches=("lstm", "rnn"), ratios=(0.6, 0.4), image_input=image_input, **sizes
    )
    (decoder,) = build_decoder(
        settings, WORD_COUNT, FEATURE_SIZE, get_keras_policy(precision)
    ).members
    rng = np.random.default_rng(1)
    decoder.set_weights([rng.normal(0, 0.5, weight.shape) for weight in decoder.weights])
    return decoder


def compute_stepped_logits(decoder, image, words):
    (step, state), rows = decoder.start_search(image[None]), []
    for word in [START, *words]:
        logits, state = step(tf.constant([word]), state)
        rows.append(logits[0])
    return tf.stack(rows)


def compute_loss_and_gradients(decoder, compute_loss):
    with tf.GradientTape() as tape:
        loss = compute_loss(decoder)
    return [loss, *map(tf.convert_to_tensor, tape.gradient(loss, decoder.trainable_weights))]


def compute_stepped_loss(decoder):
    return sum(
        tf.reduce_sum(
            tf.nn.sparse_softmax_cross_entropy_with_logits(
                [*words, END], compute_stepped_logits(decoder, IMAGES[image_index], words)
            )
        )
        for words, image_index in zip(CAPTIONS, IMAGE_INDICES, strict=True)
    )


def compute_packed_loss(decoder):
    pool = Pool(IMAGES, IMAGE_INDICES, np.array(list(map(len, CAPTIONS))), np.concatenate(CAPTIONS))
    (batch,) = pack_pool(pool, BatchShape(time=12, rows=3, slots=6), np.random.default_rng(0))
    batch = tf.nest.map_structure(tf.constant, batch)
    return compute_cross_entropy(
        decoder(batch.inputs, batch.slots, batch.features), batch.targets, batch.weights
    )[0]


@pytest.mark.parametrize("image_input", IMAGE_INPUTS)
def test_image_input_matches_equations(image_input):
    decoder, words = create_decoder(image_input), CAPTIONS[2]
    w = {name: weight.numpy() for name, weight in decoder.get_named_weights().items()}
    image = (IMAGES[0] - w["feature_mean"]) * w["feature_scale"] @ w["image_kernel"]
    image += w["image_bias"]
    inputs, h = w["embeddings"][[START, *words]], None
    if image_input == "every_step":
        inputs = inputs + image
    elif image_input == "first_input":
        inputs = np.vstack([image, inputs])
    else:
        h = image[None]
    lstm, rnn = (
        run_stack([cell_type] * 2, branch.get_weights(), inputs[None], h)[0, -len(words) - 1 :]
        for cell_type, branch in zip(["lstm", "relu"], decoder.rnn.branches, strict=True)
    )
    w_lstm, w_rnn = np.split(w["output_kernel"], 2)
    expected = 0.6 * lstm @ w_lstm + 0.4 * rnn @ w_rnn + w["output_bias"]
    assert_allclose(compute_stepped_logits(decoder, IMAGES[0], words), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("image_input", "overrides"), [*((name, {}) for name in IMAGE_INPUTS), ("every_step", GRID)]
)
def test_compiled_packed_scan_equals_stepping_each_caption(image_input, overrides):
    expected = compute_loss_and_gradients(
        create_decoder(image_input, **overrides), compute_stepped_loss
    )
    for precision, tolerance in [("float32", 1e-4), ("bfloat16", 0.1)]:
        decoder = create_decoder(image_input, precision, **overrides)
        compute = partial(compute_loss_and_gradients, decoder, compute_packed_loss)
        compiled = tf.function(compute, jit_compile=True, autograph=False)
        for actual, reference in zip(compiled(), expected, strict=True):
            assert actual.dtype == tf.float32
            assert np.linalg.norm(actual - reference) <= tolerance * np.linalg.norm(reference)


def test_hypotheses_attend_to_the_grid_of_their_image():
    decoder, rows, words = create_decoder("every_step", **GRID), [0, 0, 0, 2], [5, 6, 7, 8]
    step, state = decoder.start_search(IMAGES)
    _, state = step(tf.fill([3], START), state)
    logits, _ = step(tf.constant(words), tf.nest.map_structure(lambda x: tf.gather(x, rows), state))
    for actual, row, word in zip(logits, rows, words, strict=True):
        assert_allclose(actual, compute_stepped_logits(decoder, IMAGES[row], [word])[1], atol=1e-4)


def test_ensemble_predicts_mean_of_member_probabilities():
    ensemble = Ensemble([create_decoder("every_step"), create_decoder("first_input")])
    *member_probabilities, mixed = (
        tf.nn.softmax(compute_stepped_logits(decoder, IMAGES[0], CAPTIONS[2]))
        for decoder in [*ensemble.members, ensemble]
    )
    assert_allclose(mixed, np.mean(member_probabilities, axis=0), atol=1e-6)
    assert float(compute_packed_loss(ensemble)) == pytest.approx(
        float(compute_stepped_loss(ensemble)), rel=1e-5
    )


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_is_unbiased_and_independent(rate):
    seeds = keras.random.SeedGenerator(0)
    first, second = (apply_dropout(tf.ones([1024, 512]), rate, seeds).numpy() for _ in range(2))
    assert (first == 0).mean() == pytest.approx(rate, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.005)
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01
