"""Stores each run's scores in its directory, and collects those of a plan."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfcap.errors import UserError
from tfcap.runs.directory import RunDirectory
from tfcap.storage.atomic_write import write_file_atomically
from tfcap.storage.hashing import hash_file
from tfcap.workflows.sweep.directory import SweepDirectory
from tfcap.workflows.sweep.plan import Plan


class ScoredRun(NamedTuple):
    run: RunDirectory
    seed: int
    scores: dict[str, Any]  # those of `evaluate`, with their resamples
    history: list[dict[str, Any]]

    @property
    def java_tool_count(self) -> int:
        """Counts PTB and METEOR. Fewer than in other runs indicates a transient Java failure."""
        return (self.scores["tokenizer"] == "ptb") + (self.scores["meteor"] is not None)


type ResultsByRow = Mapping[str, Sequence[ScoredRun]]


def write_scores(run: RunDirectory, split: str, scores: dict[str, Any]) -> None:
    document = {"of": _describe_scoring_inputs(run), "scores": scores}
    write_file_atomically(_get_scores_file(run, split), json.dumps(document) + "\n")


def read_scored_run(run: RunDirectory, split: str) -> ScoredRun | None:
    """Returns None unless the run's current weights have been scored."""
    try:
        document = json.loads(_get_scores_file(run, split).read_bytes())
        if document["of"] == _describe_scoring_inputs(run) and (history := run.read_history()):
            seed = run.read_manifest().settings.training.seed
            return ScoredRun(run, seed, document["scores"], history)
    except FileNotFoundError, ValueError, KeyError, TypeError, RecursionError, UserError:
        pass  # Training and scoring again repair whatever is missing or damaged.
    return None


def collect_results(plan: Plan, directory: SweepDirectory) -> ResultsByRow:
    """Returns each row's finished runs, except those scored with fewer Java tools than others."""
    results = {
        row.name: [
            result
            for settings in row.list_run_settings()
            if (result := read_scored_run(directory.find_run(row.name, settings), plan.split))
        ]
        for row in plan.rows
    }
    tool_count = get_max_java_tool_count(results)
    return {
        name: [result for result in row_results if result.java_tool_count == tool_count]
        for name, row_results in results.items()
    }


def get_max_java_tool_count(results: ResultsByRow) -> int:
    return max((result.java_tool_count for row in results.values() for result in row), default=0)


def _get_scores_file(run: RunDirectory, split: str) -> Path:
    return run.path / f"{split}_scores.json"


def _describe_scoring_inputs(run: RunDirectory) -> dict[str, Any]:
    """Java determines the tokenizer, which all rows of a table must share."""
    return {"weights": hash_file(run.weights), "java": bool(shutil.which("java"))}
