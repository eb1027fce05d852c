"""Prepare, train, evaluate on the test split, export, and write RUN/report.html.

Without --data it uses a built-in set of colored shapes.

Example: tfcap run --data=photos/captions.csv --out=runs/photos
"""

from absl.flags import FlagValues

import tfcap
from tfcap.cli import flags as shared
from tfcap.cli import report, train
from tfcap.cli.console import print_scores


def define_flags(flags: FlagValues) -> None:
    train.define_flags(flags)
    report.define_report_images(flags)
    shared.define_json_flag(flags)


def main(flags: FlagValues) -> None:
    arguments = shared.get_arguments(flags, "out")
    result = tfcap.run_pipeline(**arguments)
    if result.scores:  # In a cluster, only the chief evaluates.
        paths = {"export": result.export, "report": result.report}
        print_scores(
            result.scores | {name: str(path) for name, path in paths.items() if path}, flags.json
        )
