"""Makes the splits that the data does not give, by a hash threshold on each unit's name."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence

import pandas as pd

SPLITS = ("train", "val", "test")
HELD_OUT_FRACTION, MAX_HELD_OUT_COUNT = 0.1, 5_000
# A unit is held out if its hash lies in [start, start + fraction).
INTERVAL_STARTS = {"val": 0.0, "test": 0.5}
# Limits on a made split's size, relative to its expected size and to the split that it is part of.
MIN_SIZE_RATIO, MAX_SIZE_RATIO, MIN_REMAINING_FRACTION = 0.4, 2.5, 0.3
GOLDEN_RATIO_MULTIPLIER, HASH_RANGE = 0x9E3779B97F4A7C15, 2**64


def complete_splits(table: pd.DataFrame, known_splits: Mapping[str, str]) -> pd.Series:
    """Returns each row's split: its `given_split`, with a missing `val` or `test` held out.

    `table` also has the columns `image`, `digest`, `unit` and `unit_name`. Where a split is made,
    an image whose digest is in `known_splits` keeps that split, and the rest of its unit follows.
    """
    given = set(table["given_split"].dropna().unique())
    if given == set(SPLITS):
        return table["given_split"]
    images = table.drop_duplicates("image").set_index("image")
    images = images.assign(
        split=images["given_split"].astype(object),
        known=[known_splits.get(digest) for digest in images["digest"]],
    )
    if "train" not in given:
        # An unlabeled image trains, unless it is of the same patient or photo as a held-out one.
        inherited = _get_unit_splits(images, "split").where(images["known"].isna())
        images["split"] = images["split"].fillna(inherited).fillna("train")
    if (train_count := (images["split"] == "train").sum()) > 0:
        fraction = _compute_held_out_fraction(train_count)
        if "val" not in given:
            _hold_out(images, "train", [name for name in SPLITS[1:] if name not in given], fraction)
        elif "test" not in given:
            _hold_out(images, "val", ["test"], 0.5)
            if "test" not in set(images["split"]):
                _hold_out(images, "train", ["test"], fraction)
    splits = images["split"].dropna().to_dict()
    return pd.Series([splits.get(image) for image in table["image"].tolist()], table.index, object)


def hash_unit_name(name: str) -> float:
    """Maps `name` to [0, 1). Fibonacci hashing of its last number spreads a numbered series
    evenly, so that even twenty consecutive names are split in the expected proportions.
    """
    match = re.fullmatch(r"(.*?)(\d{1,18})(\D*)", name, re.DOTALL)
    template, number = (f"{match[1]}#{match[3]}", int(match[2])) if match else (name, 0)
    offset = int.from_bytes(hashlib.sha256(template.encode(errors="replace")).digest()[:8])
    return (offset + number * GOLDEN_RATIO_MULTIPLIER) % HASH_RANGE / HASH_RANGE


def _compute_held_out_fraction(image_count: int) -> float:
    """Halves when the data doubles. A continuous decrease would move images at every addition."""
    excess = image_count * HELD_OUT_FRACTION / MAX_HELD_OUT_COUNT
    return HELD_OUT_FRACTION / 2 ** max(math.ceil(math.log2(excess)), 0)


def _get_unit_splits(images: pd.DataFrame, column: str) -> pd.Series:
    """Returns for each image the first of `SPLITS` that its unit has in `column`, if any."""
    splits = pd.Series(None, images.index, object)
    for split in reversed(SPLITS):
        splits[images["unit"].isin(images["unit"][images[column] == split])] = split
    return splits


def _hold_out(images: pd.DataFrame, origin: str, targets: Sequence[str], fraction: float) -> None:
    """Moves about `fraction` of `origin` to each of `targets`, in `images["split"]`."""
    is_labeled, is_origin = images["split"].notna(), images["split"] == origin
    pool = images[is_origin]
    is_kept = pool["known"].notna() & ~pool["known"].isin(targets)
    pool = pool.assign(known=pool["known"].astype(object).mask(is_kept, origin))
    splits = pool["known"].fillna(_get_unit_splits(pool, "known"))
    splits[splits.isna() & pool["unit"].isin(images["unit"][is_labeled & ~is_origin])] = origin

    for target in targets:
        candidates, fixed_count = pool[splits.isna()], (splits == target).sum()
        expected_count = min(fraction, HELD_OUT_FRACTION) * is_labeled.sum()
        min_count = min(
            MIN_SIZE_RATIO * expected_count - fixed_count, MIN_REMAINING_FRACTION * len(candidates)
        )
        max_count = min(MAX_SIZE_RATIO * fraction, 1 - MIN_REMAINING_FRACTION) * len(pool)
        units = _sort_units(candidates, INTERVAL_STARTS[target])
        selected = _select_units(units, fraction, min_count, max_count - fixed_count)
        is_origin_kept = len(units) > 1 or (splits == origin).any()
        if not (selected or fixed_count or units.empty) and is_origin_kept:
            selected = [units["size"].idxmin()]
        splits[splits.isna() & pool["unit"].isin(selected)] = target
    images.loc[is_origin, "split"] = splits.fillna(origin)


def _sort_units(images: pd.DataFrame, start: float) -> pd.DataFrame:
    """Returns each unit's `size`, and the `offset` of its hash from `start`, by that offset."""
    units = images.groupby("unit").agg(
        size=("digest", "size"), name=("unit_name", "first"), digest=("digest", "first")
    )
    offsets = [(hash_unit_name(name) - start) % 1 for name in units["name"]]
    return units.assign(offset=offsets).sort_values(["offset", "digest"])


def _select_units(
    units: pd.DataFrame, threshold: float, min_count: float, max_count: float
) -> list[int]:
    """Selects the units below `threshold`. The limits on the image count matter in tiny sets."""
    selected, count = [], 0
    for unit, size, offset in zip(units.index, units["size"], units["offset"], strict=True):
        if offset >= threshold and count >= min_count:
            break
        if count + size <= max_count:
            selected.append(unit)
            count += size
    return selected
