"""Formats a sweep's table of rows as Markdown."""

from collections.abc import Callable, Mapping
from functools import partial

import pandas as pd

from tfcap.metrics.bootstrap import CONFIDENCE

METRIC_TITLES = {
    "bleu1_no_bp": "BLEU-1, no penalty",
    "bleu1": "BLEU-1",
    "bleu4": "BLEU-4",
    "meteor": "METEOR",
    "cider": "CIDEr",
    "perplexity": "Perplexity",
    "hypothesis_length": "Words",
}
TESTED_METRICS = ("bleu1_no_bp", "bleu4", "meteor", "cider")
COST_TITLES = {
    "parameters": "Weights",
    "best_epoch": "Best epoch",
    "epoch_seconds": "An epoch",
    "train_seconds": "Training",
}
VALUE_FORMATS = {
    "seeds": "{:.0f}",
    "meteor": "{:.4f}",
    "perplexity": "{:.2f}",
    "hypothesis_length": "{:,.0f}",
    "parameters": "{:.2f}M",
    "best_epoch": "{:.3g}",
    "epoch_seconds": "{:,.1f} s",
    "train_seconds": "{:,.0f} s",
}
MISSING = "-"

type CellFormatter = Callable[[pd.Series], str]


def format_markdown(table: pd.DataFrame, split: str, note: str) -> str:
    table = table.assign(parameters=table["parameters"] / 1e6)
    columns: dict[str, CellFormatter] = {"Seeds": partial(_format_value, "seeds")}
    columns |= {title: partial(_format_score, metric) for metric, title in METRIC_TITLES.items()}
    columns |= {title: partial(_format_value, cost) for cost, title in COST_TITLES.items()}
    sections = [
        f"Scores on the {split} split, as means over the seeds. ± is half of a "
        f"{CONFIDENCE:.0%} bootstrap interval over images and seeds.",
        _format_table(table, columns),
    ]
    if len(tested := table.dropna(subset="bleu4_gain")):
        columns = {"Against": lambda row: f"`{row['against']}`"}
        columns |= {METRIC_TITLES[name]: partial(_format_gain, name) for name in TESTED_METRICS}
        sections += ["Gains in a paired bootstrap test, two-sided.", _format_table(tested, columns)]
    if metrics := [metric for metric in METRIC_TITLES if f"published_{metric}" in table]:
        published = table.dropna(how="all", subset=[f"published_{metric}" for metric in metrics])
        columns = {METRIC_TITLES[name]: partial(_format_with_published, name) for name in metrics}
        sections += ["Measured, and in brackets published.", _format_table(published, columns)]
    return "\n\n".join(filter(None, [*sections, note.strip()])) + "\n"


def _format_table(table: pd.DataFrame, columns: Mapping[str, CellFormatter]) -> str:
    lines = [["Model", *columns], ["---"] * (1 + len(columns))]
    for _, row in table.iterrows():
        lines.append([f"`{row['name']}`", *(format_cell(row) for format_cell in columns.values())])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _format_value(column: str, row: pd.Series) -> str:
    template = VALUE_FORMATS.get(column.removeprefix("published_"), "{:.3f}")
    return MISSING if pd.isna(row[column]) else template.format(row[column])


def _format_score(metric: str, row: pd.Series) -> str:
    half_width = (row.get(f"{metric}_high", pd.NA) - row.get(f"{metric}_low", pd.NA)) / 2
    return _format_value(metric, row) + ("" if pd.isna(half_width) else f" ± {half_width:.3f}")


def _format_gain(metric: str, row: pd.Series) -> str:
    gain, p_value = row[f"{metric}_gain"], row[f"{metric}_p"]
    return MISSING if pd.isna(gain) else f"{gain:+.3f}, p = {p_value:.3f}"


def _format_with_published(metric: str, row: pd.Series) -> str:
    return f"{_format_value(metric, row)} ({_format_value(f'published_{metric}', row)})"
