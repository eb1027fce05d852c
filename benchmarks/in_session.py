"""The part of `serving` that runs in the server's TensorFlow. It prints its figures as JSON.

Usage: python -m benchmarks.in_session latency|concurrency EXPORT ENCODER IMAGE...
"""

import io
import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import tensorflow as tf
from PIL import Image

from tests.export.session import (
    REQUEST_COUNT,
    THREAD_COUNT,
    ServingSession,
    build_mixed_requests,
    count_changed_responses,
)

SIZES = (640, 480), (4032, 3024)
REPEATS, PARTS = 3, 4


def measure_latency(export: Path, encoder: Path, images: list[Path]) -> dict[str, float]:
    start = time.perf_counter()
    served = ServingSession(export)
    figures = {"Loading and warming up, s": time.perf_counter() - start}
    first, *later = (
        _measure_seconds(_build_request(served, images[0], SIZES[0])) for _ in range(6)
    )
    figures["The first request, relative to a later one"] = first / median(later)

    encode = _load_encoder(encoder)
    for size in SIZES:
        requests = [_build_request(served, image, size) for image in images] * REPEATS
        pairs = [(_measure_seconds(request), _measure_seconds(encode)) for request in requests]
        name = "An image of {} x {}".format(*size)
        figures[f"{name}, ms"] = 1000 * median(total for total, _ in pairs)
        figures[f"{name}, relative to the encoder"] = median(total / part for total, part in pairs)
    return figures


def measure_concurrency(export: Path, _: Path, images: list[Path]) -> dict[str, float]:
    served, figures, changed = ServingSession(export), {}, 0
    encoder_requests, cheap_requests = build_mixed_requests(
        served, [image.read_bytes() for image in images]
    )
    for part in range(1, PARTS + 1):
        changed += count_changed_responses(
            served, encoder_requests + cheap_requests, count=REQUEST_COUNT // PARTS
        )
        figures[f"Memory after {part * REQUEST_COUNT // PARTS:,} mixed requests, MB"] = (
            _get_resident_megabytes()
        )
    figures["Of those, responses that differ from serial ones"] = changed

    requests = [_build_request(served, image, SIZES[0]) for image in images] * 20
    with ThreadPoolExecutor(THREAD_COUNT) as threads:
        start = time.perf_counter()
        seconds = list(threads.map(_measure_seconds, requests))
    figures[f"{THREAD_COUNT} clients, images/s"] = len(requests) / (time.perf_counter() - start)
    figures[f"{THREAD_COUNT} clients, 95th percentile, ms"] = 1000 * np.quantile(seconds, 0.95)
    return figures


def _build_request(served: ServingSession, image: Path, size: tuple[int, int]) -> Callable:
    Image.open(image).resize(size).save(file := io.BytesIO(), "JPEG", quality=90)
    return partial(served.predict, "serving_default", image_bytes=[file.getvalue()])


def _load_encoder(directory: Path) -> Callable:
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        graph = tf.compat.v1.saved_model.load(session, ["serve"], str(directory))
    signature = graph.signature_def["serving_default"]
    (pixels,), (features,) = signature.inputs.values(), signature.outputs.values()
    shape = [1, *(dim.size for dim in pixels.tensor_shape.dim[1:])]
    return partial(session.run, features.name, {pixels.name: np.full(shape, 99, np.uint8)})


def _measure_seconds(task: Callable) -> float:
    start = time.perf_counter()
    task()
    return time.perf_counter() - start


def _get_resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


if __name__ == "__main__":
    name, (export, encoder, *images) = sys.argv[1], map(Path, sys.argv[2:])
    print(
        json.dumps(
            {"latency": measure_latency, "concurrency": measure_concurrency}[name](
                export, encoder, images
            )
        )
    )
