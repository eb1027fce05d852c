"""The machine's limit: the best rate that any of the libraries reaches in large matrix products."""

import sys
from functools import cache, partial

from benchmarks.timing import Candidate, Task, time_candidates

SIZE, REPEATS, ROUNDS = 2048, 10, 9


@cache
def measure_limit(precision: str) -> float:
    """Returns floating-point operations per second, in the fastest round."""
    candidates = [
        Candidate("TensorFlow", precision, partial(_build_tensorflow_task, precision, xla=False)),
        Candidate("XLA", precision, partial(_build_tensorflow_task, precision, xla=True)),
        Candidate("PyTorch", precision, partial(_build_torch_task, precision)),
    ]
    rate = (
        REPEATS
        * 2
        * SIZE**3
        / min(min(timing.seconds) for timing in time_candidates(candidates, ROUNDS))
    )
    print(f"The limit in {precision} is {rate / 1e9:.0f} GFLOP/s.", file=sys.stderr)
    return rate


def _build_tensorflow_task(precision: str, xla: bool) -> Task:
    import tensorflow as tf

    left, right = tf.unstack(tf.random.normal([2, SIZE, SIZE], dtype=precision))
    multiply = tf.function(tf.matmul, jit_compile=xla, autograph=False)
    return lambda: [float(multiply(left, right)[0, 0]) for _ in range(REPEATS)]


def _build_torch_task(precision: str) -> Task:
    import torch

    left, right = torch.randn(2, SIZE, SIZE, dtype=getattr(torch, precision))
    return lambda: [float((left @ right)[0, 0]) for _ in range(REPEATS)]
