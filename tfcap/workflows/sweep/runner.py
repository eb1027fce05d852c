"""Trains and scores the unfinished runs of a plan."""

import gc
import logging
from dataclasses import dataclass
from pathlib import Path

import keras

from tfcap.datasets.dataset import Dataset
from tfcap.datasets.source import DataSource
from tfcap.errors import UserError
from tfcap.metrics.bootstrap import RESAMPLE_COUNT
from tfcap.models.caption_model import CaptionModel
from tfcap.models.evaluation import evaluate_records, open_records
from tfcap.runs.directory import BusyError, RunDirectory
from tfcap.settings import Settings
from tfcap.training.epoch_state import DivergedError
from tfcap.training.loop import train_run
from tfcap.workflows.preparation import prepare_locked_run
from tfcap.workflows.sweep.directory import SweepDirectory
from tfcap.workflows.sweep.plan import Plan
from tfcap.workflows.sweep.results import (
    collect_results,
    get_max_java_tool_count,
    read_scored_run,
    write_scores,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepRunner:
    directory: SweepDirectory
    source: DataSource
    dataset: Dataset
    encoder_weights: Path | None
    is_encoder_named: bool

    def complete_runs(self, plan: Plan) -> list[Path]:
        """Skips the runs that another process has locked. Returns those that diverged."""
        java_tool_count = get_max_java_tool_count(collect_results(plan, self.directory))
        runs, diverged_runs = plan.list_runs(), []
        for number, (row_name, settings) in enumerate(runs, 1):
            run = self.directory.find_run(row_name, settings)
            log.info("Run %d of %d: %s.", number, len(runs), run.path)
            try:
                with run.acquire_lock():
                    self._complete_run(run, settings, plan.split, java_tool_count)
            except BusyError:
                log.info("Another process has locked it.")
            except UserError as error:
                if not isinstance(error.__cause__, DivergedError):
                    raise
                log.warning("It diverged: %s.", error.__cause__)
                diverged_runs.append(run.path)
        return diverged_runs

    def _complete_run(
        self, run: RunDirectory, settings: Settings, split: str, java_tool_count: int
    ) -> None:
        prepare_locked_run(
            run,
            self.source,
            self.dataset,
            settings,
            encoder_weights=self.encoder_weights,
            is_encoder_named=self.is_encoder_named,
        )
        if (result := read_scored_run(run, split)) and result.java_tool_count >= java_tool_count:
            return
        train_run(run, self.dataset.get_image_paths())
        records, captions_file = open_records(run, split), run.get_captions_file(split)
        scores = evaluate_records(
            run, CaptionModel.load(run), records, captions_file, resamples=RESAMPLE_COUNT
        )
        write_scores(run, split, scores)
        keras.backend.clear_session(free_memory=False)
        gc.collect()  # A model's graphs are large, and have reference cycles.
