"""Times candidates in interleaved rounds, each in a separate process so that none slows another."""

import multiprocessing
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import Any, NamedTuple

type Task = Callable[[], Any]
SETTLING_SECONDS = 0.2  # for the threads of the last candidate to stop spinning

_task: Task  # in a candidate's process


class Candidate(NamedTuple):
    library: str
    setting: str
    build: Callable[[], Task]  # is pickled, and called in the candidate's process

    def __str__(self) -> str:
        return f"{self.library}, {self.setting}"


class Timing(NamedTuple):
    candidate: Candidate
    seconds: list[float]  # one for each round
    output: Any

    def compute_rate(self, count: float) -> float:
        return count / median(self.seconds)

    def format_speedup(self, other: Timing) -> str:
        speedups = [theirs / ours for ours, theirs in zip(self.seconds, other.seconds, strict=True)]
        return f"{median(speedups):.2f}x ({min(speedups):.2f} to {max(speedups):.2f})"


class _Runner:
    def __init__(self, candidate: Candidate) -> None:
        self.candidate = candidate
        self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.output = self.process.submit(_build_and_warm_up, candidate.build).result()

    def time_round(self) -> float:
        time.sleep(SETTLING_SECONDS)
        return self.process.submit(_time_task).result()


def time_candidates(candidates: Sequence[Candidate], rounds: int) -> list[Timing]:
    """Times each library's settings once, and then the fastest of each for `rounds` rounds."""
    libraries = dict.fromkeys(candidate.library for candidate in candidates)
    fastest = [_select_fastest([c for c in candidates if c.library == name]) for name in libraries]
    durations = [[runner.time_round() for runner in fastest] for _ in range(rounds)]
    for runner in fastest:
        runner.process.shutdown()
    pairs = zip(fastest, zip(*durations, strict=True), strict=True)
    return [Timing(runner.candidate, list(seconds), runner.output) for runner, seconds in pairs]


def _select_fastest(settings: Sequence[Candidate]) -> _Runner:
    runners = list(map(_Runner, settings))
    if len(runners) > 1:
        seconds = {runner: runner.time_round() for runner in runners}
        runners.sort(key=seconds.__getitem__)
        summary = "; ".join(f"{runner.candidate} {seconds[runner]:.2f} s" for runner in runners)
        print(f"Settings: {summary}", file=sys.stderr)
    for runner in runners[1:]:
        runner.process.shutdown()
    return runners[0]


def _build_and_warm_up(build: Callable[[], Task]) -> Any:
    global _task
    _task = build()
    return _task()


def _time_task() -> float:
    start = time.perf_counter()
    _task()
    return time.perf_counter() - start
