"""Say what a data set holds: counts, columns, splits, and what was cleaned or skipped and why.

Example: tfcap inspect --data=photos/captions.csv
"""

import logging
from typing import TYPE_CHECKING

from absl.flags import FlagValues

from tfcap.cli.console import print_json
from tfcap.cli.flags import define_data_flags, define_flag, define_json_flag, get_arguments

if TYPE_CHECKING:
    from tfcap.workflows.inspect import DatasetSummary

log = logging.getLogger(__name__)


def define_flags(flags: FlagValues) -> None:
    define_data_flags(flags)
    define_flag(
        flags, "dump_images", "A directory for a PNG of each image as the encoder receives it."
    )
    define_flag(flags, "list", "Print each caption as a line of JSON.", False, bool)
    define_json_flag(flags)


def main(flags: FlagValues) -> None:
    arguments = get_arguments(flags, "data")
    del arguments["list"]
    from tfcap.datasets.dataset import describe_skipped
    from tfcap.workflows.inspect import inspect_dataset

    summary = inspect_dataset(**arguments)
    if flags.list:
        for row in summary.table.to_dict("records"):
            print_json(row)
        if summary.skipped:
            log.warning("%s", describe_skipped(summary.skipped))
    elif flags.json:
        print_json(summary.to_dict())
    else:
        _print_summary(summary)


def _print_summary(summary: DatasetSummary) -> None:
    print(f"{summary.image_count} images, {summary.caption_count} captions")
    unassigned_count = summary.image_count - sum(summary.splits.values())
    for split, image_count in (summary.splits | {"no split": unassigned_count}).items():
        print(f"  {split}: {image_count} images")
    for where, names_by_role in summary.columns.items():
        print(f"Columns of {where}")
        for role, names in names_by_role.items():
            print(f"  {role}: {', '.join(names) or 'none'}")
    if summary.cleaned:
        print("Cleaned")
    for kind, caption_count in summary.cleaned.items():
        print(f"  {kind}: {caption_count} captions")
    print(f"{len(summary.skipped)} captions skipped")
    for where, reason in summary.skipped:
        print(f"  {where}: {reason}")
