"""Defines the flags that several commands share, and converts flags to keyword arguments."""

from collections.abc import Collection
from dataclasses import Field, fields
from typing import Any

from absl import flags as absl_flags
from absl.flags import FlagValues

from tfcap.datasets.source import COLUMN_LISTS
from tfcap.errors import UserError
from tfcap.settings import SETTING_FIELDS, Settings, format_flag_value
from tfcap.settings.declaration import get_item_type, is_list

DEFINERS: dict[type, Any] = {
    str: absl_flags.DEFINE_string,
    int: absl_flags.DEFINE_integer,
    float: absl_flags.DEFINE_float,
    bool: absl_flags.DEFINE_bool,
    list: absl_flags.DEFINE_list,
}
READER_FLAGS = {
    "images": "The images' directory or archive, if they are not beside the captions.",
    "features": "An .npz of `names` and `features`, or NeuralTalk's .mat, instead of images.",
    "image_column": "A table's columns of image names, if they are not detected.",
    "caption_column": "A table's columns of captions. findings+impression joins two into one.",
    "key_column": "The column of study numbers, by which images are joined to reports.",
    "image_table": "A second table, with the --key_column and the images of each study.",
    "split_column": "The column of splits, if it is not detected. Empty: tfcap makes the splits.",
    "group_column": "Images with the same value here, such as a product, stay in one split.",
    "sheet": "The sheet to read, if a workbook has several with captions.",
    "encoding": "The caption file's encoding, if not UTF-8.",
}


def define_flag(
    flags: FlagValues, name: str, description: str, default: Any = None, kind: type = str
) -> None:
    DEFINERS[kind](name, default, description, flag_values=flags)


def define_repeated_flag(flags: FlagValues, name: str, description: str) -> None:
    absl_flags.DEFINE_multi_string(name, None, "", flag_values=flags)
    flags[name].help = f"{description} May be repeated."


def define_json_flag(flags: FlagValues) -> None:
    define_flag(flags, "json", "Print JSON and nothing else.", False, bool)


def define_encoder_weights_flag(flags: FlagValues) -> None:
    description = "A directory with the encoder's model.safetensors, for offline use."
    define_flag(flags, "encoder_weights", description)


def define_data_flags(flags: FlagValues) -> None:
    define_repeated_flag(flags, "data", "A data set's directory, caption file or archive.")
    define_reader_flags(flags)


def define_reader_flags(flags: FlagValues) -> None:
    for name, description in READER_FLAGS.items():
        define_flag(flags, name, description, kind=list if name in COLUMN_LISTS else str)


def define_setting_flags(
    flags: FlagValues, only: Collection[str] = (), kind: Any = Settings
) -> None:
    """With `only`, the flags override the settings of an existing run."""
    for setting in _list_fields(kind):
        if only and setting.name not in only:
            continue
        default = "the run's" if only else format_flag_value(setting.default) or "empty"
        description = f"{describe_setting(setting)} Default: {default}."
        flag_type = list if is_list(setting) else get_item_type(setting)
        define_flag(flags, setting.name, description, kind=flag_type)


def describe_setting(setting: Field) -> str:
    description, choices = setting.metadata["description"], setting.metadata["choices"]
    return f"{description} From: {', '.join(choices)}." if choices else description


def get_arguments(flags: FlagValues, *required: str) -> dict[str, Any]:
    """Returns the flags that have a value, as keyword arguments of a workflow."""
    for name in required:
        if flags[name].value is None:
            raise UserError(f"--{name} is missing. {flags[name].help}")
    values = {name: flags[name].value for name in flags if name != "json"}
    given = {name: value for name, value in values.items() if value is not None}
    return given | get_given_settings(flags)


def get_given_settings(flags: FlagValues, kind: Any = Settings) -> dict[str, Any]:
    """Returns the settings that were given as flags, with a list's items converted."""
    given = {}
    for setting in _list_fields(kind):
        if setting.name not in flags or (value := flags[setting.name].value) is None:
            continue
        try:
            given[setting.name] = (
                tuple(map(get_item_type(setting), value)) if is_list(setting) else value
            )
        except ValueError as error:
            raise UserError(f"--{setting.name} takes numbers, as in 0.6,0.4.") from error
    return given


def _list_fields(kind: Any) -> Collection[Field]:
    return SETTING_FIELDS.values() if kind is Settings else fields(kind)
