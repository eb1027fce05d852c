"""The content of run.json: plain values that tie a run's files together."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from tfcap.errors import UserError
from tfcap.runs.schema import FORMAT_VERSION, migrate_document
from tfcap.settings import Settings
from tfcap.settings.feature_layout import FeatureLayout
from tfcap.storage.atomic_write import write_file_atomically
from tfcap.storage.hashing import hash_json


@dataclass(frozen=True)
class EncoderRecord:
    name: str
    revision: str
    file: str | None  # the user's copy of the weights; None for the hub's cache
    grid_size: int
    image_size: int
    preprocessing_version: int


@dataclass(frozen=True)
class ParentRecord:
    path: str
    identity: str


@dataclass(frozen=True)
class Manifest:
    settings: Settings
    source: dict[str, Any]  # the data's paths and reader options: `DataSource.to_record`
    data_fingerprint: str
    vocabulary_fingerprint: str
    encoder: EncoderRecord | None  # None for precomputed features of an unknown encoder
    feature_size: int  # flattened, so it includes the grid
    max_words: int  # tokens in the longest training caption
    undecodable: list[str] = field(default_factory=list)  # digests of excluded images
    parent: ParentRecord | None = None  # the run that --init_from named
    recipe: str | None = None  # the name of the built-in recipe, if it is known
    changes: list[str] = field(default_factory=list)  # of settings, after training had started
    identity: str = ""  # unchanged when the run moves or trains on

    def __post_init__(self) -> None:
        if self.encoder and self.encoder.name != self.settings.data.encoder:
            raise ValueError(f"The encoder {self.encoder.name} is not that of the settings.")
        if self.encoder and not isinstance(self.encoder.file, str | None):
            raise ValueError("The encoder's file must be a path.")
        if not all(type(size) is int for size in (self.feature_size, self.max_words)):
            raise ValueError("feature_size and max_words must be integers.")
        if not self.identity:
            inputs = [self.data_fingerprint, self.vocabulary_fingerprint, self.settings.to_dict()]
            object.__setattr__(self, "identity", hash_json(inputs))

    @property
    def feature_layout(self) -> FeatureLayout:
        return FeatureLayout.from_flat_size(self.feature_size, self.settings.model.grid_size)

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            document = json.loads(file.read_bytes())
            if (version := document["format_version"]) > FORMAT_VERSION:
                raise UserError(f"{file} has the newer format {version}. Upgrade tfcap to open it.")
            values = migrate_document(document)
            for name, record_type in (("encoder", EncoderRecord), ("parent", ParentRecord)):
                values[name] = record_type(**values[name]) if values[name] else None
            return cls(Settings.from_dict(values.pop("settings")), **values)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise UserError(
                f"{file} is damaged or not tfcap's ({error!r}). "
                "Copy it again, or name another directory."
            ) from error

    def write(self, file: Path) -> None:
        values = asdict(self) | {"settings": self.settings.to_dict()}
        document = {"format_version": FORMAT_VERSION} | values
        write_file_atomically(file, json.dumps(document, indent=2) + "\n")
