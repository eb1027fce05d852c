"""Train an image-caption scorer, report its recall, and list captions that may be mismatched.

It needs a prepared run, and --rerank a trained one. The list is RUN/mismatches.csv.

Example: tfcap rank --model=runs/photos --rerank
"""

from absl.flags import FlagValues

from tfcap.cli.console import print_scores
from tfcap.cli.flags import define_flag, define_json_flag, define_setting_flags, get_arguments
from tfcap.settings.scorer import ScorerSettings
from tfcap.workflows.rank import SEARCH_OPTIONS, rank_captions


def define_flags(flags: FlagValues) -> None:
    define_flag(flags, "model", "The run directory.")
    define_flag(flags, "split", "The split to report on: val or test (the default).", "test")
    define_setting_flags(flags, kind=ScorerSettings)
    define_flag(flags, "rerank", "Also evaluate reranking with the search below.", False, bool)
    define_setting_flags(flags, SEARCH_OPTIONS)
    define_json_flag(flags)


def main(flags: FlagValues) -> None:
    print_scores(rank_captions(**get_arguments(flags, "model")), flags.json)
