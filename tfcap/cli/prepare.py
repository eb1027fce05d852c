"""Encode the images, build the vocabulary and write the TFRecords.

Example: tfcap prepare --data=photos/captions.csv --out=runs/photos
"""

from absl.flags import FlagValues

import tfcap
from tfcap.cli import flags as shared


def define_flags(flags: FlagValues) -> None:
    shared.define_flag(flags, "out", "The run directory.")
    shared.define_data_flags(flags)
    shared.define_flag(flags, "config", "A recipe's name, or a TOML file of settings.")
    shared.define_flag(
        flags, "init_from", "A trained run to start from. It fixes the architecture."
    )
    shared.define_encoder_weights_flag(flags)
    shared.define_setting_flags(flags)


def main(flags: FlagValues) -> None:
    arguments = shared.get_arguments(flags, "out", "data")
    tfcap.prepare_dataset(**arguments)
