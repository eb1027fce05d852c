"""Prints each comparison as rows of a Markdown table, as soon as it is run."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from benchmarks.limit import measure_limit
from benchmarks.timing import Timing


class Workload(NamedTuple):
    name: str
    count: int  # of captions or images
    operations: float  # in the matrix products that tfcap computes for them
    precision: str  # of those products


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(title: str, *names: str) -> None:
    print(f"\n## {title}\n")
    print_row(*names)
    print_row(*["---"] * len(names))


def print_comparison_header(title: str, unit: str) -> None:
    print_header(title, "Task", unit, "Of the limit", "Speedup over the fastest peer", "Peers")


def print_comparison(
    workloads: Sequence[Workload],
    timings: Sequence[Timing],
    compare: Callable[[Any, Any], str] | None = None,
) -> None:
    """tfcap's timings come first, one for each workload, and have a row each.

    `compare` describes the agreement of an output with the first.
    """
    ours, count = timings[: len(workloads)], workloads[0].count
    peers = sorted(timings[len(workloads) :], key=lambda peer: -peer.compute_rate(count))

    def describe_agreement(other: Timing) -> list[str]:
        return [compare(ours[0].output, other.output)] if compare and other is not ours[0] else []

    def describe_peer(peer: Timing) -> str:
        details = ", ".join([str(peer.candidate), *describe_agreement(peer)])
        return f"{_format_rate(peer.compute_rate(count))} ({details})"

    for workload, timing in zip(workloads, ours, strict=True):
        labels = [workload.name, timing.candidate.setting, *describe_agreement(timing)]
        print_row(
            ", ".join(filter(None, labels)),
            _format_rate(timing.compute_rate(count)),
            f"{timing.compute_rate(workload.operations) / measure_limit(workload.precision):.0%}",
            timing.format_speedup(peers[0]) if peers else "",
            "; ".join(map(describe_peer, peers)) if timing is ours[0] else "",
        )


def _format_rate(rate: float) -> str:
    return f"{rate:,.{int(rate < 100)}f}"
