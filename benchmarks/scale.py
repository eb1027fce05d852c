"""`tfcap train` for one epoch of generated data of COCO's size, and of a tenth of it."""

import multiprocessing
import re
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.inputs import Inputs
from benchmarks.table import print_header, print_row
from tfcap.cli.main import main as tfcap
from tfcap.process.prefetch import prefetch_items
from tfcap.runs.directory import RunDirectory

IMAGE_COUNT, CAPTIONS_PER_IMAGE, WORD_COUNT, FEATURE_SIZE = 120_000, 5, 10_000, 768


def run_section(inputs: Inputs) -> None:
    print_header("Scale", "Images", "Words", "Command", "Its epoch", "Waiting for input", "Memory")
    for images in IMAGE_COUNT // 10, IMAGE_COUNT:
        if not inputs.is_selected(f"{images:,} images"):
            continue
        (directory := inputs.scratch / f"scale{images}").mkdir()
        _generate_dataset(directory, images)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, waiting, memory = process.submit(_measure_training, directory).result()
        run = RunDirectory(directory / "run")
        epoch = run.read_history()[0]["train_seconds"]
        counts = f"{images:,}", f"{len(run.read_vocabulary()):,}"
        times = f"{seconds:.0f} s", f"{epoch:.0f} s", f"{waiting / epoch:.1%}"
        print_row(*counts, *times, f"{memory / 1e9:.1f} GB")


def _generate_dataset(directory: Path, images: int) -> None:
    """Words follow Zipf's law, and captions have COCO's lengths: 10.5 words, and 50 at most."""
    rng, names = np.random.default_rng(0), [f"{index}.jpg" for index in range(images)]
    lengths = np.minimum(7 + rng.lognormal(1.1, 0.65, images * CAPTIONS_PER_IMAGE), 50).astype(int)
    lengths[:CAPTIONS_PER_IMAGE] = 50
    frequencies = 1 / np.arange(1, WORD_COUNT + 1)
    words = rng.choice(WORD_COUNT, lengths.sum(), p=frequencies / frequencies.sum())
    captions = [
        " ".join(f"w{word}" for word in ids) for ids in np.split(words, lengths.cumsum()[:-1])
    ]
    table = pd.DataFrame({"image": np.repeat(names, CAPTIONS_PER_IMAGE), "caption": captions})
    table.to_csv(directory / "captions.csv", index=False)
    features = rng.standard_normal((images, FEATURE_SIZE), np.float32)
    np.savez(directory / "features.npz", names=names, features=features)


def _measure_training(directory: Path) -> tuple[float, float, int]:
    """Returns the total seconds, the seconds spent waiting for batches, and the peak memory."""
    start, waits = time.perf_counter(), []

    def prefetch_with_timing(items: Iterator) -> Iterator:
        ready = prefetch_items(items)
        while True:
            requested_at = time.perf_counter()
            if (item := next(ready, None)) is None:
                return
            waits.append(time.perf_counter() - requested_at)
            yield item

    flags = f"--data={directory / 'captions.csv'}", f"--features={directory / 'features.npz'}"
    with patch("tfcap.training.trainer.prefetch_items", prefetch_with_timing):
        assert tfcap(["train", *flags, f"--out={directory / 'run'}", "--epochs=1"]) == 0
    kibibytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return time.perf_counter() - start, sum(waits), int(kibibytes) * 1024
