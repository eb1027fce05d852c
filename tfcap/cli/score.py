"""Score any COCO results file against a data set's captions.

Example: tfcap score --captions=runs/photos/test_captions.json --references=photos/captions.csv
"""

from absl.flags import FlagValues

from tfcap.cli.console import print_scores
from tfcap.cli.flags import (
    define_flag,
    define_json_flag,
    define_reader_flags,
    define_repeated_flag,
    get_arguments,
)


def define_flags(flags: FlagValues) -> None:
    define_flag(flags, "captions", "A JSON list of `image_id` or `file_name`, and `caption`.")
    define_repeated_flag(
        flags, "references", "A data set's directory or caption file; it needs no images."
    )
    define_reader_flags(flags)
    define_json_flag(flags)


def main(flags: FlagValues) -> None:
    arguments = get_arguments(flags, "captions", "references")
    from tfcap.workflows.score import score_captions

    print_scores(score_captions(**arguments).scores, flags.json)
