"""Declares a setting as a dataclass field with a description and a range, and validates it."""

from dataclasses import Field, field, fields
from typing import Any, get_args, get_origin

from tfcap.errors import UserError, suggest_name


def declare_setting(
    default: Any,
    description: str,
    choices: tuple[str, ...] = (),
    minimum: float = 0,
    below: float = 2**31,
    fixed: bool = False,
) -> Any:
    """A `fixed` setting cannot change once a run has started."""
    metadata = {"description": description, "choices": choices, "range": (minimum, below)}
    return field(default=default, metadata=metadata | {"fixed": fixed})


def format_flag_value(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def get_item_type(setting: Field) -> Any:
    """Returns the type of a setting's value or, for a list, of each item."""
    return get_args(setting.type)[0] if is_list(setting) else setting.type


def is_list(setting: Field) -> bool:
    return get_origin(setting.type) is tuple


def validate_fields(settings: Any) -> None:
    for setting in fields(settings):
        _validate_value(setting, getattr(settings, setting.name))


def _validate_value(setting: Field, value: Any) -> None:
    name, item_type = setting.name, get_item_type(setting)
    choices, (minimum, below) = setting.metadata["choices"], setting.metadata["range"]
    if is_list(setting) and not isinstance(value, tuple):
        raise UserError(f"{name} must be a list, not {value!r}.")
    for item in value if is_list(setting) else [value]:
        if type(item) not in ((int, float) if item_type is float else (item_type,)):
            raise UserError(f"{name} must be of type {item_type.__name__}, not {item!r}.")
        if choices and item not in choices:
            raise UserError(f"{name} cannot be {item!r}. {suggest_name(item, choices)}")
        if item_type in (int, float) and not minimum <= item < below:
            bound = f"below {below}" if item >= below else f"at least {minimum}"
            raise UserError(f"{name} must be {bound}, not {item}.")
