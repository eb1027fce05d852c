"""Settings of the optimizer, the schedule and regularization."""

import math
from dataclasses import dataclass, replace
from typing import Self

from tfcap.errors import UserError
from tfcap.settings.declaration import declare_setting, validate_fields

PRECISIONS = ("float32", "bfloat16", "float16")

# The derived schedule. With smaller batches or fewer steps, a small set's captions repeat words.
DEFAULT_EPOCH_STEPS, MIN_BATCH_SIZE = 60, 16
MIN_STEPS, MIN_EPOCHS, MAX_EPOCHS = 400, 12, 100


@dataclass(frozen=True)
class TrainingSettings:
    epochs: int = declare_setting(
        0, "Passes over the training captions; 0 derives it from the data."
    )
    batch_size: int = declare_setting(200, "Mean number of captions per step.", minimum=1)
    min_epoch_steps: int = declare_setting(
        0, "Reduce the batch size until an epoch has this many steps; 0 derives it from the data."
    )
    optimizer: str = declare_setting("adam", "The optimizer.", ("adam", "rmsprop"), fixed=True)
    learning_rate: float = declare_setting(3e-3, "The peak learning rate.", minimum=1e-12)
    schedule: str = declare_setting(
        "one_cycle", "The learning rate schedule.", ("one_cycle", "constant")
    )
    decay_steps: int = declare_setting(0, "Steps between learning rate decays; 0 disables them.")
    decay_rate: float = declare_setting(0.96, "The factor of each decay.", below=1)
    loss_per: str = declare_setting(
        "token",
        "The divisor of the summed loss. It scales the gradient, and so affects clipping.",
        ("token", "caption"),
        fixed=True,
    )
    weight_decay: float = declare_setting(0.5, "Decoupled weight decay.")
    clip_value: float = declare_setting(0.0, "Clip each gradient element to this; 0 disables it.")
    clip_norm: float = declare_setting(0.0, "Clip the global gradient norm to this; 0 disables it.")
    dropout: float = declare_setting(0.15, "Dropout rate before and after the RNN.", below=1)
    feature_dropout: float = declare_setting(0.3, "Dropout rate of image features.", below=1)
    word_dropout: float = declare_setting(
        0.1, "Fraction of input tokens replaced with the unknown token.", below=1
    )
    label_smoothing: float = declare_setting(
        0.1, "Fraction of each target that is spread over the vocabulary.", below=1
    )
    average_epochs: float = declare_setting(
        0.0, "Keep a moving average of the weights over about this many epochs.", fixed=True
    )
    patience: int = declare_setting(
        0, "Stop early after this many epochs without improvement; 0 disables it."
    )
    self_critical_epochs: int = declare_setting(
        0, "Additional epochs that maximize the CIDEr of sampled captions."
    )
    self_critical_rate: float = declare_setting(
        3e-4, "The peak learning rate of self-critical epochs.", minimum=1e-12
    )
    select_by: str = declare_setting(
        "cider",
        "The validation metric that selects the epoch.",
        ("cider", "perplexity"),
        fixed=True,
    )
    precision: str = declare_setting(
        "auto", "The dtype of matrix products in training.", ("auto", *PRECISIONS), fixed=True
    )
    seed: int = declare_setting(0, "Seeds the weights, the batches and dropout.", fixed=True)
    log_images: bool = declare_setting(False, "Write sample images to the TensorBoard log.")

    def __post_init__(self) -> None:
        validate_fields(self)
        if self.clip_value and self.clip_norm:
            raise UserError("Clip either by element or by norm. Set --clip_value=0 for the norm.")

    def compute_batch_size(self, caption_count: int) -> int:
        """Returns `batch_size`, reduced so that an epoch has `min_epoch_steps` steps."""
        return min(self.batch_size, max(caption_count // self.min_epoch_steps, 1))

    def resolve_schedule(self, caption_count: int) -> Self:
        """Replaces the settings that are derived from the data. A run stores the result."""
        epoch_steps = min(max(caption_count // MIN_BATCH_SIZE, 1), DEFAULT_EPOCH_STEPS)
        settings = replace(self, min_epoch_steps=self.min_epoch_steps or epoch_steps)
        epochs = math.ceil(MIN_STEPS * settings.compute_batch_size(caption_count) / caption_count)
        return replace(settings, epochs=self.epochs or min(max(epochs, MIN_EPOCHS), MAX_EPOCHS))
