"""Joins the four settings groups. Flags, recipes and run.json use one flat namespace."""

import os
from collections.abc import Mapping
from dataclasses import Field, asdict, fields
from typing import Any, NamedTuple, Self

from tfcap.errors import UserError, suggest_name
from tfcap.settings.data import DataSettings
from tfcap.settings.model import ModelSettings
from tfcap.settings.search import SearchSettings
from tfcap.settings.training import TrainingSettings

GROUPS: tuple[Any, ...] = (DataSettings, ModelSettings, TrainingSettings, SearchSettings)
SETTING_FIELDS: dict[str, Field] = {
    field.name: field for group in GROUPS for field in fields(group)
}


class Settings(NamedTuple):
    data: DataSettings
    model: ModelSettings
    training: TrainingSettings
    search: SearchSettings

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Validates `values`, and gives every other setting its default."""
        for name in values:
            if name not in SETTING_FIELDS:
                raise UserError(f"There is no setting {name}. {suggest_name(name, SETTING_FIELDS)}")
        settings = cls(*(_build_group(group, values) for group in GROUPS))
        if settings.model.grid_size and settings.data.encoder == "vgg16":
            raise UserError("vgg16 gives no grid to attend over. Choose --encoder=siglip2.")
        if settings.training.self_critical_epochs and settings.model.members > 1:
            raise UserError("Self-critical training takes one decoder. Choose --members=1.")
        return settings

    def to_dict(self) -> dict[str, Any]:
        return {name: value for group in self for name, value in asdict(group).items()}

    def override(self, **values: Any) -> Self:
        return self.from_dict(self.to_dict() | values)


def build_settings(**values: Any) -> Settings:
    return Settings.from_dict(values)


def _build_group(group: Any, values: Mapping[str, Any]) -> Any:
    given = [field.name for field in fields(group) if field.name in values]
    return group(**{name: _to_builtin(values[name]) for name in given})


def _to_builtin(value: Any) -> Any:
    """JSON gives lists, and Python callers also pass paths and NumPy scalars."""
    if isinstance(value, list | tuple):
        return tuple(map(_to_builtin, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if getattr(value, "shape", None) == () else value
