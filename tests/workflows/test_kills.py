"""SIGKILL at seeded points, and processes that race. TFCAP_TEST_KILLS sets the number of seeds."""

import os
import random
import signal

import numpy as np
import pytest
import tensorflow as tf

from tests.fault_checks import assert_same_run, list_staging_paths, read_tree, write_photos
from tfcap.datasets.shapes import draw_shapes

SEEDS = range(int(os.environ.get("TFCAP_TEST_KILLS", "1")))


def run_and_kill(forks, *command, **kill_options):
    result = forks.run(*command, **kill_options)
    assert result.status == -signal.SIGKILL, result.err


def run_to_completion(forks, *command):
    result = forks.run(*command)
    assert result.status == 0, result.err
    return result.out


def call_export(export):
    served = tf.saved_model.load(str(export))
    outputs = served.signatures["from_features"](features=tf.eye(21))
    return {name: tensor.numpy() for name, tensor in outputs.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_killed_preparation_and_training_match_an_uninterrupted_run(
    forks, minimal_flags, reference_run, tmp_path, seed
):
    rng, flags = random.Random(seed), [*minimal_flags, f"--out={tmp_path}"]
    run_and_kill(forks, "prepare", *flags, at_change=rng.randint(1, 14), within=tmp_path.name)
    run_and_kill(forks, "prepare", *flags, at_change=rng.randint(15, 35), within=tmp_path.name)
    run_to_completion(forks, "prepare", *flags)
    run_and_kill(forks, "train", *flags, at_change=rng.randint(1, 35), within=".draft")
    # Whether this one is in time depends on the machine; the outcome must not.
    timed = forks.run("train", *flags, after_seconds=rng.uniform(0, 4), within=".tfcap.lock")
    assert timed.status in (0, -signal.SIGKILL), timed.err
    run_to_completion(forks, "train", *flags)
    assert_same_run(tmp_path, reference_run)


@pytest.mark.parametrize("seed", SEEDS)
def test_killed_export_leaves_only_complete_versions(forks, reference_run, tmp_path, seed):
    rng, command = (
        random.Random(seed),
        ["export", f"--model={reference_run}", f"--out={tmp_path}"],
    )
    run_and_kill(forks, *command, after_seconds=rng.uniform(0, 0.1), within=".draft")
    assert list_staging_paths(tmp_path)
    run_and_kill(forks, *command, at_change=rng.randint(4, 11), within=".draft")
    expected = call_export(run_to_completion(forks, *command).strip())
    for version in tmp_path.iterdir():
        assert version.name.isdecimal()
        np.testing.assert_equal(call_export(version), expected)


@pytest.fixture(scope="module")
def photos(forks, tmp_path_factory):
    """Flags for a few photos, and their records after two processes have encoded them at once."""
    directory = tmp_path_factory.mktemp("racing")
    flags = [
        f"--data={write_photos(directory / 'photos', 4)}",
        "--precision=float32",
        "--image_size=64",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFCAP_CACHE", str(directory / "cache"))
        results = forks.run_together([["prepare", *flags, f"--out={directory / n}"] for n in "ab"])
    assert [result.status for result in results] == [0, 0], results
    return flags, directory


def test_two_processes_share_a_cache(photos):
    _, directory = photos
    assert read_tree(directory / "a") == read_tree(directory / "b")
    assert len(list(directory.glob("cache/features-*/??/*"))) == 4


@pytest.mark.parametrize("seed", SEEDS)
def test_killed_encoding_resumes(forks, photos, tmp_path, monkeypatch, seed):
    monkeypatch.setenv("TFCAP_CACHE", str(tmp_path / "cache"))
    (flags, directory), change = photos, random.Random(seed).randint(2, 18)
    command = ["prepare", *flags, f"--out={tmp_path / 'run'}"]
    run_and_kill(forks, *command, at_change=change, within="cache/features-")
    run_to_completion(forks, *command)
    assert read_tree(tmp_path / "run") == read_tree(directory / "a")
    assert read_tree(tmp_path / "cache") == read_tree(directory / "cache")
    assert not list_staging_paths(tmp_path)


def test_two_processes_train_one_run(forks, minimal_flags, reference_run, tmp_path):
    first, *others = sorted(
        forks.run_together([["train", *minimal_flags, f"--out={tmp_path}"]] * 2)
    )
    assert first.status == 0
    assert all(result.status == 0 or "Another tfcap process" in result.err for result in others)
    assert_same_run(tmp_path, reference_run)


def test_concurrent_exports_get_one_version_each(forks, reference_run, tmp_path):
    results = forks.run_together([["export", f"--model={reference_run}", f"--out={tmp_path}"]] * 2)
    assert sorted(result.out for result in results) == [f"{tmp_path / n}\n" for n in "12"]
    np.testing.assert_equal(call_export(tmp_path / "1"), call_export(tmp_path / "2"))


def test_shapes_survive_a_kill_and_a_race(forks, tmp_path, monkeypatch):
    monkeypatch.setenv("TFCAP_CACHE", str(tmp_path / "cache"))
    command = ["run", f"--out={tmp_path}/run", "--epochs=-1"]  # It draws them before it fails.
    run_and_kill(forks, *command, at_change=5, within=".draft")
    for result in forks.run_together([command] * 2):
        assert result.err.startswith("tfcap: epochs must be")
    draw_shapes(tmp_path / "shapes")
    assert read_tree(tmp_path / "cache/shapes-v1") == read_tree(tmp_path / "shapes")
    assert not list_staging_paths(tmp_path)
