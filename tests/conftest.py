import gc
import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import hypothesis
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tests.forks import ForkServer
from tfcap.cli.main import main
from tfcap.encoders.pretrained import PretrainedEncoder
from tfcap.storage.locks import lock_file

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # Idle threads would spin on the other worker's core.
    os.environ["TF_NUM_INTRAOP_THREADS"] = "1"

# Only the tests of several devices ask for the second. It cannot be added once TensorFlow has run.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

ANIMALS, GROUNDS = ("dog", "cat", "horse", "bird"), ("grass", "snow", "sand")
TINY = [
    "--branches=lstm,rnn",
    "--weight_decay=0.1",
    "--hidden_size=32",
    "--embedding_size=16",
    "--learning_rate=0.02",
    "--dropout=0.1",
    "--min_epoch_steps=30",
]


SLOW_FIXTURES = {"animal_run", "reference_run", "demo", "forks", "tfcap_process"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    # The longest files come first, so that the workers finish together.
    slow_counts = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: (-slow_counts[item.path], item.path))
    gc.freeze()  # Otherwise each collection scans all imported modules, for a second.


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def assert_user_error(self, pattern):
        """A user error gives one line on standard error, and no result."""
        assert (self.status, self.out) == (1, "")
        assert re.fullmatch(f"tfcap: .*{pattern}.*\n", self.err), self.err


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFCAP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def graph_cleanup():
    """A model's graphs refer to one another, and would add up to many gigabytes."""
    yield
    keras.backend.clear_session(free_memory=False)
    gc.collect()


@pytest.fixture(scope="module")
def without_java():
    """For tests that need no METEOR, whose Java process takes seconds to start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfcap.metrics.java.JAVA", ["no-java"])
        yield


@pytest.fixture(scope="session")
def test_data():
    if not (directory := os.environ.get("TFCAP_TEST_DATA")):
        pytest.skip("TFCAP_TEST_DATA does not name the directory of real data")
    return Path(directory)


@pytest.fixture
def tfcap(capsys):
    """Runs a command in this process, which has TensorFlow loaded already."""

    def run_command(*arguments):
        capsys.readouterr()
        return CommandResult(main(list(map(str, arguments))), *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def tfcap_process():
    def run_process(*arguments, **environment):
        command = [Path(sys.executable).with_name("tfcap"), *arguments]
        process = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | environment
        )
        return CommandResult(process.returncode, process.stdout, process.stderr)

    return run_process


@pytest.fixture(scope="session")
def animals(tmp_path_factory):
    """Flags for a tiny model on features that one-hot encode an animal and its ground."""
    directory, rng = tmp_path_factory.mktemp("animals"), np.random.default_rng(0)
    animal, ground = rng.integers(4, size=120), rng.integers(3, size=120)
    features = np.hstack([np.eye(4)[animal], np.eye(3)[ground]] * 3)
    features += rng.normal(0, 0.05, features.shape)
    names = [f"{n}_{ANIMALS[animal[n]]}_{GROUNDS[ground[n]]}.jpg" for n in range(120)]
    np.savez(directory / "features.npz", names=names, features=features)
    rows = [
        (name, phrase.format(*name.removesuffix(".jpg").split("_")[1:]))
        for name in names
        for phrase in ("A {} on the {}.", "A small {} stands on the {}.")
    ]
    pd.DataFrame(rows, columns=["image", "caption"]).to_csv(directory / "captions.csv", index=False)
    return [f"--data={directory}", f"--features={directory / 'features.npz'}", *TINY, "--epochs=6"]


@pytest.fixture(scope="session")
def animal_run(animals, tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs") / "animals"
    assert main(["train", *animals, f"--out={directory}"]) == 0
    return directory


@pytest.fixture(scope="session")
def demo(tfcap_process, tmp_path_factory):
    """The run directory and the result of the README's first command, with the real encoder."""
    base = tmp_path_factory.getbasetemp()
    shared_directory = (
        base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    )  # It is made only once.
    directory, record = shared_directory / "demo", shared_directory / "demo.json"
    with lock_file(shared_directory / "demo.lock", wait=True):
        if not record.exists():
            cache = str(shared_directory / "demo_cache")
            result = tfcap_process(
                "run", f"--out={directory}", "--json", TFCAP_CACHE=cache, TF_NUM_INTRAOP_THREADS="0"
            )
            record.write_text(json.dumps(result))
    result = CommandResult(*json.loads(record.read_text()))
    assert result.status == 0, result.err
    return directory, result


@pytest.fixture(scope="session")
def minimal_flags(animals):
    """Flags for a run that has little to compile."""
    return [*animals, "--branches=rnn", "--select_by=perplexity", "--beam_size=1", "--epochs=3"]


@pytest.fixture(scope="session")
def reference_run(minimal_flags, tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs") / "reference_run"
    assert main(["train", *minimal_flags, f"--out={directory}"]) == 0
    return directory


@pytest.fixture
def run(reference_run, tmp_path):
    return shutil.copytree(reference_run, tmp_path / "run")


@pytest.fixture(scope="session")
def forks():
    with ForkServer() as server:
        yield server


class CornerEncoder:
    """Replaces the network in tests of the cache and of run files."""

    def encode_files(self, image_bytes):
        def read_corner(file):
            return tf.cast(tf.reshape(tf.io.decode_jpeg(file, 3)[:8, :8], [-1]), tf.float32)

        return tf.map_fn(read_corner, image_bytes, fn_output_signature=tf.float32)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, and an encoder that takes no time to load."""
    monkeypatch.setenv("TFCAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(PretrainedEncoder, "load", lambda *_: CornerEncoder())
    return tmp_path / "cache"
