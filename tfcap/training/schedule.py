"""Which epoch comes next, its learning rate, and how it is validated."""

import math
from typing import NamedTuple

from tfcap.runs.history import EpochRecord, find_best_epoch
from tfcap.settings import TrainingSettings

WARM_UP_FRACTION = 0.1
MIN_VALIDATION_COUNT, MIN_STEPS_PER_VALIDATION = 10, 50
MIN_RELIABLE_VALIDATION_IMAGES, PROVISIONAL_FRACTION = 100, 2 / 3


class Stage(NamedTuple):
    """Identifies an epoch. Self-critical epochs follow the others, with a separate schedule."""

    epoch: int  # from 0, among the epochs of its kind
    is_self_critical: bool = False

    def get_epoch_count(self, settings: TrainingSettings) -> int:
        return settings.self_critical_epochs if self.is_self_critical else settings.epochs

    def format_label(self, settings: TrainingSettings) -> str:
        kind = "Self-critical epoch" if self.is_self_critical else "Epoch"
        return f"{kind} {self.epoch + 1}/{self.get_epoch_count(settings)}"

    def compute_learning_rate(
        self, settings: TrainingSettings, epoch_fraction: float, epoch_steps: float
    ) -> float:
        """Returns the rate when `epoch_fraction` of this epoch is complete."""
        rate = settings.self_critical_rate if self.is_self_critical else settings.learning_rate
        elapsed_epochs = self.epoch + epoch_fraction
        if settings.decay_steps:
            rate *= settings.decay_rate ** (elapsed_epochs * epoch_steps // settings.decay_steps)
        if settings.schedule == "one_cycle":
            rate *= compute_one_cycle_factor(elapsed_epochs / self.get_epoch_count(settings))
        return rate

    def needs_validation(self, settings: TrainingSettings, epoch_steps: float) -> bool:
        """Of many short epochs, only every n-th is validated and saved, and the first and last."""
        if settings.patience or self.epoch == 0:
            return True
        epoch_count = self.get_epoch_count(settings)
        max_interval = max(epoch_count // MIN_VALIDATION_COUNT, 1)
        interval = min(math.ceil(MIN_STEPS_PER_VALIDATION / epoch_steps), max_interval)
        return (epoch_count - 1 - self.epoch) % interval == 0

    def is_provisional(self, settings: TrainingSettings, validation_image_count: int) -> bool:
        """On few images, CIDEr's noise exceeds what the end of the cycle gains."""
        return (
            validation_image_count < MIN_RELIABLE_VALIDATION_IMAGES
            and (settings.schedule, settings.select_by) == ("one_cycle", "cider")
            and not (settings.patience or self.is_self_critical)
            and self.epoch + 1 <= PROVISIONAL_FRACTION * settings.epochs
        )


def compute_one_cycle_factor(progress: float) -> float:
    """Returns the fraction of the peak rate: a linear warm-up, then a cosine decay to zero."""
    if progress < WARM_UP_FRACTION:
        return progress / WARM_UP_FRACTION
    decay_progress = (progress - WARM_UP_FRACTION) / (1 - WARM_UP_FRACTION)
    return (1 + math.cos(math.pi * decay_progress)) / 2


def get_next_stage(settings: TrainingSettings, history: list[EpochRecord]) -> Stage | None:
    """Returns None when each kind of epoch is complete or has stopped early."""
    for is_self_critical in (False, True):
        records = [record for record in history if record.is_self_critical == is_self_critical]
        stage = Stage(len(records), is_self_critical)
        epochs_since_best = records[::-1].index(find_best_epoch(records)) if records else 0
        has_stopped_early = 0 < settings.patience <= epochs_since_best
        if stage.epoch < stage.get_epoch_count(settings) and not has_stopped_early:
            return stage
    return None
