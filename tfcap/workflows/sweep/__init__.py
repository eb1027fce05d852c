"""Trains many runs on one data set, and writes the tables and figures that compare them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfcap.datasets.source import DataSource
from tfcap.errors import UserError
from tfcap.runtime.configuration import configure_runtime
from tfcap.settings import SETTING_FIELDS
from tfcap.workflows.arguments import (
    READER_OPTIONS,
    PathLike,
    parse_path_argument,
    partition_options,
)
from tfcap.workflows.boundary import define_workflow
from tfcap.workflows.sources import build_data_source, require_separate_output
from tfcap.workflows.sweep.directory import SweepDirectory
from tfcap.workflows.sweep.plan import Plan

if TYPE_CHECKING:
    import pandas as pd

    from tfcap.datasets.dataset import Dataset

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepResult:
    table: pd.DataFrame  # the content of table.csv
    markdown: str  # the content of table.md
    diverged_runs: list[Path]


@define_workflow
def run_sweep(
    data: Any,
    out: PathLike,
    *,
    plan: PathLike | None = None,
    configs: Sequence[PathLike] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: Sequence[int] | None = None,
    split: str | None = None,
    encoder_weights: PathLike | None = None,
    **options: Any,
) -> SweepResult:
    """Trains and scores the runs that `out` lacks.

    Args:
        plan: A built-in plan's name, or a TOML file of rows.
        configs: Without a plan: the recipes to compare.
        vary: Without a plan: the values to try for each of some settings.
        options: Reader options, and settings that apply to every row.
    """
    reader_options, overrides = partition_options(options, READER_OPTIONS, SETTING_FIELDS)
    directory = SweepDirectory(parse_path_argument("out", out))
    weights_path = parse_path_argument("encoder_weights", encoder_weights)
    defaults = directory.read_defaults()
    if plan is None:
        recipes = ["default"] if configs is None else list(map(str, configs))
        sweep_plan = Plan.from_grid(recipes, vary or {}, overrides, defaults)
    elif configs or vary:
        raise UserError("A --plan defines its rows. Leave --configs and --vary out.")
    else:
        sweep_plan = Plan.read(str(plan), overrides, defaults)
    sweep_plan = sweep_plan.override(seeds, split)
    source = build_data_source(data, reader_options)
    require_separate_output(source, directory.path)
    _require_consistent_encoders(sweep_plan, source, weights_path)

    from tfcap.datasets.dataset import read_dataset
    from tfcap.runs.continuation import has_data
    from tfcap.runs.inheritance import read_known_splits

    first_run = next(iter(directory.list_runs()), None)
    dataset = read_dataset(source, read_known_splits(first_run) if first_run else {})
    dataset.require_trainable()
    _require_usable_inputs(sweep_plan, dataset)
    caption_count = directory.initialize(len(dataset.get_split("train")))
    sweep_plan = sweep_plan.resolve_schedules(caption_count)
    # An existing run verifies its data itself. A new one must be comparable with it.
    runs = (directory.find_run(*run) for run in sweep_plan.list_runs())
    if first_run and not has_data(first_run, dataset) and not all(run.exists() for run in runs):
        raise UserError(f"{directory.path} was made from other data. Choose another --out.")

    configure_runtime()
    from tfcap.workflows.sweep.runner import SweepRunner

    runner = SweepRunner(directory, source, dataset, weights_path, "encoder" in overrides)
    diverged_runs = runner.complete_runs(sweep_plan)
    table, markdown = _write_summary(sweep_plan, directory)
    if missing_count := sweep_plan.count_runs() - table["seeds"].sum():
        message = "The table lacks %d runs, of which %d diverged. The same command adds the others."
        log.warning(message, missing_count, len(diverged_runs))
    return SweepResult(table, markdown, diverged_runs)


def _require_consistent_encoders(plan: Plan, source: DataSource, weights_path: Path | None) -> None:
    data_settings = [row.settings.data for row in plan.rows]
    if source.features and len({(data.encoder, data.image_size) for data in data_settings}) > 1:
        raise UserError(
            "The rows differ in encoder or image_size, but --features gives all of them the same. "
            "Leave --features out, or set one --encoder and --image_size for all."
        )
    if weights_path and len({data.encoder for data in data_settings}) > 1:
        raise UserError("The rows differ in encoder, but --encoder_weights names only one's.")


def _require_usable_inputs(plan: Plan, dataset: Dataset) -> None:
    """Refuses now what would otherwise stop the sweep hours later."""
    from tfcap.text.word_vectors import validate_word_vectors

    for model in (row.settings.model for row in plan.rows):
        dataset.require_grid(model.grid_size)
        if model.word_vectors:
            validate_word_vectors(Path(model.word_vectors).expanduser(), model.embedding_size)


def _write_summary(plan: Plan, directory: SweepDirectory) -> tuple[pd.DataFrame, str]:
    from tfcap.reports.sweep.figures import draw_trade_off, draw_training_curves
    from tfcap.reports.sweep.markdown import format_markdown
    from tfcap.workflows.sweep.results import collect_results
    from tfcap.workflows.sweep.table import build_row_table, build_run_table

    with directory.acquire_lock():  # The last process to finish writes the complete table.
        results = collect_results(plan, directory)
        table = build_row_table(plan, results)
        markdown = format_markdown(table, plan.split, plan.note)
        for name, frame in (("table.csv", table), ("runs.csv", build_run_table(results))):
            directory.write_output(name, frame.to_csv(index=False, float_format="%.10g").encode())
        directory.write_output("table.md", markdown.encode())
        if any(results.values()):
            histories = {name: runs[0].history if runs else [] for name, runs in results.items()}
            directory.write_output("trade_off.png", draw_trade_off(table))
            directory.write_output("curves.png", draw_training_curves(histories))
        else:  # The figures of an earlier plan would not match this table.
            directory.remove_output("trade_off.png")
            directory.remove_output("curves.png")
    log.info("Wrote the tables and figures to %s.", directory.path)
    return table, markdown
