"""Settings of the search for a caption. Each can be overridden without training again."""

from dataclasses import dataclass, fields

from tfcap.errors import UserError
from tfcap.settings.declaration import declare_setting, validate_fields


@dataclass(frozen=True)
class SearchSettings:
    search: str = declare_setting(
        "consensus",
        "`consensus` selects from the beam the caption that agrees best with samples.",
        ("greedy", "beam", "consensus", "sample"),
    )
    beam_size: int = declare_setting(16, "Beam width; 1 is greedy search.", minimum=1, below=1001)
    length_bonus: float = declare_setting(
        0.8, "Added to a caption's log-probability per token, except in greedy search.", minimum=-99
    )
    samples: int = declare_setting(32, "Captions sampled per image.", minimum=1, below=1001)
    temperature: float = declare_setting(0.8, "The sampling temperature.", minimum=0.01)
    top_k: int = declare_setting(0, "Sample from this many most likely tokens; 0 disables it.")
    top_p: float = declare_setting(
        1.0, "Sample from the most likely tokens whose probabilities sum to this.", minimum=1e-6
    )
    sample_seed: int = declare_setting(0, "Seeds sampling.")
    rerank_weight: float = declare_setting(
        0.0, "Weight of the scorer's cosine in each caption's score: see `tfcap rank`."
    )
    no_repeat: int = declare_setting(
        -1,
        "Forbid repeated n-grams of this size; 0 allows all; -1 derives it from the data.",
        minimum=-1,
    )
    min_length: int = declare_setting(1, "Minimum tokens per caption.", minimum=1)
    max_length: int = declare_setting(
        0, "Maximum tokens per caption; 0 is the longest training caption's.", below=10_001
    )
    caption_precision: str = declare_setting(
        "float32",
        "The dtype of captioning. `auto` is the fastest on this machine, and float32 in an export.",
        ("float32", "bfloat16", "auto"),
    )

    def __post_init__(self) -> None:
        validate_fields(self)
        if self.top_p > 1:
            raise UserError(f"top_p is a probability, so it must be at most 1, not {self.top_p}.")
        if 0 < self.max_length < self.min_length:
            raise UserError(f"min_length must not be above max_length ({self.max_length}).")

    @property
    def is_greedy(self) -> bool:
        return self.search == "greedy" or (self.search != "sample" and self.beam_size == 1)


SEARCH_SETTINGS = tuple(setting.name for setting in fields(SearchSettings))
