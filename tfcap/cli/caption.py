"""Print `path<TAB>caption` for images, and for all those in directories.

With --out it adds them to a file instead, and the same command again resumes.

Example: tfcap caption holiday/ dog.jpg
"""

import sys
from typing import TYPE_CHECKING

from absl.flags import FlagValues

from tfcap.cli.flags import (
    define_encoder_weights_flag,
    define_flag,
    define_json_flag,
    define_setting_flags,
    get_arguments,
)
from tfcap.errors import UserError
from tfcap.settings import SEARCH_SETTINGS

if TYPE_CHECKING:
    from tfcap.workflows.caption.formats import CaptionRow

TAKES_PATHS = True
PATH_ESCAPES = str.maketrans({"\t": r"\t", "\n": r"\n", "\r": r"\r"})


def define_flags(flags: FlagValues) -> None:
    define_flag(flags, "model", "A run directory or an export. Default: the bundled model.")
    define_flag(flags, "out", "A file to write: .tsv, .csv, .jsonl, or .json for COCO results.")
    define_flag(flags, "n_best", "The maximum number of captions per image.", 1, int)
    define_encoder_weights_flag(flags)
    define_setting_flags(flags, SEARCH_SETTINGS)
    define_json_flag(flags)


def main(flags: FlagValues, *paths: str) -> int:
    from tfcap.workflows.caption import caption_images

    if flags.out and flags.json:
        raise UserError("With --out nothing is printed. Leave --json out, and name a .jsonl file.")

    def print_row(row: CaptionRow) -> None:
        print(
            row.to_json() if flags.json else f"{row.image.translate(PATH_ESCAPES)}\t{row.caption}"
        )

    # In a terminal, the printed captions already show the progress.
    show_progress = bool(flags.out) or not sys.stdout.isatty()
    result = caption_images(
        *paths, on_row=print_row, show_progress=show_progress, **get_arguments(flags)
    )
    return 1 if result.failure_count else 0
