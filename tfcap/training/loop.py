"""The training loop, and its two entry points: the decoder of a run, and its scorer."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from tfcap.errors import UserError
from tfcap.models.scorer import Scorer
from tfcap.process.progress import create_progress_bar
from tfcap.process.signals import defer_signals
from tfcap.runs.directory import RunDirectory
from tfcap.runs.history import ScoredEpoch, find_best_epoch
from tfcap.runtime.cluster import Cluster
from tfcap.runtime.memory import translate_memory_error
from tfcap.settings.scorer import ScorerSettings
from tfcap.training.checkpoints import Progress
from tfcap.training.decoder_objective import DecoderObjective
from tfcap.training.epoch_state import DivergedError, EpochState
from tfcap.training.objective import Objective, Trainable
from tfcap.training.profiling import StepProfiler
from tfcap.training.schedule import Stage
from tfcap.training.scorer_objective import ScorerObjective

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 180


def train_run(
    run: RunDirectory,
    image_paths: Mapping[str, Path],
    cluster: Cluster | None = None,
    profiled: range = range(0),
) -> None:
    """Trains the decoder of a prepared run, and its scorer if the run's search reranks."""
    objective = DecoderObjective(run, image_paths, cluster or Cluster())
    is_chief, settings = objective.cluster.is_chief, objective.settings.training
    with closing(StepProfiler(run.tensorboard, profiled if is_chief else range(0))) as profiler:
        history = run_training(objective, profiler).history
    if len(history) < settings.epochs + settings.self_critical_epochs:
        log.info("Stopped early, after %d epochs without improvement.", settings.patience)
    log.info("The best of %d epochs is epoch %d.", len(history), find_best_epoch(history).epoch)
    if objective.settings.search.rerank_weight and is_chief:
        train_scorer(run)


def train_scorer(run: RunDirectory, **overrides: Any) -> Scorer:
    """Returns the run's scorer. Trains one if there is none with the settings in `overrides`."""
    stored = None
    with suppress(UserError):
        stored = Scorer.load(run)
    settings = replace(stored.settings if stored else ScorerSettings(), **overrides)
    if stored and stored.settings == settings:
        return stored
    objective = ScorerObjective(run, settings)
    objective.write_scorer(run_training(objective))
    return Scorer.load(run)


def run_training[Record: ScoredEpoch](
    objective: Objective[Record], profiler: StepProfiler | None = None
) -> Progress[Record]:
    """Trains from the last checkpoint to the end of the schedule, and keeps the best model."""
    progress = objective.restore_progress()
    saved_position, saved_time = progress.position, time.monotonic()

    def save_progress() -> None:
        nonlocal saved_position, saved_time
        with defer_signals():
            objective.save_progress(progress)
            saved_position, saved_time = progress.position, time.monotonic()

    def run_epoch(stage: Stage) -> None:
        label, state = objective.format_label(stage), progress.epoch_state
        with create_progress_bar(label, objective.caption_count, "captions") as bar:
            bar.n = bar.last_print_n = bar.initial = state.captions

            def finish_step(caption_count: int) -> None:
                bar.update(caption_count)
                if time.monotonic() - saved_time >= SECONDS_BETWEEN_SAVES:
                    save_progress()

            train_epoch(objective, stage, state, finish_step, profiler)
        record = objective.evaluate_epoch(stage, progress)
        with defer_signals():
            progress.history.append(record)
            progress.epoch_state = EpochState(objective.batch_size)
            if find_best_epoch(progress.history) is record:
                progress.best_arrays = objective.get_model_arrays()
            if record.is_validated:
                save_progress()
                log.info("%s: %s.", label, record.format_summary())

    with _translate_divergence(progress, objective.divergence_advice):
        try:
            with objective.cluster.synchronize_stop():
                while stage := objective.get_next_stage(progress.history):
                    run_epoch(stage)
        except KeyboardInterrupt:
            if progress.position != saved_position:
                save_progress()
            raise
    return progress


def train_epoch(
    trainable: Trainable,
    stage: Stage,
    state: EpochState | None = None,
    on_step: Callable[[int], object] = lambda caption_count: None,
    profiler: StepProfiler | None = None,
) -> EpochState:
    """Runs the steps of `stage` that `state` has not recorded yet, and updates `state`."""
    state = state or EpochState(trainable.batch_size)
    start_time = time.perf_counter() - state.seconds
    inputs = islice(trainable.iterate_step_inputs(stage, state.batch_size), state.steps, None)
    remedy = f"--batch_size (now {state.batch_size})"
    if state.steps:  # An epoch in progress keeps its batch size.
        remedy += " and delete the newest checkpoint, to resume from the last complete epoch"
    with translate_memory_error("Training", remedy):
        for caption_count, step_input in profiler.trace_steps(inputs) if profiler else inputs:
            epoch_fraction = (state.captions + caption_count / 2) / trainable.caption_count
            with defer_signals():  # A checkpoint must never hold half of a step.
                result = trainable.run_step(stage, step_input, epoch_fraction)
                state.record_step(caption_count, epoch_fraction, result)
                state.seconds = time.perf_counter() - start_time
            on_step(caption_count)
            trainable.cluster.raise_if_stopped()
        state.accumulate_results()
    state.seconds = time.perf_counter() - start_time
    return state


@contextmanager
def _translate_divergence(progress: Progress, advice: str) -> Iterator[None]:
    try:
        yield
    except DivergedError as error:
        epoch = len(progress.history) + bool(progress.epoch_state.steps)
        raise UserError(f"Training diverged in epoch {epoch}: {error}. {advice}") from error
