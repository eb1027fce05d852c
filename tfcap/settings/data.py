"""Settings that turn images into features and captions into tokens."""

from dataclasses import dataclass

from tfcap.errors import UserError
from tfcap.settings.declaration import declare_setting, validate_fields

FULL_IMAGE_SIZE = 224  # the resolution at which the encoders were trained


@dataclass(frozen=True)
class DataSettings:
    encoder: str = declare_setting(
        "siglip2", "The image encoder.", ("siglip2", "siglip", "vgg16"), fixed=True
    )
    image_size: int = declare_setting(
        FULL_IMAGE_SIZE,
        "SigLIP's input width and height in pixels, a multiple of 16.",
        minimum=64,
        below=FULL_IMAGE_SIZE + 1,
        fixed=True,
    )
    tokenizer: str = declare_setting(
        "words",
        "`pieces` splits rare words into subwords; `alphanumeric` keeps only letters and digits.",
        ("words", "pieces", "alphanumeric"),
        fixed=True,
    )
    preserve_text: bool = declare_setting(
        True,
        "Write capitals, punctuation, numbers and units as the training captions do.",
        fixed=True,
    )
    keep_case: bool = declare_setting(
        False, "Use case-sensitive tokens, at the start of a sentence too.", fixed=True
    )
    punctuation: str = declare_setting(
        "auto",
        "`auto` keeps punctuation with preserve_text, or if the captions have several sentences.",
        ("auto", "keep", "drop"),
        fixed=True,
    )
    min_word_count: int = declare_setting(
        0, "Words that occur less often are rare; 0 derives it from the data.", fixed=True
    )
    min_word_images: int = declare_setting(
        2,
        "A word or phrase is stored only if it occurs with this many images and groups.",
        minimum=1,
        fixed=True,
    )
    max_vocabulary: int = declare_setting(
        10_000, "Words past this frequency rank are rare.", minimum=1, fixed=True
    )
    drop_rare_words: bool = declare_setting(
        False, "Drop rare words instead of replacing them with the unknown token.", fixed=True
    )
    max_words: int = declare_setting(
        0, "Truncate training captions to this many tokens; 0 disables it.", fixed=True
    )

    def __post_init__(self) -> None:
        validate_fields(self)
        if self.image_size % 16:
            raise UserError("image_size must be a multiple of 16, the size of a patch.")
        if self.image_size != FULL_IMAGE_SIZE and self.encoder == "vgg16":
            raise UserError(f"vgg16 takes only {FULL_IMAGE_SIZE} pixels. Choose --encoder=siglip2.")
