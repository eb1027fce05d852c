"""The record of each epoch, and the rule that selects the best one."""

from typing import Any, NamedTuple, Protocol

import numpy as np


class ScoredEpoch(Protocol):
    @property
    def is_validated(self) -> bool: ...

    @property
    def validation_score(self) -> tuple[float, ...]:
        """Higher is better."""

    def format_summary(self) -> str: ...


class EpochRecord(NamedTuple):
    epoch: int  # from 1
    loss: float
    train_perplexity: float
    val_perplexity: float | None  # None if the epoch was not validated
    val_cider: float | None  # only where it selects the epoch, as it needs a search
    learning_rate: float  # at the epoch's end
    train_seconds: float  # without validation
    captions_per_second: float
    is_self_critical: bool = False
    losses_by_part: list[float] | None = None  # per token, unsmoothed, for each tenth with a step
    gradient_norm: float | None = None  # the mean over the steps, before clipping
    samples: list[str] | None = None  # the generated captions of the first validation images
    is_provisional: bool = False  # It is selected only until there is an epoch that is not.

    @property
    def is_validated(self) -> bool:
        return self.val_perplexity is not None

    @property
    def validation_score(self) -> tuple[float, ...]:
        """An epoch with a CIDEr outranks one without.

        Under `select_by=perplexity` only self-critical epochs have one. They raise the perplexity
        by design, so it cannot rank them.
        """
        if self.val_perplexity is None:
            return ()
        cider = -np.inf if self.val_cider is None else self.val_cider
        return not self.is_provisional, cider, -self.val_perplexity

    def format_summary(self) -> str:
        parts = [f"loss {self.loss:.3f}", f"validation perplexity {self.val_perplexity:.2f}"]
        if self.val_cider is not None:
            parts.append(f"CIDEr {self.val_cider:.3f} (tfcap's tokenizer)")
        return ", ".join([*parts, f"{self.captions_per_second:.0f} captions/s"])


def find_best_epoch[Record: ScoredEpoch](history: list[Record]) -> Record:
    return max(history, key=lambda record: record.validation_score)


def compute_loss_curve(history: list[dict[str, Any]]) -> np.ndarray:
    """Returns [2, points]: the midpoint of each part of each epoch, and its loss.

    Self-critical epochs are excluded, as their loss is that of sampled captions.
    """
    points: list[tuple[float, float]] = []
    for record in (EpochRecord(**row) for row in history if not row.get("is_self_critical")):
        losses = record.losses_by_part or [np.log(record.train_perplexity)]
        midpoints = record.epoch - 1 + (np.arange(len(losses)) + 0.5) / len(losses)
        points += zip(midpoints, losses, strict=True)
    return np.reshape(points, [-1, 2]).T
