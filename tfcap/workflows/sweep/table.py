"""Builds a sweep's tables: one with a line per run, and one with a line per row of the plan."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfcap.metrics.bootstrap import average_over_seeds, compute_interval, compute_p_value
from tfcap.metrics.scores import RESAMPLED_METRICS
from tfcap.runs.history import EpochRecord, find_best_epoch
from tfcap.workflows.sweep.plan import Plan
from tfcap.workflows.sweep.results import ResultsByRow, ScoredRun

SCORES = (*RESAMPLED_METRICS, "perplexity", "hypothesis_length", "distinct_captions", "parameters")
COSTS = ("best_epoch", "epochs", "epoch_seconds", "seconds_to_best", "train_seconds")
STATISTICS = ("low", "high", "sd", "gain", "gain_low", "gain_high", "p")


def build_run_table(results: ResultsByRow) -> pd.DataFrame:
    lines = [
        [name, result.seed, result.run.path.name, *_list_measurements(result)]
        for name, row_results in results.items()
        for result in row_results
    ]
    return pd.DataFrame(lines, columns=["name", "seed", "folder", *SCORES, *COSTS])


def build_row_table(plan: Plan, results: ResultsByRow) -> pd.DataFrame:
    """Gives means over the seeds. A row without a finished run has no scores."""
    runs = build_run_table(results).set_index("name")[[*SCORES, *COSTS]].astype(float)
    means, deviations = runs.groupby("name").mean(), runs.groupby("name").std()
    resamples = {name: _average_resamples(name, row) for name, row in results.items() if row}
    lines = []
    for row in plan.rows:
        baseline = plan.get_baseline(row)
        baseline_resamples = resamples.get(baseline or "", {})
        line: dict[str, Any] = {"name": row.name, "seeds": len(results[row.name])}
        line |= {"split": plan.split, "against": baseline}
        if row.name in resamples:
            line |= means.loc[row.name].to_dict()
            line["perplexity_sd"] = deviations.loc[row.name, "perplexity"]
        for metric, values in resamples.get(row.name, {}).items():
            line[f"{metric}_low"], line[f"{metric}_high"] = compute_interval(values)
            line[f"{metric}_sd"] = deviations.loc[row.name, metric]
            if metric in baseline_resamples:
                gains = values - baseline_resamples[metric]
                line[f"{metric}_gain"] = line[metric] - means.loc[baseline, metric]
                line[f"{metric}_gain_low"], line[f"{metric}_gain_high"] = compute_interval(gains)
                line[f"{metric}_p"] = compute_p_value(gains)
        lines.append(line | {f"published_{name}": value for name, value in row.published.items()})
    columns = ["name", "split", "seeds", *SCORES, *COSTS, "against", "perplexity_sd"]
    columns += [f"{metric}_{suffix}" for metric in RESAMPLED_METRICS for suffix in STATISTICS]
    columns += dict.fromkeys(f"published_{name}" for row in plan.rows for name in row.published)
    return pd.DataFrame(lines, columns=columns)


def _list_measurements(result: ScoredRun) -> list[Any]:
    """Returns the values of SCORES and COSTS."""
    history = [EpochRecord(**record) for record in result.history]
    best_epoch = find_best_epoch(history).epoch
    seconds = [record.train_seconds for record in history]
    costs = [best_epoch, len(history), np.median(seconds), sum(seconds[:best_epoch]), sum(seconds)]
    return [result.scores[name] for name in SCORES] + costs


def _average_resamples(row_name: str, results: Sequence[ScoredRun]) -> dict[str, np.ndarray]:
    by_seed = [result.scores["resampled"] for result in results]
    return {
        metric: average_over_seeds([resamples[metric] for resamples in by_seed], row_name)
        for metric in RESAMPLED_METRICS
        if all(metric in resamples for resamples in by_seed)
    }
