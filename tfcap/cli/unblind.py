"""Join raters' files to their key, and report means, intervals and agreement.

Example: tfcap unblind --key=ratings/photos/key.json ratings-*.json
"""

from typing import Any

from absl.flags import FlagValues

from tfcap.cli.console import print_json
from tfcap.cli.flags import define_flag, define_json_flag, get_arguments

TAKES_PATHS = True


def define_flags(flags: FlagValues) -> None:
    define_flag(flags, "key", "The key.json that `tfcap blind` wrote, or its directory.")
    define_flag(flags, "out", "A .csv file for every rating, with its image, source and caption.")
    define_json_flag(flags)


def main(flags: FlagValues, *paths: str) -> None:
    from tfcap.workflows.rate import summarize_ratings

    summary = summarize_ratings(*paths, **get_arguments(flags, "key"))
    (print_json if flags.json else _print_summary)(summary)


def _print_summary(summary: dict[str, Any]) -> None:
    print(f"{'Mean, 1 to 5 (95%)':24}{'Minus human (95%)':26}{'Ratings':>7}  Source")
    for source, estimates in summary["sources"].items():
        mean = _format_estimate(estimates, "mean", ".2f")
        difference = _format_estimate(estimates, "lead", "+.2f")
        print(f"{mean:24}{difference:26}{estimates['ratings']:7}  {source}")
    alpha = summary["agreement"]
    text = "none; it needs two raters, and ratings that vary" if alpha is None else f"{alpha:.2f}"
    print(f"\nAgreement, Krippendorff's alpha (1 is perfect, 0 is random): {text}")
    for rater, count in summary["raters"].items():
        print(f"{count} of {summary['captions']} captions were rated by {rater!r}.")


def _format_estimate(estimates: dict[str, Any], key: str, format_spec: str) -> str:
    if (value := estimates.get(key)) is None:
        return ""
    bounds = " to ".join(format(bound, format_spec) for bound in estimates[f"{key}_interval"] or [])
    return format(value, format_spec) + (f" ({bounds})" if bounds else "")
