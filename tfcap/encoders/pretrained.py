"""Resolves the encoder of a command: its weights, on the hub or in a file, and its input."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tfcap.encoders.base import Encoder
from tfcap.encoders.checkpoints import WEIGHTS_FILE
from tfcap.encoders.download import download_weights
from tfcap.encoders.siglip import SigLIP, SigLIP2
from tfcap.encoders.vgg16 import VGG16
from tfcap.errors import UserError
from tfcap.images.samples import PREPROCESSING_VERSION
from tfcap.runs.manifest import EncoderRecord
from tfcap.settings import FULL_IMAGE_SIZE, Settings
from tfcap.storage.hashing import hash_file

ENCODERS: dict[str, type[Encoder]] = {"siglip2": SigLIP2, "siglip": SigLIP, "vgg16": VGG16}


def resolve_encoder(
    settings: Settings, record: EncoderRecord | None = None, weights: Path | None = None
) -> PretrainedEncoder:
    """Returns the encoder of `record`, or else of `settings`. `weights` is --encoder_weights."""
    if record:
        return PretrainedEncoder.from_record(record, weights)
    data = settings.data
    return PretrainedEncoder.find(data.encoder, weights, settings.model.grid_size, data.image_size)


@dataclass(frozen=True)
class PretrainedEncoder:
    name: str
    file: Path
    revision: str  # the pinned commit, or the SHA-256 of any other weights
    grid_size: int = 0
    image_size: int = FULL_IMAGE_SIZE
    is_from_hub: bool = False
    preprocessing_version: int = PREPROCESSING_VERSION

    @classmethod
    def find(
        cls,
        name: str,
        weights: Path | None = None,
        grid_size: int = 0,
        image_size: int = FULL_IMAGE_SIZE,
    ) -> Self:
        """Returns the encoder for a new run. `weights` is a file or its directory."""
        file, revision = _locate_weights(name, weights)
        if revision != ENCODERS[name].checkpoint.revision:
            ENCODERS[name].checkpoint.require_same_architecture(file)
        return cls(name, file, revision, grid_size, image_size, is_from_hub=weights is None)

    @classmethod
    def from_record(cls, record: EncoderRecord, weights: Path | None = None) -> Self:
        """Returns exactly the encoder that a run was made with."""
        if record.preprocessing_version > PREPROCESSING_VERSION:
            raise UserError(
                f"This run has the newer preprocessing version {record.preprocessing_version}. "
                "Upgrade tfcap to use it."
            )
        if weights is None and record.file:
            is_pinned = record.revision == ENCODERS[record.name].checkpoint.revision
            weights = None if is_pinned and not Path(record.file).exists() else Path(record.file)
        file, revision = _locate_weights(record.name, weights)
        if revision != record.revision:
            raise UserError(
                f"{file} is not the {record.name} that this run was made with. "
                "Name the directory of those weights with --encoder_weights."
            )
        return cls(
            record.name,
            file,
            revision,
            record.grid_size,
            record.image_size,
            is_from_hub=weights is None,
            preprocessing_version=record.preprocessing_version,
        )

    @property
    def record(self) -> EncoderRecord:
        return EncoderRecord(
            self.name,
            self.revision,
            None if self.is_from_hub else str(self.file.absolute()),
            self.grid_size,
            self.image_size,
            self.preprocessing_version,
        )

    def load(self, precision: str = "float32") -> Encoder:
        return ENCODERS[self.name](
            self.file, precision, self.grid_size, self.image_size, self.preprocessing_version
        )

    def get_cache_key(self, precision: str) -> str:
        """Identifies everything that determines an image's features, except the image."""
        grid = f"grid{self.grid_size}" if self.grid_size else "pooled"
        return (
            f"{self.name}-{self.revision}-{self.image_size}px-{grid}-{precision}"
            f"-p{self.preprocessing_version}"
        )


def _locate_weights(name: str, weights: Path | None) -> tuple[Path, str]:
    """Returns the file and its revision."""
    checkpoint = ENCODERS[name].checkpoint
    if weights is None:
        return download_weights(checkpoint), checkpoint.revision
    file = weights / WEIGHTS_FILE if weights.is_dir() else weights
    if not file.is_file():
        raise UserError(
            f"{file} does not exist. --encoder_weights names a directory that holds "
            f"{WEIGHTS_FILE} of huggingface.co/{checkpoint.repository}."
        )
    digest = hash_file(file)
    is_pinned = digest in (checkpoint.sha256, checkpoint.encoder_sha256)
    return file, checkpoint.revision if is_pinned else digest
