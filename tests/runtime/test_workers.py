"""Two real worker processes on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from tests.export.checks import assert_servable, inspect_export
from tests.export.test_server import find_free_port
from tests.fault_checks import read_tree, write_photos
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory
from tfcap.runtime.devices import read_cpu_flags
from tfcap.storage import snapshots

TIMEOUT_SECONDS = 200


@contextmanager
def start_workers(directory, *arguments):
    """Each has its own working directory and cache, which shows who wrote what."""
    jobs = {job: [f"127.0.0.1:{find_free_port()}"] for job in ("chief", "worker")}
    with ExitStack() as stack:
        processes = []
        for job in jobs:
            (working_directory := directory / job).mkdir(exist_ok=True)
            config = json.dumps({"cluster": jobs, "task": {"type": job, "index": 0}})
            variables = {
                "TF_CONFIG": config,
                "TFCAP_CACHE": str(working_directory / "cache"),
                "CUDA_VISIBLE_DEVICES": "",
            }
            process = subprocess.Popen(
                [
                    "timeout",
                    "-sKILL",
                    str(TIMEOUT_SECONDS),
                    Path(sys.executable).with_name("tfcap"),
                    *arguments,
                ],
                cwd=working_directory,
                env=os.environ | variables,
                stderr=subprocess.PIPE,
                text=True,
                process_group=0,
            )
            processes.append(stack.enter_context(process))
        yield processes


def wait_for_exit(processes):
    stderr = [process.stderr.read() for process in processes]
    return [process.wait() for process in processes], stderr


def signal_after_epoch(process, number):
    assert any(line.startswith("Epoch") for line in process.stderr)
    os.killpg(process.pid, number)


@pytest.mark.slow
def test_killed_and_stopped_cluster_matches_one_device(animals, tfcap, tmp_path):
    """The records are one shard, and a batch has an odd number of rows."""
    flags = [*animals, "--branches=rnn", "--select_by=perplexity", "--precision=float32"]
    flags += ["--dropout=0", "--feature_dropout=0", "--word_dropout=0", "--batch_size=10"]
    flags += ["--min_epoch_steps=1", "--learning_rate=0.003", "--self_critical_epochs=1"]
    assert tfcap("train", *flags, f"--out={tmp_path}/alone").status == 0
    tfcap(
        "prepare", *flags, f"--out={tmp_path}/chief/run", "--learning_rate=1"
    )  # The chief's changes.
    prepared = read_tree(shutil.copytree(tmp_path / "chief", tmp_path / "worker"))
    command = ["train", *flags, "--out=run", "--export_to=export"]

    with start_workers(tmp_path, *command) as processes:
        signal_after_epoch(processes[1], signal.SIGKILL)
        statuses, stderr = wait_for_exit(processes)
    assert statuses == [1, -signal.SIGKILL]
    assert stderr[0].splitlines()[-1].startswith("tfcap: Another worker has stopped")

    with start_workers(tmp_path, *command) as processes:
        signal_after_epoch(processes[1], signal.SIGTERM)
        assert wait_for_exit(processes)[0] == [143, 143]
    assert snapshots.read_snapshot(tmp_path / "chief/run/checkpoint.safetensors").notes["position"][
        "steps"
    ]

    with start_workers(tmp_path, *command) as processes:
        statuses, stderr = wait_for_exit(processes)
    assert statuses == [0, 0], stderr
    assert all("on 2 CPUs, from epoch" in text and ", step " in text for text in stderr)
    assert read_tree(tmp_path / "worker") == prepared

    runs = [RunDirectory(tmp_path / name) for name in ("chief/run", "alone")]
    actual, expected = (snapshots.read_snapshot(run.checkpoint).arrays for run in runs)
    for name in (name for name in expected if name.startswith("member")):
        assert_allclose(actual[name], expected[name], atol=1e-3, err_msg=name)
    norms = [[epoch["gradient_norm"] for epoch in run.read_history()] for run in runs]
    assert_allclose(*norms, rtol=1e-3)
    assert_servable(inspect_export(tmp_path / "chief/export/1"))


@pytest.mark.slow
def test_workers_divide_the_images_and_the_chief_writes_the_records(tfcap, tmp_path):
    photos = write_photos(tmp_path / "photos", 21)
    flags = ["prepare", f"--data={photos}", "--image_size=64"]
    with start_workers(tmp_path, *flags, "--out=run") as processes:
        statuses, stderr = wait_for_exit(processes)
    assert statuses == [0, 0], stderr
    cached = [
        len(list(tmp_path.glob(f"{job}/cache/features-*/??/*"))) for job in ("chief", "worker")
    ]
    assert cached == [21, 10]
    assert [path.name for path in (tmp_path / "worker").iterdir()] == ["cache"]
    tfcap(*flags, f"--out={tmp_path}/alone")
    runs = tmp_path / "chief/run", tmp_path / "alone"
    actual, expected = (
        next(Records(run / "records", "train").iterate_features(21)) for run in runs
    )
    assert_allclose(actual, expected, atol=1e-4)
    trees = list(map(read_tree, runs))
    if "avx512f" not in read_cpu_flags():  # An image's position in its batch changes the last bits.
        trees = [
            {name: data for name, data in tree.items() if "records" not in name} for tree in trees
        ]
    assert trees[0] == trees[1]


def format_tf_config(jobs, job="worker", index=0):
    return json.dumps({"cluster": jobs, "task": {"type": job, "index": index}})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{'cluster': 1}", "cannot be read"),
        (format_tf_config({"worker": ["a:1", "b:1"]}, index=2), "names the task worker 2"),
        (format_tf_config({"worker": ["a:1"], "ps": ["b:1"]}), "has the job ps"),
        (format_tf_config({"worker": ["a", "b"]}), "HOST:PORT"),
        (format_tf_config({"worker": ["a:1", "a:1"]}), "twice"),
    ],
)
def test_invalid_tf_config_is_refused_immediately(
    animals, tfcap, tmp_path, monkeypatch, text, message
):
    monkeypatch.setenv("TF_CONFIG", text)
    tfcap("train", *animals, f"--out={tmp_path}").assert_user_error(f"TF_CONFIG .*{message}")
