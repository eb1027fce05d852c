"""The position in an epoch and its running totals. With the variables, it suffices to resume."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfcap.process.signals import defer_signals

STEPS_BETWEEN_CHECKS = 32  # Reading a loss blocks until the device has finished the step.
PART_COUNT = 10  # points of the loss curve per epoch


class DivergedError(ArithmeticError):
    """Its message names the value that is not finite."""


class EpochTotals(NamedTuple):
    loss: float  # per target, as optimized
    perplexity: float
    losses_by_part: list[float]
    gradient_norm: float | None  # the mean before clipping, over the steps that did not overflow


@dataclass
class EpochState:
    """The field names are keys of the checkpoint."""

    batch_size: int  # It determines the epoch's batches, so it is constant within an epoch.
    steps: int = 0
    captions: int = 0
    seconds: float = 0.0
    sums: Any = 0.0  # the loss, the unsmoothed loss and the target count
    # The unsmoothed loss and the target count of each part.
    parts: list[list[float]] = field(default_factory=lambda: [[0.0, 0.0]] * PART_COUNT)
    norms: list[float] = field(default_factory=lambda: [0.0, 0.0])  # their sum and their count
    unread: list[tuple[int, tf.Tensor]] = field(default_factory=list)

    def record_step(self, caption_count: int, epoch_fraction: float, result: tf.Tensor) -> None:
        """`result` [5] is added to `sums` and `norms`."""
        self.steps += 1
        self.captions += caption_count
        self.unread.append((min(int(epoch_fraction * PART_COUNT), PART_COUNT - 1), result))
        if len(self.unread) >= STEPS_BETWEEN_CHECKS:
            self.accumulate_results()

    def accumulate_results(self) -> None:
        """Adds the results one by one, so that the sums do not depend on when it is called."""
        with defer_signals():
            results, self.unread = self.unread, []
            for step, (part, result) in enumerate(results, self.steps - len(results) + 1):
                sums, norms = np.split(result.numpy().astype(np.float64), [3])
                self.sums = (self.sums + sums).tolist()
                self.parts[part] = (self.parts[part] + sums[1:]).tolist()
                self.norms = (self.norms + norms).tolist()
                if not np.isfinite(self.sums).all():
                    raise DivergedError(f"the loss is {self.sums[0]} at step {step}")

    def compute_totals(self) -> EpochTotals:
        self.accumulate_results()
        loss, unsmoothed_loss, target_count = self.sums
        losses_by_part = [round(total / count, 4) for total, count in self.parts if count]
        norm = self.norms[0] / self.norms[1] if self.norms[1] else None
        with np.errstate(over="ignore"):
            perplexity = float(np.exp(unsmoothed_loss / target_count))
        return EpochTotals(loss / target_count, perplexity, losses_by_part, norm)
