"""Attention, weight averaging, early stopping and self-critical training, through the commands."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.training.trainers import build_trainer
from tfcap.models.caption_model import CaptionModel
from tfcap.records.batches import BatchShape
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory
from tfcap.runtime.cluster import Cluster
from tfcap.storage.snapshots import read_snapshot
from tfcap.text.tokens import UNKNOWN
from tfcap.training.loop import train_epoch
from tfcap.training.schedule import Stage
from tfcap.training.self_critical import SelfCriticalSampler, compute_sampling_logits

pytestmark = pytest.mark.usefixtures("without_java")

ANIMALS = ("dog", "cat", "horse", "bird")


@pytest.mark.slow
def test_attention_finds_the_only_informative_cell(tfcap, tmp_path):
    rng = np.random.default_rng(0)
    animals, cells = rng.integers(4, size=(2, 200))
    features = rng.normal(0, 0.05, (200, 5, 4))
    features[:, 0] = 0
    features[np.arange(200), 1 + cells, animals] += 1
    np.savez(tmp_path / "f.npz", names=[f"{n}.jpg" for n in range(200)], features=features)
    lines = [f"{n}.jpg,A small {ANIMALS[animal]} sits\n" for n, animal in enumerate(animals)]
    (tmp_path / "captions.csv").write_text("".join(lines))
    flags = [f"--data={tmp_path}", f"--features={tmp_path}/f.npz", f"--out={tmp_path}/run"]
    flags += ["--hidden_size=16", "--embedding_size=16", "--attention_size=16", "--epochs=6"]
    flags += ["--learning_rate=0.02", "--feature_dropout=0", "--members=2"]
    tfcap("run", *flags).assert_user_error("5 vectors.*--grid_size")
    tfcap("run", *flags, "--grid_size=3").assert_user_error("needs 10 vectors")
    assert tfcap("run", *flags, "--grid_size=2", "--json").json["bleu4"] == pytest.approx(1)

    features = tf.constant(features, tf.float32)
    served = tf.saved_model.load(str(tmp_path / "run/export/1"))
    captions = served.signatures["from_features"](features=features)["caption"].numpy()
    assert [caption.decode().split()[2] for caption in captions] == [ANIMALS[a] for a in animals]
    assert served.signatures["from_features"](features=features[:0])["caption"].shape == [0]
    model = CaptionModel.load(RunDirectory(tmp_path / "run"))
    maps = model.compute_attention_maps(features, model.search(features).tokens[:, 0]).numpy()
    assert_allclose(maps.sum(axis=(2, 3)), 1, rtol=1e-5)
    assert np.mean(maps[:, 2].reshape(-1, 4).argmax(axis=1) == cells) > 0.9


def test_attention_refuses_features_without_a_grid(animals, tfcap, tmp_path):
    outcome = tfcap("train", *animals, f"--out={tmp_path}/run", "--config=best")
    outcome.assert_user_error("attends over a grid")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_average_is_arithmetic_and_then_exponential(reference_run):
    horizon, embeddings = 8, []
    caption_count = len(Records(reference_run / "records", "train").read_lengths())
    trainer = build_trainer(reference_run, batch_size=4, average_epochs=horizon * 4 / caption_count)
    (decoder,) = trainer.decoder.members
    train_epoch(trainer, Stage(0), on_step=lambda _: embeddings.append(decoder.embeddings.numpy()))
    expected = np.mean(embeddings[:horizon], axis=0)
    for weights in embeddings[horizon:]:
        expected += (weights - expected) / horizon
    assert_allclose(
        trainer.primary.get_inference_weights()["member0/embeddings"], expected, atol=1e-5
    )
    assert not np.allclose(expected, embeddings[-1], atol=1e-3)


@pytest.mark.slow
def test_a_run_that_stopped_early_stays_stopped(minimal_flags, run, tfcap):
    flags = [*minimal_flags, f"--out={run}", "--epochs=50", "--patience=2", "--learning_rate=1e-12"]
    assert "Stopped early" in tfcap("train", *flags).err
    history = RunDirectory(run).read_history()
    assert len(history) < 9
    assert "Training" not in tfcap("train", *flags).err
    assert RunDirectory(run).read_history() == history


@pytest.mark.slow
def test_the_gradient_is_that_of_the_distribution_that_was_sampled(animal_run):
    """Each token is predicted as often as it was drawn, even if a forbidden one is likely."""
    model = CaptionModel.load(RunDirectory(animal_run))
    (decoder,), (pool,) = (
        model.decoder.members,
        Records(animal_run / "records", "train").iterate_pools(),
    )
    decoder.output_bias.assign_add(8 * np.eye(len(model.vocabulary))[UNKNOWN])
    sampler = SelfCriticalSampler(
        decoder,
        model.ngram_statistics.build_cider(),
        max_length=20,
        temperature=1.5,
        cluster=Cluster(),
    )
    (batch,) = sampler.sample_batches(pool, BatchShape(time=40, rows=150, slots=500), seed=(0,))
    predicted = tf.nn.softmax(compute_sampling_logits(decoder, batch, 1.5)).numpy()[
        batch.targets > 0
    ]
    drawn = np.bincount(batch.targets[batch.targets > 0], minlength=predicted.shape[1])
    assert_allclose(predicted.mean(axis=0), drawn / drawn.sum(), atol=0.01)


@pytest.mark.slow
def test_self_critical_epochs_raise_cider_and_resume_exactly(animals, tfcap, tmp_path, monkeypatch):
    flags = [*animals, "--epochs=2", "--average_epochs=0.1"]
    tfcap("train", *flags, f"--out={tmp_path}/expected", "--feature_dropout=0.9999")  # no image
    shutil.copytree(tmp_path / "expected", tmp_path / "resumed")
    flags += ["--self_critical_epochs=10", "--self_critical_rate=0.003", "--feature_dropout=0.3"]
    assert tfcap("train", *flags, f"--out={tmp_path}/expected").status == 0
    history = RunDirectory(tmp_path / "expected").read_history()
    assert [epoch["is_self_critical"] for epoch in history] == [False] * 2 + [True] * 10
    assert history[-1]["val_cider"] > 1.5 * max(epoch["val_cider"] for epoch in history[:2])
    tfcap("evaluate", f"--model={tmp_path}/expected")
    results = json.loads((tmp_path / "expected/test_captions.json").read_text())
    assert not {result["caption"].rstrip(".").split()[-1] for result in results} & {
        "A",
        "on",
        "the",
    }

    sample_batches, calls = SelfCriticalSampler.sample_batches, iter(range(1000))

    def interrupt_call_40(*arguments):
        if next(calls) == 40:
            raise KeyboardInterrupt
        return sample_batches(*arguments)

    monkeypatch.setattr(SelfCriticalSampler, "sample_batches", interrupt_call_40)
    assert tfcap("train", *flags, f"--out={tmp_path}/resumed").status == 130
    assert ", step " in tfcap("train", *flags, f"--out={tmp_path}/resumed").err
    files = (tmp_path / name / "checkpoint.safetensors" for name in ("expected", "resumed"))
    np.testing.assert_equal(*map(safetensors.numpy.load_file, files))


@pytest.mark.slow
def test_self_critical_epochs_are_kept_when_perplexity_selects(minimal_flags, run, tfcap):
    flags = ["--self_critical_epochs=1", "--self_critical_rate=0.02"]
    assert tfcap("train", *minimal_flags, f"--out={run}", *flags).status == 0
    *earlier, self_critical = RunDirectory(run).read_history()
    assert self_critical["val_perplexity"] > min(record["val_perplexity"] for record in earlier)
    assert read_snapshot(run / "best.safetensors").notes == self_critical
