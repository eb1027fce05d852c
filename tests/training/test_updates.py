"""Clipping and the loss's divisor, against the update rule in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.training.trainers import UNREGULARIZED, build_trainer
from tfcap.records.batches import BatchShape, iterate_batches
from tfcap.runs.directory import RunDirectory
from tfcap.text.tokens import END

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("changes", "clip"),
    [
        ({"clip_value": 0.002}, lambda gradient: np.clip(gradient, -0.002, 0.002)),
        (
            {"clip_norm": 0.05, "loss_per": "caption"},
            lambda gradient: gradient * 0.05 / np.linalg.norm(gradient),
        ),
        ({"clip_norm": 1000, "loss_per": "caption"}, lambda gradient: gradient),
    ],
)
def test_a_step_is_neuraltalks_rmsprop_on_the_clipped_gradient(reference_run, changes, clip):
    trainer = build_trainer(reference_run, **UNREGULARIZED, **changes)
    shape = BatchShape.from_lengths(trainer.statistics.lengths, 8)
    batch = next(iterate_batches(trainer.records, shape))
    weights = trainer.decoder.trainable_weights

    def flatten_tensors(tensors):
        return np.concatenate([np.ravel(tf.convert_to_tensor(tensor)) for tensor in tensors])

    is_counted = batch.targets == END if "loss_per" in changes else batch.targets > 0
    with tf.GradientTape() as tape:
        logits = trainer.decoder(batch.inputs, batch.slots, batch.features)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(batch.targets, logits)
        loss = tf.reduce_sum(losses[batch.targets > 0]) / is_counted.sum()
    gradient, before = clip(flatten_tensors(tape.gradient(loss, weights))), flatten_tensors(weights)
    trainer.train_batch(trainer.distribute_batch(batch), np.float32(0.01), False)
    expected = -0.01 * gradient / np.sqrt(0.001 * gradient**2 + 1e-8)
    assert_allclose(flatten_tensors(weights) - before, expected, atol=1e-4)


def test_the_curve_within_an_epoch_averages_to_its_perplexity(animal_run):
    first, *_ = RunDirectory(animal_run).read_history()
    losses = first["losses_by_part"]
    assert len(losses) == 10
    assert losses[0] > losses[-1]
    assert np.exp(np.mean(losses)) == pytest.approx(first["train_perplexity"], rel=0.05)
