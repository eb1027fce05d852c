"""Write a page on which people rate generated and human captions, shuffled and unlabelled.

Send OUT/rating.html to the raters, and keep OUT/key.json for `tfcap unblind`.

Example: tfcap blind runs/photos --out=ratings/photos
"""

from absl.flags import FlagValues

from tfcap.cli.flags import define_flag, get_arguments
from tfcap.cli.report import define_page_inputs

TAKES_PATHS = True


def define_flags(flags: FlagValues) -> None:
    define_flag(flags, "out", "The directory for the page and its key.")
    define_flag(flags, "pictures", "The number of images to sample. Default: 50.", 50, int)
    define_page_inputs(flags)


def main(flags: FlagValues, *paths: str) -> None:
    from tfcap.workflows.rate import create_rating_study

    create_rating_study(*paths, **get_arguments(flags, "out"))
