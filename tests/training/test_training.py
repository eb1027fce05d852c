import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tests.training.trainers import build_trainer
from tfcap.models.caption_model import CaptionModel
from tfcap.models.perplexity import Perplexity
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory
from tfcap.settings.training import PRECISIONS
from tfcap.text.tokens import END, START
from tfcap.training.loop import train_epoch
from tfcap.training.schedule import Stage

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_java")]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_each_precision_learns_with_one_compile_and_float32_weights(animal_run, precision):
    trainer = build_trainer(animal_run, precision=precision)
    stages = map(Stage, range(trainer.settings.training.epochs))
    perplexities = [train_epoch(trainer, stage).compute_totals().perplexity for stage in stages]
    assert perplexities[-1] < 1.5 < perplexities[0]
    assert trainer.decoder.members[0].rnn.branches[0].cells[0].compute_dtype == precision
    assert {weight.dtype for weight in trainer.decoder.weights} == {"float32"}
    assert trainer.compiled_step.experimental_get_tracing_count() == 1


@pytest.mark.parametrize(("select_by", "choose"), [("cider", max), ("perplexity", min)])
def test_the_best_epoch_is_kept_after_a_worse_one(
    minimal_flags, tfcap, tmp_path, select_by, choose
):
    flags = [*minimal_flags, f"--out={tmp_path}", f"--select_by={select_by}", "--schedule=constant"]
    tfcap("train", *flags, "--epochs=2")
    outcome = tfcap("train", *flags, "--epochs=3", "--learning_rate=0.1", "--weight_decay=10")
    assert "--learning_rate=0.02 (now 0.1)" in outcome.err

    history = [epoch[f"val_{select_by}"] for epoch in RunDirectory(tmp_path).read_history()]
    assert len(history) == 3
    assert history[-1] != pytest.approx(choose(history), rel=0.05)
    scores = tfcap("evaluate", f"--model={tmp_path}", "--split=val", "--json").json
    assert scores[select_by] == pytest.approx(choose(history), rel=1e-4)


def test_a_diverging_run_stops_and_keeps_its_weights(minimal_flags, reference_run, run, tfcap):
    outcome = tfcap("train", *minimal_flags, f"--out={run}", "--epochs=10", "--learning_rate=1e9")
    assert outcome.status == 1
    assert "diverged in epoch 4" in outcome.err
    for name in ("checkpoint.safetensors", "best.safetensors"):
        assert (run / name).read_bytes() == (reference_run / name).read_bytes()


def compute_stepwise_perplexity(decoder, records):
    (pool,), bits = records.iterate_pools(), []
    for image_index, words in zip(
        pool.image_indices, np.split(pool.tokens, np.cumsum(pool.lengths)), strict=False
    ):
        step, state = decoder.start_search(pool.features[[image_index]])
        for word, next_word in zip([START, *words], [*words, END], strict=True):
            logits, state = step(tf.constant([word]), state)
            bits.append(-np.log2(tf.nn.softmax(logits)[0, next_word]))
    return 2 ** np.mean(bits)


def test_perplexity_is_two_to_the_mean_log2_loss_of_all_tokens(animal_run):
    decoder = CaptionModel.load(RunDirectory(animal_run)).decoder
    records = Records(animal_run / "records", "test")
    expected = compute_stepwise_perplexity(decoder, records)
    assert Perplexity(decoder, records)() == pytest.approx(expected, rel=1e-4)


def test_a_long_caption_gets_a_second_batch_shape(minimal_flags, tfcap, tmp_path):
    """The decoder, its perplexity and the scorer all train or evaluate on that shape."""
    table = pd.read_csv(minimal_flags[0].removeprefix("--data=") + "/captions.csv")
    table["split"] = np.repeat(["train", "val", "test"], [200, 20, 20])
    table.loc[[0, 200], "caption"] = "A " + "small dog on the grass " * 40
    table.to_csv(tmp_path / "captions.csv", index=False)
    run = tmp_path / "run"
    assert tfcap("prepare", f"--data={tmp_path}", *minimal_flags[1:], f"--out={run}").status == 0
    trainer = build_trainer(run, precision="float32")
    state = train_epoch(trainer, Stage(0))
    assert state.captions == 200
    assert state.steps >= 25
    assert trainer.compiled_step.experimental_get_tracing_count() == 2

    records = Records(run / "records", "val")
    expected = compute_stepwise_perplexity(trainer.decoder, records)
    assert Perplexity(trainer.decoder, records)() == pytest.approx(expected, rel=1e-4)
    scorer_flags = ["--hidden_size=16", "--embedding_size=8", "--learning_rate=0.03", "--epochs=4"]
    scores = tfcap("rank", f"--model={run}", *scorer_flags, "--json").json
    assert scores["caption_to_image_r1"] > 0.5
    assert np.isfinite(pd.read_csv(run / "mismatches.csv")["score"]).sum() == 200


def test_real_features_give_a_cider_that_shuffled_features_do_not(test_data, tfcap, tmp_path):
    min_cider, features = 0.5, test_data / "features/flickr8k_siglip.npz"
    flags = ["--epochs=2", "--hidden_size=128", "--embedding_size=128", "--learning_rate=0.01"]
    flags += ["--min_word_count=10", "--beam_size=3", "--samples=4", "--select_by=perplexity"]
    run = tmp_path / "run"
    tfcap("train", f"--data={test_data}/flickr8k", f"--features={features}", f"--out={run}", *flags)
    outcome = tfcap("evaluate", f"--model={run}", "--json")
    assert outcome.json["cider"] > min_cider
    assert "ignores the image" not in outcome.err
    assert len(json.loads((run / "test_captions.json").read_text())) == 1000

    arrays = dict(np.load(features))
    np.random.default_rng(0).shuffle(arrays["features"])
    np.savez(shuffled := tmp_path / "shuffled.npz", **arrays)
    run, data = tmp_path / "shuffled", test_data / "small/flickr200.csv"
    tfcap("train", f"--data={data}", f"--features={shuffled}", f"--out={run}", *flags)
    outcome = tfcap("evaluate", f"--model={run}", "--json")
    assert outcome.json["cider"] < min_cider / 2
    assert "ignores the image" in outcome.err
