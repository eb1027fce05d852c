"""Prepare if needed, then train. The same command again resumes.

It uses all local GPUs, and with TF_CONFIG several machines.

Example: tfcap train --data=photos/captions.csv --out=runs/photos --epochs=20
"""

from absl.flags import FlagValues

import tfcap
from tfcap.cli import flags as shared
from tfcap.cli import prepare


def define_flags(flags: FlagValues) -> None:
    prepare.define_flags(flags)
    shared.define_flag(flags, "export_to", "Export the best epoch to this directory of versions.")
    shared.define_flag(flags, "profile_steps", "The first and last step to trace, as in 10,20.")


def main(flags: FlagValues) -> None:
    arguments = shared.get_arguments(flags, "out")
    if export := tfcap.train_model(**arguments).export:
        print(export)
