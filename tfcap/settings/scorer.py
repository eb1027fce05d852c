"""The scorer's settings. Each is a flag of `tfcap rank`."""

from dataclasses import dataclass

from tfcap.settings.declaration import declare_setting, validate_fields


@dataclass(frozen=True)
class ScorerSettings:
    hidden_size: int = declare_setting(
        512, "Size of the RNN state and of the joint embedding.", minimum=1
    )
    embedding_size: int = declare_setting(256, "Size of a word embedding.", minimum=1)
    epochs: int = declare_setting(8, "Passes over the training captions.", minimum=1)
    batch_size: int = declare_setting(
        400, "Pairs per step; the others are a pair's negatives.", minimum=2
    )
    learning_rate: float = declare_setting(3e-3, "The peak learning rate.", minimum=1e-12)
    margin: float = declare_setting(
        0.2, "The cosine margin between a pair and its negatives.", below=2
    )
    weight_decay: float = declare_setting(0.1, "Decoupled weight decay.")
    dropout: float = declare_setting(0.1, "Dropout rate of word embeddings.", below=1)
    feature_dropout: float = declare_setting(0.2, "Dropout rate of image features.", below=1)
    word_dropout: float = declare_setting(
        0.1, "Fraction of tokens replaced with the unknown token.", below=1
    )
    seed: int = declare_setting(0, "Seeds the weights, the batches and dropout.")

    def __post_init__(self) -> None:
        validate_fields(self)
