"""Builds the report's tables of scores and settings, with a column for each run."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfcap.metrics.bootstrap import compute_interval
from tfcap.settings import SETTING_FIELDS, Settings, build_settings, format_flag_value

METRIC_DESCRIPTIONS = {
    "cider": (
        "CIDEr",
        "Phrases shared with the human captions, rare ones counting most. The best single guide.",
    ),
    "bleu1": (
        "BLEU-1",
        "The fraction of words that are in a human caption, with a penalty for short captions.",
    ),
    "bleu4": ("BLEU-4", "The same for phrases of up to four words."),
    "meteor": ("METEOR", "Shared words, with their stems and synonyms. It needs English and Java."),
    "rouge_l": ("ROUGE-L", "The longest subsequence of words shared with a human caption."),
    "perplexity": (
        "Perplexity",
        "How unlikely the human captions are. Lower is better, under one vocabulary only.",
    ),
}
MAX_SETTING_LENGTH = 200  # characters


class ScoreCell(NamedTuple):
    value: float | None
    interval: tuple[float, float] | None
    difference_interval: tuple[float, float] | None  # relative to the first run


class TableRow(NamedTuple):
    title: str
    description: str
    cells: list


class SettingRows(NamedTuple):
    differing: list[TableRow]  # between the runs or, for one run, from the default
    common: list[TableRow]


def build_score_rows(scores_by_run: Sequence[dict[str, Any]]) -> Iterator[TableRow]:
    for metric, (title, description) in METRIC_DESCRIPTIONS.items():
        baseline, cells = scores_by_run[0]["resampled"].get(metric), []
        for index, scores in enumerate(scores_by_run):
            resampled = scores["resampled"].get(metric)
            interval = compute_interval(resampled) if resampled else None
            is_paired = index and resampled and baseline
            difference = compute_interval(np.subtract(resampled, baseline)) if is_paired else None
            cells.append(ScoreCell(scores[metric], interval, difference))
        yield TableRow(title, description, cells)


def build_setting_rows(settings_by_run: Sequence[Settings]) -> SettingRows:
    columns = [settings.to_dict() for settings in settings_by_run]
    baseline = columns[0] if len(columns) > 1 else build_settings().to_dict()
    rows = SettingRows([], [])
    for name, setting in SETTING_FIELDS.items():
        cells = [format_flag_value(column[name])[:MAX_SETTING_LENGTH] for column in columns]
        row = TableRow(name, setting.metadata["description"].replace("`", ""), cells)
        is_different = any(column[name] != baseline[name] for column in columns)
        (rows.differing if is_different else rows.common).append(row)
    return rows
