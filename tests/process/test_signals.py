import json
import signal
import subprocess
import sys

import pytest

from tests.fault_checks import assert_same_run, list_staging_paths, read_tree, write_photos
from tfcap.export import versions
from tfcap.models.perplexity import Perplexity
from tfcap.records import feature_cache
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory
from tfcap.storage import snapshots
from tfcap.training import loop
from tfcap.training.epoch_state import STEPS_BETWEEN_CHECKS, EpochState

INTERRUPTED = "tfcap: Interrupted. The same command resumes from what was saved."


@pytest.fixture
def run_until_signal(tfcap, monkeypatch):
    """Runs a command that gets a signal as it makes the nth call of a function."""

    def run_command(number, owner, name, nth, *command):
        function, calls = getattr(owner, name), []

        def call_with_signal(*arguments):
            calls.append(None)
            if len(calls) == nth:
                signal.raise_signal(number)
            return function(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(owner, name, call_with_signal)
            outcome = tfcap(*command)
        assert (outcome.status, outcome.out) == (128 + number, "")
        assert outcome.err.splitlines()[-1] == INTERRUPTED
        return outcome.err

    return run_command


def count_training_captions(directory):
    return len(Records(directory / "records", "train").read_lengths())


def read_checkpoint_notes(directory):
    return snapshots.read_snapshot(directory / "checkpoint.safetensors").notes


@pytest.mark.slow
def test_stops_in_a_step_and_in_validation_lose_nothing(
    run_until_signal, tfcap, minimal_flags, reference_run, tmp_path
):
    train = ["train", *minimal_flags, f"--out={tmp_path}"]
    run_until_signal(signal.SIGTERM, EpochState, "record_step", 7, *train)
    assert "from epoch 1, step 8" in run_until_signal(
        signal.SIGINT, Perplexity, "__call__", 2, *train
    )
    position = read_checkpoint_notes(tmp_path)["position"]
    assert position["captions"] == count_training_captions(tmp_path)

    assert "from epoch 2" in tfcap(*train).err
    assert_same_run(tmp_path, reference_run)
    assert RunDirectory(tmp_path).read_history()[1]["train_seconds"] > position["seconds"] > 0


@pytest.mark.slow
def test_an_interrupted_epoch_keeps_its_batch_size_and_waits_for_more_epochs(
    run_until_signal, tfcap, minimal_flags, reference_run, run, monkeypatch
):
    train = ["train", *minimal_flags, f"--out={run}"]
    run_until_signal(signal.SIGINT, EpochState, "record_step", 7, *train, "--epochs=5")
    interrupted = read_checkpoint_notes(run)
    assert "The best of 3 epochs" in tfcap(*train).err
    assert (run / "best.safetensors").read_bytes() == (
        reference_run / "best.safetensors"
    ).read_bytes()

    compute_totals, states = EpochState.compute_totals, []
    monkeypatch.setattr(
        EpochState, "compute_totals", lambda self: states.append(self) or compute_totals(self)
    )
    assert "keeps its batch size" in tfcap(*train, "--epochs=5", "--batch_size=3").err
    assert [state.batch_size for state in states] == [interrupted["position"]["batch_size"], 3]
    assert [state.captions for state in states] == [count_training_captions(run)] * 2


@pytest.mark.slow
def test_a_long_epoch_is_saved_periodically_until_it_diverges(
    tfcap, minimal_flags, run, monkeypatch
):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    initial_checkpoint = (run / "checkpoint.safetensors").read_bytes()
    outcome = tfcap("train", *minimal_flags, f"--out={run}", "--epochs=4", "--learning_rate=1e4")
    assert outcome.status == 1
    assert "diverged in epoch 4" in outcome.err
    arrays, notes = snapshots.read_snapshot(run / "checkpoint.safetensors")
    assert notes["position"]["steps"] > 0
    assert all((abs(array) < float("inf")).all() for array in arrays.values())
    assert (run / "checkpoint-previous.safetensors").read_bytes() == initial_checkpoint


@pytest.mark.slow
def test_a_loss_that_is_not_finite_is_noticed_within_a_few_steps(
    tfcap, minimal_flags, run, monkeypatch
):
    record_step, steps, before = EpochState.record_step, [], read_tree(run)
    monkeypatch.setattr(
        EpochState, "record_step", lambda *arguments: steps.append(0) or record_step(*arguments)
    )
    flags = ["--epochs=4", "--batch_size=1", "--learning_rate=1e9"]
    outcome = tfcap("train", *minimal_flags, f"--out={run}", *flags)
    assert "diverged in epoch 4: the loss is " in outcome.err
    assert len(steps) == STEPS_BETWEEN_CHECKS
    settings = dict.fromkeys(["run.json", "tensorboard/events.out.tfevents.000000.tfcap"])
    assert read_tree(run) | settings == before | settings
    assert json.loads((run / "run.json").read_text())["settings"]["epochs"] == 4


@pytest.mark.slow
def test_weights_that_are_not_finite_are_not_saved(tfcap, minimal_flags, run, monkeypatch):
    def corrupt_weights(trainer, stage, state, *_):
        state.steps += 1
        bias = trainer.decoder.members[0].image_bias
        bias.assign(bias / 0.0)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "train_epoch", corrupt_weights)
    saved = (run / "checkpoint.safetensors").read_bytes()
    stderr = tfcap("train", *minimal_flags, f"--out={run}", "--epochs=4").err
    assert "the weights are no longer finite" in stderr
    assert (run / "checkpoint.safetensors").read_bytes() == saved


@pytest.mark.slow
def test_a_stopped_export_leaves_nothing(run_until_signal, reference_run, tmp_path):
    command = ["export", f"--model={reference_run}", f"--out={tmp_path}"]
    run_until_signal(signal.SIGTERM, versions, "persist_staged", 1, *command)
    assert not list(tmp_path.iterdir())


def test_a_stopped_encoding_keeps_its_work(run_until_signal, cache, tmp_path):
    flags = f"--data={write_photos(tmp_path / 'photos', 6)}", f"--out={tmp_path / 'run'}"
    run_until_signal(signal.SIGTERM, feature_cache, "hash_file", 3, "prepare", *flags)
    assert len(list(cache.glob("features-*/*/*"))) == 2
    assert not list_staging_paths(tmp_path)


def run_script(body):
    script = (
        "import os, signal, threading, time\n"
        "from tfcap.cli import main\n"
        "from tfcap.process.signals import defer_signals\n"
        f"def run_command(_):\n{body}\n"
        "main._run_command = run_command\n"
        "raise SystemExit(main.main([]))"
    )
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_a_second_signal_does_not_wait():
    result = run_script("""
    with defer_signals():
        for _ in range(20):
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.3)
        print("waited")""")
    assert (result.returncode, result.stdout, result.stderr) == (143, "", "")


def test_a_signal_in_a_destructor_is_not_lost():
    result = run_script("""
    class SignalOnDelete:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)
    SignalOnDelete()
    (lambda: print("continued"))()""")
    assert (result.returncode, result.stdout, result.stderr) == (130, "", INTERRUPTED + "\n")
