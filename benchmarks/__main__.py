"""Times tfcap and its peers on Flickr8k, and prints Markdown tables.

Example: bin/benchmark --data=flickr8k --features=flickr8k_siglip.npz --only=training
"""

import importlib
import tempfile
from pathlib import Path

from absl import app, flags

from tfcap.runtime.configuration import configure_runtime

SECTIONS = ("training", "search", "encoding", "serving", "commands", "tour", "scale")

DATA = flags.DEFINE_string("data", None, "Flickr8k's directory.", required=True)
FEATURES = flags.DEFINE_string("features", None, "Its SigLIP features; encoded if not given.")
FAST_RUN = flags.DEFINE_string("fast_run", None, "A run of `fast` on it; trained if not given.")
ONLY = flags.DEFINE_multi_enum("only", SECTIONS, SECTIONS, "A section to run; may be repeated.")
ROWS = flags.DEFINE_string("rows", "", "Run only the rows whose name matches this pattern.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "Timed repetitions of each candidate.", lower_bound=1)
ALL_SETTINGS = flags.DEFINE_bool("all_settings", False, "Try the peers' unlikely settings too.")


def main(_: list[str]) -> None:
    configure_runtime()
    from benchmarks.inputs import Inputs

    with tempfile.TemporaryDirectory() as scratch:
        paths = (flag.value and Path(flag.value) for flag in (DATA, FEATURES, FAST_RUN))
        inputs = Inputs(*paths, Path(scratch), ROWS.value, ROUNDS.value, ALL_SETTINGS.value)
        for name in ONLY.value:
            importlib.import_module(f"benchmarks.{name}").run_section(inputs)


if __name__ == "__main__":
    app.run(main)
