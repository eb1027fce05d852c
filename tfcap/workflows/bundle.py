"""Copies a run into the package as the bundled model: `bin/bundle RUN`."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfcap.runs.directory import BUNDLED_RUN, RunDirectory
from tfcap.storage.snapshots import read_snapshot, write_snapshot


def bundle_run(run: RunDirectory, target: RunDirectory) -> None:
    """Copies what captioning needs, in float16 and without local paths."""
    manifest = run.read_manifest()
    encoder = manifest.encoder and replace(manifest.encoder, file=None)
    target.write_manifest(replace(manifest, source={}, encoder=encoder, parent=None))
    target.write_vocabulary(run.read_vocabulary())
    arrays, notes = read_snapshot(run.weights)
    float16_arrays = {
        name: array.astype(np.float16)
        for name, array in arrays.items()
        if array.dtype == np.float32
    }
    write_snapshot(target.weights, arrays | float16_arrays, notes)


if __name__ == "__main__":
    (run_path,) = sys.argv[1:]
    bundle_run(RunDirectory(Path(run_path)), BUNDLED_RUN)
