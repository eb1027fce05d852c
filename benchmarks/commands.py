"""The wall-clock time of commands, from the start of the process to its exit."""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.inputs import Inputs
from benchmarks.table import print_header, print_row
from tfcap.datasets.splits import SPLITS

TFCAP = Path(sys.executable).with_name("tfcap")
QUICK_TRAINING = "--epochs=2", "--hidden_size=256", "--embedding_size=256"


class Cost(NamedTuple):
    seconds: float
    gigabytes: float  # peak memory of the largest process

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def run_section(inputs: Inputs) -> None:
    print_header("Commands", "Command", "Seconds (range)")
    if inputs.is_selected("Starting"):
        _time_startup(inputs)
    if inputs.is_selected("From features"):
        _time_training(inputs)


def _time_startup(inputs: Inputs) -> None:
    image = inputs.dataset.get_split("test")["path"].iloc[0]
    rounds = [
        [
            _measure_seconds(TFCAP, "train", "--help"),
            _measure_seconds(TFCAP, "train", "--epoks=3", expected_status=1),
            importing := _measure_seconds(sys.executable, "-c", "import tensorflow"),
            captioning := _measure_seconds(TFCAP, "caption", image),
            captioning - importing,
        ]
        for _ in range(inputs.rounds)
    ]
    names = (
        "`--help`",
        "A mistyped flag",
        "`import tensorflow`",
        "`caption`, one image",
        "Minus that import",
    )
    for name, seconds in zip(names, zip(*rounds, strict=True), strict=True):
        print_row(name, f"{median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})")


def _time_training(inputs: Inputs) -> None:
    run, features = inputs.scratch / "quick", inputs.features or _write_features(inputs)
    flags = f"--data={inputs.data}", f"--features={features}", f"--out={run}", *QUICK_TRAINING
    seconds = _measure_seconds(TFCAP, "train", *flags)
    scores = subprocess.check_output([TFCAP, "evaluate", f"--model={run}", "--split=val", "--json"])
    name = f"From features to validation CIDEr {json.loads(scores)['cider']:.3f}"
    print_row(f"{name}: `train {' '.join(QUICK_TRAINING)}`", f"{seconds:.1f}")


def _write_features(inputs: Inputs) -> Path:
    vectors, file = {}, inputs.scratch / "features.npz"
    for table in map(inputs.dataset.get_split, SPLITS):
        encoded = inputs.encode_images(table, "siglip")
        vectors |= {row.image: encoded[row.digest] for row in table.itertuples()}
    np.savez(file, names=list(vectors), features=list(vectors.values()))
    return file


def _measure_seconds(*command: object, expected_status: int = 0) -> float:
    return measure_command(*command, expected_status=expected_status).seconds


def measure_command(*command: object, expected_status: int = 0) -> Cost:
    """Uses GNU time, since a direct child's peak memory would include this process's."""
    start = time.perf_counter()
    timed = ["/usr/bin/time", "--format=%M", *map(str, command)]
    result = subprocess.run(timed, capture_output=True, text=True)
    assert result.returncode == expected_status, result.stderr
    return Cost(time.perf_counter() - start, int(result.stderr.split()[-1]) * 1024 / 1e9)
