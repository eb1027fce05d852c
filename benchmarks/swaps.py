"""Swaps 5% of the training captions between images, and counts how many `tfcap rank` finds.

Usage: bin/in-venv python -m benchmarks.swaps DATA OUT [--captions_an_image=N] [--seed=N]
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from tfcap.cli.main import main as tfcap
from tfcap.datasets.dataset import read_dataset
from tfcap.datasets.source import DataSource

SWAPPED_FRACTION, WORST_FRACTIONS = 0.05, (0.05, 0.1)


def swap_captions(table: pd.DataFrame, seed: int) -> pd.DataFrame:
    train = table[table["split"] == "train"]
    chosen = train.sample(frac=1, random_state=seed).drop_duplicates("image")
    chosen = chosen[: round(SWAPPED_FRACTION * len(train))]
    table = table.assign(is_swapped=table.index.isin(chosen.index))
    table.loc[chosen.index, "caption"] = np.roll(chosen["caption"], 1)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--captions_an_image", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1)  # The scorer was tuned on the swaps of 0.
    arguments = parser.parse_args()
    table = read_dataset(DataSource(arguments.data)).table.dropna(subset="split")
    table = swap_captions(table.groupby("image").head(arguments.captions_an_image), arguments.seed)

    arguments.out.mkdir(parents=True, exist_ok=True)
    data, run = arguments.out / "captions.csv", arguments.out / "run"
    table[["image", "caption", "split"]].to_csv(data, index=False)
    images = f"--images={Path(table['path'].iloc[0]).parent}"
    if tfcap(["prepare", f"--data={data}", images, f"--out={run}"]) or tfcap(
        ["rank", f"--model={run}"]
    ):
        sys.exit(1)

    listed, swapped = pd.read_csv(run / "mismatches.csv"), table[table["is_swapped"]]
    for fraction in WORST_FRACTIONS:
        found = len(listed[: round(fraction * len(listed))].merge(swapped, on=["image", "caption"]))
        print(f"The worst {fraction:.0%} hold {found} of the {len(swapped)} swapped captions.")


if __name__ == "__main__":
    main()
