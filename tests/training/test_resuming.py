"""Finished runs, runs with skipped validation, and checkpoints that an earlier release wrote.

`interrupted_format_1` was written by tfcap at commit 71bd912. The decoder was interrupted after
step 3 of epoch 2, and the scorer after epoch 2 of 3.
"""

import random
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from tensorflow.python.eager import context

from tests.fault_checks import assert_same_run
from tfcap.runs.directory import RunDirectory
from tfcap.storage import snapshots
from tfcap.training import loop
from tfcap.training.epoch_state import EpochState

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_java")]

TRAIN = ["train", "--flagfile=flags.txt", "--out=run"]


@pytest.fixture
def interrupted_run(tmp_path, monkeypatch):
    source = Path(__file__).with_name("interrupted_format_1")
    monkeypatch.chdir(shutil.copytree(source, tmp_path / "copy"))
    return RunDirectory(Path("run"))


def get_global_random_state():
    keras_state = keras.src.backend.common.global_state.get_global_attribute("global_random_seed")
    return random.getstate(), str(np.random.get_state()), context.global_seed(), keras_state


def read_modification_times(directory):
    files = (path for path in directory.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.stat().st_mtime_ns for path in files}


def test_an_epoch_of_the_earlier_sampler_is_restarted(interrupted_run, tfcap, monkeypatch):
    assert snapshots.read_snapshot(interrupted_run.checkpoint).notes["position"]["steps"] == 3
    record_step, caption_counts = EpochState.record_step, []

    def count_captions(state, caption_count, *arguments):
        caption_counts.append(caption_count)
        record_step(state, caption_count, *arguments)

    monkeypatch.setattr(EpochState, "record_step", count_captions)
    random_state = get_global_random_state()
    result = tfcap(*TRAIN)
    assert result.err.count("Restarting epoch 2 from its first step") == 1
    assert sum(caption_counts) == 2 * 24
    assert [record["epoch"] for record in interrupted_run.read_history()] == [1, 2, 3]
    assert snapshots.read_snapshot(interrupted_run.checkpoint).notes["sampler_version"] == 2
    assert get_global_random_state() == random_state


def test_a_scorer_checkpoint_of_the_earlier_release_resumes(interrupted_run, tfcap):
    random_state = get_global_random_state()
    result = tfcap("rank", "--model=run", "--hidden_size=4", "--embedding_size=4", "--epochs=3")
    assert result.status == 0, result.err
    assert result.err.count("Scorer epoch") == result.err.count("Scorer epoch 3/3") == 1
    assert not interrupted_run.scorer_checkpoint.exists()
    assert get_global_random_state() == random_state


def test_a_finished_run_is_not_rewritten(interrupted_run, tfcap):
    shutil.copy(interrupted_run.previous_checkpoint, interrupted_run.checkpoint)
    manifest = interrupted_run.manifest_file
    manifest.write_text(manifest.read_text().replace('"epochs": 3', '"epochs": 1'))
    expected = read_modification_times(interrupted_run.path)
    result = tfcap(*TRAIN, "--epochs=1")
    assert result.status == 0, result.err
    assert "Training" not in result.err
    assert read_modification_times(interrupted_run.path) == expected


def test_many_short_epochs_are_saved_rarely_and_resume_exactly(
    minimal_flags, tfcap, tmp_path, monkeypatch
):
    write_snapshot, train_epoch, written_files = snapshots.write_snapshot, loop.train_epoch, []

    def record_write(path, *arguments, **options):
        written_files.append(path.name)
        write_snapshot(path, *arguments, **options)

    def interrupt_epoch_6(objective, stage, *arguments):
        if stage.epoch == 5:
            raise KeyboardInterrupt
        return train_epoch(objective, stage, *arguments)

    command = ["train", *minimal_flags, "--epochs=30", "--min_epoch_steps=2"]
    monkeypatch.setattr(snapshots, "write_snapshot", record_write)
    assert tfcap(*command, f"--out={tmp_path}/expected").status == 0
    history = RunDirectory(tmp_path / "expected").read_history()
    assert len(history) == 30
    validated = [record["epoch"] for record in history if record["val_perplexity"]]
    assert validated == [1, *range(3, 31, 3)]
    assert written_files.count("checkpoint.safetensors") == len(validated)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "train_epoch", interrupt_epoch_6)
        assert tfcap(*command, f"--out={tmp_path}/resumed").status == 130
    assert "from epoch 6." in tfcap(*command, f"--out={tmp_path}/resumed").err
    assert_same_run(tmp_path / "resumed", tmp_path / "expected")
