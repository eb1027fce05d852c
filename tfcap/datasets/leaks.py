"""Describes the duplicates that tfcap must not remove itself."""

import pandas as pd

MIN_PLACEHOLDER_COUNT = 3  # names, and different captions
MAX_EXAMPLE_COUNT = 3


def describe_leaks(table: pd.DataFrame) -> list[str]:
    """Reports the units that have images in `train` and in a held-out split."""
    images = table.drop_duplicates("image").astype({"digest": object})  # for a faster `isin`
    train, messages = images[images["split"] == "train"], []
    for split in ("val", "test"):
        held_out = images[images["split"] == split]
        is_identical = held_out["digest"].isin(train["digest"])
        is_related = held_out["unit"].isin(train["unit"]) & ~is_identical
        for column, leaked, relation in (
            ("digest", held_out[is_identical], "identical to"),
            ("unit", held_out[is_related], "of the same patient or photo as"),
        ):
            if len(leaked):
                example = leaked.iloc[0]
                original = train[train[column] == example[column]].iloc[0]
                messages.append(
                    f"{len(leaked)} {split} images are {relation} a train image, such as "
                    f"{example['image']} and {original['image']}. The {split} scores will be too "
                    "high. Remove the duplicates, or pass an empty --split_column= to a new run."
                )
    return messages


def describe_placeholders(table: pd.DataFrame) -> list[str]:
    """Reports a file, such as "no image available", that has many names and captions."""
    images = table.drop_duplicates("image")
    images = images[images["digest"].duplicated(keep=False)]
    counts = images.groupby("digest").agg(names=("image", "size"), captions=("caption", "nunique"))
    counts = counts[counts["captions"] >= MIN_PLACEHOLDER_COUNT].nlargest(
        MAX_EXAMPLE_COUNT, "names"
    )
    return [
        f"{count} images with different captions are identical, such as "
        f"{' and '.join(images['image'][images['digest'] == digest][:2])}. "
        "If that file is a placeholder for a missing image, remove those rows."
        for digest, count in counts["names"].items()
    ]
