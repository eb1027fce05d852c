"""Describes a pretrained checkpoint, and checks a user's weights against it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open

from tfcap.errors import UserError
from tfcap.settings import FULL_IMAGE_SIZE

WEIGHTS_FILE = "model.safetensors"


@dataclass(frozen=True)
class HubCheckpoint:
    """The weights file of a repository on the Hugging Face Hub, at one commit."""

    repository: str
    revision: str
    sha256: str  # of the complete file
    encoder_sha256: str  # of the file that `download_weights` builds from the encoder's tensors
    tensor_prefix: str = ""  # of the names of the encoder's tensors
    # The tensors that tell this architecture from variants that would load without an error.
    tensor_shapes: Mapping[str, list[int]] = field(default_factory=dict)

    @contextmanager
    def open_weights(self, file: Path) -> Iterator[safe_open]:
        try:
            with safe_open(file, "numpy") as tensors:
                yield tensors
        except SafetensorError as error:
            raise UserError(
                f"{file} does not hold the weights of {self.repository} ({error}). "
                "If it is damaged, delete it and download it again."
            ) from error

    def require_same_architecture(self, file: Path) -> None:
        with self.open_weights(file) as tensors:
            for name, expected_shape in self.tensor_shapes.items():
                shape = tensors.get_slice(self.tensor_prefix + name).get_shape()
                if shape != expected_shape:
                    raise UserError(
                        f"{file} is a model for another resolution or of another size: {name} has "
                        f"shape {shape}, not {expected_shape}. tfcap needs weights for "
                        f"{FULL_IMAGE_SIZE}-pixel images, as in {self.repository}."
                    )
