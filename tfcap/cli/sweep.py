"""Train many recipes, settings and seeds, and compare them in a table and two figures.

The same command again resumes. Several processes may run it at once, and divide the runs.

Example: tfcap sweep --data=photos --out=sweeps/rates --vary=learning_rate=0.001,0.003 --seeds=0,1
"""

import json
from typing import Any

from absl import flags as absl_flags
from absl.flags import FlagValues

from tfcap.cli.console import print_json
from tfcap.cli.flags import (
    define_data_flags,
    define_encoder_weights_flag,
    define_flag,
    define_json_flag,
    define_repeated_flag,
    define_setting_flags,
    get_arguments,
)
from tfcap.errors import UserError


def define_flags(flags: FlagValues) -> None:
    define_flag(flags, "out", "The sweep's directory.")
    define_flag(flags, "plan", "wang, wang-gap, lambert, or a TOML file of rows.")
    define_flag(flags, "configs", "Without a plan: recipes' names or files.", None, list)
    define_repeated_flag(
        flags, "vary", "Without a plan: SETTING=A,B tries each value; + joins a list's items."
    )
    define_flag(flags, "seeds", "Train each row with each of these seeds.", None, list)
    define_flag(flags, "split", "The split to score: val or test. Default: the plan's, or val.")
    define_data_flags(flags)
    define_encoder_weights_flag(flags)
    define_setting_flags(flags)
    define_json_flag(flags)


def main(flags: FlagValues) -> int:
    from tfcap.workflows.sweep import run_sweep

    arguments = get_arguments(flags, "out")
    arguments["vary"] = _parse_vary(flags.vary or [])
    if flags.seeds:  # The workflow rejects a seed that is not an integer.
        arguments["seeds"] = [int(seed) if seed.isdecimal() else seed for seed in flags.seeds]
    result = run_sweep(arguments.pop("data", None), **arguments)
    if flags.json:
        print_json(json.loads(result.table.to_json(orient="records")))
    else:
        print(result.markdown, end="")
    return 1 if result.diverged_runs else 0


def _parse_vary(texts: list[str]) -> dict[str, list[Any]]:
    grid: dict[str, list[Any]] = {}
    for name, separator, values in (text.removeprefix("--").partition("=") for text in texts):
        if not separator or name in grid:
            raise UserError(f"Give {name} once, with all its values, as in --vary={name}=A,B.")
        grid[name] = [_parse_setting(name, value.strip()) for value in values.split(",")]
    return grid


def _parse_setting(name: str, text: str) -> Any:
    """Parses `text` as the setting's flag would."""
    define_setting_flags(flags := FlagValues())
    if name not in flags:
        return text  # The workflow rejects the name.
    is_list = isinstance(flags[name].parser, absl_flags.ListParser)
    try:
        flags[name].parse(text.replace("+", ",") if is_list else text)
    except absl_flags.Error as error:
        raise UserError(f"{name} cannot be {text!r}. See `tfcap sweep --help`.") from error
    return get_arguments(flags)[name]
