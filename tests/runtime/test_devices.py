"""Two logical devices against one, and a GPU against the CPU where there is one."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_equal

from tests.training.trainers import UNREGULARIZED, build_trainer
from tfcap.records.batches import BatchShape, iterate_batches, pack_pool, shard_batch
from tfcap.records.tfrecords import Pool
from tfcap.runtime.cluster import Cluster
from tfcap.runtime.precision import choose_precision
from tfcap.storage.snapshots import get_variable_values
from tfcap.text.tokens import FIRST_WORD, PADDING

TWO_DEVICES, LEARNING_RATE = ("CPU:0", "CPU:1"), np.float32(0.01)


@pytest.fixture(scope="module")
def build_trainer_on(reference_run):
    def build_on_devices(*devices, **overrides):
        cluster = Cluster(tf.distribute.MirroredStrategy(devices))
        return build_trainer(reference_run, cluster, **UNREGULARIZED | overrides)

    return build_on_devices


def get_first_batch(trainer):
    batch = next(
        iterate_batches(trainer.records, BatchShape.from_lengths(trainer.statistics.lengths, 10))
    )
    assert batch.inputs.shape[1] == 3  # So one device gets twice the tokens of the other.
    return batch


def flatten_weights(replica):
    return np.concatenate([weight.numpy().ravel() for weight in replica.decoder.trainable_weights])


def run_step(trainer, batch):
    """Returns the step's results, and the change of the weights."""
    before = flatten_weights(trainer.primary)
    return trainer.train_batch(
        trainer.distribute_batch(batch), LEARNING_RATE, False
    ).numpy(), flatten_weights(trainer.primary) - before


@pytest.mark.parametrize(
    "clip", [{"clip_value": 0.002}, {"clip_norm": 0.05, "loss_per": "caption"}]
)
@pytest.mark.slow
def test_two_devices_take_the_step_of_one(build_trainer_on, clip):
    one, two = build_trainer_on("CPU:0", **clip), build_trainer_on(*TWO_DEVICES, **clip)
    expected, expected_update = run_step(one, get_first_batch(one))
    results, update = run_step(two, get_first_batch(one))
    assert_allclose(results, expected, rtol=1e-5)
    assert_allclose(update, expected_update, atol=1e-4)
    # After one step, RMSprop's state is the square of the clipped gradient.
    states = [
        get_variable_values(replica.get_named_variables())
        for replica in (one.primary, *two.replicas)
    ]
    for name in (name for name in states[0] if name.startswith("optimizer")):
        assert_allclose(np.sqrt(states[1][name]), np.sqrt(states[0][name]), atol=1e-8, rtol=1e-3)
    assert_equal(flatten_weights(two.replicas[1]), flatten_weights(two.primary))
    assert two.replicas[1].decoder.weights[0].value.device.endswith("CPU:1")


@pytest.mark.slow
def test_an_overflow_on_one_device_skips_the_step_on_all(build_trainer_on):
    trainer = build_trainer_on(*TWO_DEVICES, precision="float16")
    batch = get_first_batch(trainer)
    overflowing = batch._replace(
        weights=batch.weights * np.float32([1, 1e6, 1])
    )  # one row, one device
    results, update = run_step(trainer, overflowing)
    assert not update.any()
    assert results[3:].tolist() == [0, 0]
    assert [float(replica.optimizer.dynamic_scale.numpy()) for replica in trainer.replicas] == [
        2**14
    ] * 2
    assert_equal(flatten_weights(trainer.replicas[1]), flatten_weights(trainer.primary))
    assert run_step(trainer, batch)[1].any()
    assert_equal(flatten_weights(trainer.replicas[1]), flatten_weights(trainer.primary))


@pytest.mark.slow
def test_replicas_have_distinct_dropout_seeds_and_resume_from_the_primary(build_trainer_on):
    trainer = build_trainer_on(*TWO_DEVICES, precision="bfloat16", dropout=0.5)
    run_step(trainer, get_first_batch(trainer))
    first, second = (
        get_variable_values(replica.get_named_variables()) for replica in trainer.replicas
    )
    assert [name for name in first if not np.array_equal(first[name], second[name])] == ["seeds/0"]
    assert "int32" not in {str(array.dtype) for array in first.values()}  # No GPU would hold it.

    resumed = build_trainer_on(*TWO_DEVICES, precision="bfloat16", dropout=0.5)
    resumed.primary.assign_state(first)
    resumed.synchronize_replicas()
    assert_equal(get_variable_values(resumed.replicas[1].get_named_variables()), second)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=150), st.integers(2, 9))
def test_sharding_keeps_each_token_with_its_image(lengths, count):
    lengths, image_indices = np.array(lengths), np.arange(len(lengths))
    pool = Pool(
        image_indices[:, None] + 1.0, image_indices, lengths, FIRST_WORD + np.arange(lengths.sum())
    )

    def list_pairs(batch):
        is_token = batch.targets != PADDING
        return list(
            zip(batch.targets[is_token], batch.features[batch.slots[is_token], 0], strict=True)
        )

    for batch in pack_pool(pool, BatchShape.from_lengths(lengths, 100), np.random.default_rng(0)):
        shards = shard_batch(batch, count, range(count))
        assert sorted(pair for shard in shards for pair in list_pairs(shard)) == sorted(
            list_pairs(batch)
        )
        assert len({tuple(part.shape for part in shard) for shard in shards}) == 1


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), "float16"), ((9, 0), "bfloat16")])
def test_a_gpu_gets_bfloat16_if_it_has_it(monkeypatch, capability, expected):
    details = {"card": {"compute_capability": capability}}
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: list(details))
    monkeypatch.setattr(tf.config.experimental, "get_device_details", details.get)
    assert choose_precision() == expected


@pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="There is no GPU")
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.slow
def test_a_gpu_gives_the_loss_of_the_cpu(build_trainer_on, precision):
    gpus = [device.name for device in tf.config.list_logical_devices("GPU")]
    on_gpus = build_trainer_on(*gpus, precision=precision)
    actual = [run_step(on_gpus, get_first_batch(on_gpus))[0] for _ in range(5)]
    on_cpu = build_trainer_on("CPU:0")
    expected = [run_step(on_cpu, get_first_batch(on_cpu))[0] for _ in range(5)]
    assert_allclose(np.array(actual)[:, 0], np.array(expected)[:, 0], rtol=0.02)


@pytest.mark.slow
def test_running_out_of_memory_names_the_flag(minimal_flags, tfcap, tmp_path, monkeypatch):
    monkeypatch.setattr("tfcap.training.trainer.shard_batch", lambda *_: tf.ones([2**58]))
    outcome = tfcap("train", *minimal_flags, f"--out={tmp_path}")
    assert outcome.status == 1
    assert "Training ran out of memory. Lower --batch_size (now 6)" in outcome.err
