"""Caption a split, score it, and write RUN/SPLIT_captions.json.

Example: tfcap evaluate --model=runs/photos --split=val --beam_size=3
"""

from typing import Any

from absl.flags import FlagValues

import tfcap
from tfcap.cli import flags as shared
from tfcap.cli.console import format_score, print_scores
from tfcap.settings import SEARCH_SETTINGS

GROUP_COLUMNS = ("images", "bleu1", "bleu4", "meteor", "rouge_l", "cider")


def define_flags(flags: FlagValues) -> None:
    shared.define_flag(flags, "model", "The run directory.")
    shared.define_flag(flags, "split", "train, val or test (the default); with --data also all.")
    shared.define_flag(flags, "group_by", "Also score each value of this column separately.")
    shared.define_data_flags(flags)
    shared.define_encoder_weights_flag(flags)
    shared.define_setting_flags(flags, SEARCH_SETTINGS)
    shared.define_json_flag(flags)


def main(flags: FlagValues) -> None:
    arguments = shared.get_arguments(flags, "model")
    scores = tfcap.evaluate_model(**arguments).scores
    groups = {} if flags.json else scores.pop("groups", {})
    print_scores(scores, flags.json)
    if groups:
        _print_groups(groups, flags.group_by)


def _print_groups(groups: dict[str, dict[str, Any]], column: str) -> None:
    print("\n" + "".join(f"{name:>9}" for name in GROUP_COLUMNS), "", column)
    for label, scores in sorted(groups.items(), key=lambda group: -group[1]["images"]):
        print("".join(f"{format_score(scores[name]):>9}" for name in GROUP_COLUMNS), "", label)
