"""Write one HTML page with a run's scores, curves and captions, or compare several runs.

Example: tfcap report runs/photos runs/photos-2 --out=comparison.html
"""

from absl.flags import FlagValues

from tfcap.cli.flags import define_flag, define_repeated_flag, get_arguments

TAKES_PATHS = True


def define_flags(flags: FlagValues) -> None:
    define_flag(flags, "out", "The page. Default: RUN/report.html, or comparison.html for several.")
    define_page_inputs(flags)
    define_report_images(flags)


def define_page_inputs(flags: FlagValues) -> None:
    define_flag(flags, "split", "The split to show: val or test (the default).", "test")
    define_repeated_flag(flags, "data", "The run's data, if it has moved.")
    define_flag(flags, "images", "The image directory, if it has moved or the run used --features.")


def define_report_images(flags: FlagValues) -> None:
    description = "Show the images in the report. --noreport_images leaves them out."
    define_flag(flags, "report_images", description, True, bool)


def main(flags: FlagValues, *paths: str) -> None:
    from tfcap.workflows.report import write_report

    write_report(*paths, **get_arguments(flags))
