"""Write a run's best epoch as the next numbered SavedModel version.

Example: tfcap export --model=runs/photos --out=exported/photos
"""

from absl.flags import FlagValues

from tfcap.cli.flags import (
    define_encoder_weights_flag,
    define_flag,
    define_setting_flags,
    get_arguments,
)
from tfcap.settings import SEARCH_SETTINGS


def define_flags(flags: FlagValues) -> None:
    define_flag(flags, "model", "The run directory.")
    define_flag(flags, "out", "The directory of versions. Default: exported/ and the run's name.")
    define_flag(
        flags, "allow_unfinished", "Export a run whose training has not finished.", False, bool
    )
    define_encoder_weights_flag(flags)
    define_setting_flags(flags, SEARCH_SETTINGS)


def main(flags: FlagValues) -> None:
    from tfcap.workflows.export import export_model

    print(export_model(**get_arguments(flags, "model")))
