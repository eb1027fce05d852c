"""The bundled model's export in a session of the server's TensorFlow: loading, latency and load."""

import json
import os
import subprocess
from pathlib import Path
from statistics import median

import tensorflow as tf

from benchmarks.inputs import Inputs
from benchmarks.table import print_header, print_row
from tfcap.encoders.pretrained import PretrainedEncoder
from tfcap.export.versions import export_next_version
from tfcap.runs.directory import BUNDLED_RUN
from tfcap.settings import FULL_IMAGE_SIZE

IN_VENV = Path(__file__).parents[1] / "bin/in-venv"


def run_section(inputs: Inputs) -> None:
    print_header("Serving", "Measure", "Median (range)")
    export = export_next_version(BUNDLED_RUN, inputs.scratch / "served")
    encoder = _export_encoder(inputs.scratch / "encoder")
    images = inputs.select_images("test", 8)["path"].unique()
    measurements: dict[str, list[float]] = {}
    for task in filter(inputs.is_selected, ["latency"] * inputs.rounds + ["concurrency"]):
        command = [IN_VENV, "python", "-m", "benchmarks.in_session", task, export, encoder, *images]
        environment = os.environ | {"TFCAP_EXTRA": "server"}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        for name, value in json.loads(result.stdout).items():
            measurements.setdefault(name, []).append(value)
    for name, values in measurements.items():
        spread = f" ({min(values):.4g} to {max(values):.4g})" if len(values) > 1 else ""
        print_row(name, f"{median(values):.4g}{spread}")


def _export_encoder(directory: Path) -> Path:
    """From pixels to features: the part of a request that is independent of the decoder."""
    encoder = PretrainedEncoder.from_record(BUNDLED_RUN.read_manifest().encoder).load()
    pixels = tf.TensorSpec([None, FULL_IMAGE_SIZE, FULL_IMAGE_SIZE, 3], tf.uint8, "pixels")
    encode = tf.function(lambda pixels: encoder(pixels), [pixels], autograph=False)
    tf.saved_model.save(tf.train.Checkpoint(weights=encoder.variables), str(directory), encode)
    return directory
