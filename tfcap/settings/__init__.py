"""Every setting's type, default, range and description, in four groups. Each is also a flag."""

from tfcap.settings.data import FULL_IMAGE_SIZE, DataSettings
from tfcap.settings.declaration import format_flag_value
from tfcap.settings.groups import SETTING_FIELDS, Settings, build_settings
from tfcap.settings.model import ModelSettings
from tfcap.settings.search import SEARCH_SETTINGS, SearchSettings
from tfcap.settings.training import TrainingSettings

__all__ = [
    "FULL_IMAGE_SIZE",
    "SEARCH_SETTINGS",
    "SETTING_FIELDS",
    "DataSettings",
    "ModelSettings",
    "SearchSettings",
    "Settings",
    "TrainingSettings",
    "build_settings",
    "format_flag_value",
]
