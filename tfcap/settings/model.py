"""Settings that determine the decoder's architecture."""

from dataclasses import dataclass

from tfcap.errors import UserError
from tfcap.settings.declaration import declare_setting, format_flag_value, validate_fields

CELLS = ("lstm", "rnn")
ACTIVATIONS = ("relu", "tanh", "sigmoid")
IMAGE_INPUTS = ("every_step", "first_input", "initial_state")


@dataclass(frozen=True)
class ModelSettings:
    branches: tuple[str, ...] = declare_setting(("lstm",), "Each branch's cell.", CELLS, fixed=True)
    ratios: tuple[float, ...] = declare_setting(
        (), "Each branch's fusion ratio; equal if empty.", fixed=True
    )
    depth: int = declare_setting(1, "Stacked cells per branch.", minimum=1, fixed=True)
    hidden_size: int = declare_setting(512, "Units per cell.", minimum=1, fixed=True)
    embedding_size: int = declare_setting(512, "Size of a word embedding.", minimum=1, fixed=True)
    word_vectors: str = declare_setting(
        "", "A GloVe or word2vec text file that initializes the embeddings.", fixed=True
    )
    activation: str = declare_setting("relu", "Activation of `rnn` cells.", ACTIVATIONS, fixed=True)
    image_input: str = declare_setting(
        "every_step", "Where the image enters the decoder.", IMAGE_INPUTS, fixed=True
    )
    grid_size: int = declare_setting(
        0, "Attend over a grid with this many cells per side; 0 disables it.", below=15, fixed=True
    )
    attention_size: int = declare_setting(256, "Attention units.", minimum=4, fixed=True)
    tie_embeddings: bool = declare_setting(
        True, "Use the embeddings as the output kernel, if their sizes match.", fixed=True
    )
    members: int = declare_setting(1, "Decoders in the ensemble.", minimum=1, fixed=True)
    standardize_features: bool = declare_setting(
        True, "Center and scale features by the training split's statistics.", fixed=True
    )

    def __post_init__(self) -> None:
        validate_fields(self)
        if not self.branches:
            raise UserError("branches is empty. Name at least one cell, as in --branches=lstm.")
        if self.ratios and len(self.ratios) != len(self.branches):
            raise UserError(
                f"ratios ({format_flag_value(self.ratios)}) do not match branches "
                f"({format_flag_value(self.branches)}). "
                "Give one ratio per branch, or --ratios= for equal ones."
            )
        if 0 in self.ratios:
            raise UserError("A ratio of 0 would disable its branch. Remove that branch.")
        if self.attention_size % 4:
            raise UserError("attention_size must be a multiple of 4, the number of heads.")
