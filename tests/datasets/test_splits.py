import hashlib
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.datasets.tables import write_images, write_table
from tfcap.datasets.dataset import read_dataset
from tfcap.datasets.source import DataSource
from tfcap.datasets.splits import complete_splits
from tfcap.datasets.units import assign_units
from tfcap.errors import UserError


def make_splits(names, known_splits=None, **columns):
    """Returns the split by name. By default each image has its name as digest, and no labels."""
    defaults = {"digest": names, "given_split": None, "key": None, "group": None, "path": None}
    table = pd.DataFrame(
        {"image": names, "local_name": names, "where": ""} | defaults | columns, dtype=object
    )
    table["identifiers"] = [()] * len(names)
    table, _ = assign_units(table, use_dicom_patients=False, compare_pixels=False)
    return dict(zip(names, complete_splits(table, known_splits or {}), strict=True))


def generate_names(count, template="{}.jpg"):
    return [template.format(number) for number in range(count)]


def generate_hashed_names(count):
    return [hashlib.sha256(name.encode()).hexdigest()[:12] for name in generate_names(count)]


def count_splits(splits):
    counts = Counter(splits.values())
    return counts["train"], counts["val"], counts["test"]


@pytest.mark.parametrize(
    ("given_counts", "expected"),
    [
        ({None: 100}, (80, 10, 10)),
        ({"train": 100}, (80, 10, 10)),
        ({"train": 100, "val": 30}, (100, 15, 15)),
        ({"train": 100, "test": 30}, (90, 10, 30)),
        ({None: 100, "test": 30}, (90, 10, 30)),
        ({None: 100, "val": 30}, (100, 15, 15)),
        ({"train": 100, "val": 1}, (90, 1, 10)),
        ({"train": 50, "val": 5, "test": 7, None: 9}, (50, 5, 7)),
    ],
)
def test_only_missing_splits_are_made(given_counts, expected):
    labels = list(Counter(given_counts).elements())
    splits = make_splits(generate_names(len(labels)), given_split=labels)
    assert count_splits(splits) == pytest.approx(expected, abs=1)
    pairs = zip(labels, splits.values(), strict=True)
    assert all(split == "test" for label, split in pairs if label == "test")


LABELS = st.none() | st.integers(0, 25).map(str)


@given(st.lists(st.tuples(st.integers(0, 60), LABELS, LABELS), min_size=1), st.randoms())
def test_photos_studies_and_groups_are_never_separated_in_any_row_order(rows, rng):
    table = pd.DataFrame(rows, generate_names(len(rows)), ["digest", "key", "group"], object)

    def split_table(table):
        return pd.Series(make_splits(list(table.index), **table.to_dict("list")))

    splits = split_table(table)
    for column in table:
        assert (splits.groupby(table[column]).nunique() == 1).all()
    assert splits.notna().all() and "train" in set(splits)
    shuffled = table.iloc[rng.sample(range(len(table)), len(table))]
    assert split_table(shuffled).to_dict() == splits.to_dict()


@given(st.lists(st.integers(0, 40), min_size=3).filter(lambda digests: len(set(digests)) >= 3))
def test_three_different_images_fill_every_split(digests):
    splits = make_splits(generate_names(len(digests)), digest=digests)
    assert set(splits.values()) == {"train", "val", "test"}


@given(st.sets(st.text("abcdef", min_size=6, max_size=6), min_size=10, max_size=60))
def test_a_tiny_set_holds_out_between_4_and_25_percent(names):
    _, *held_out_counts = count_splits(make_splits(sorted(names)))
    assert all(0.04 <= count / len(names) <= 0.25 for count in held_out_counts)


@pytest.mark.parametrize(
    ("names", "counts"),
    [
        (generate_names(300, "IMG_{:04}.jpg"), (20, 21, 35, 100)),
        (generate_names(60, "a/{}.jpg") + generate_names(60, "b/{}.jpg"), (60, 90)),
        (generate_hashed_names(2000), (150, 151, 1000)),
    ],
    ids=["numbered", "repeated", "random"],
)
def test_adding_images_moves_no_earlier_image(names, counts):
    final_splits = make_splits(names)
    for count in counts:
        assert make_splits(names[:count]).items() <= final_splits.items()


def test_adding_an_image_to_a_patient_or_a_copy_of_a_photo_moves_no_earlier_image():
    names, patients = generate_names(60, "visit{}.jpg"), generate_names(60, "P{}")
    extended = make_splits(names + generate_names(60), group=patients * 2)
    assert make_splits(names, group=patients).items() <= extended.items()
    extended = make_splits(names + generate_names(60, "flipped_visit{}.jpg"))
    assert make_splits(names).items() <= extended.items()


@pytest.mark.slow
def test_a_large_set_holds_out_at_most_5000_images():
    _, *held_out_counts = count_splits(make_splits(generate_names(60_000)))
    assert all(2_500 <= count <= 5_000 for count in held_out_counts)


def test_a_huge_group_does_not_empty_the_training_split():
    for huge_group in map(str, range(100, 120)):
        groups = [huge_group] * 60 + [str(number // 2) for number in range(40)]
        train_count, *held_out_counts = count_splits(make_splits(generate_names(100), group=groups))
        assert train_count >= 80 and min(held_out_counts) >= 4


@pytest.mark.parametrize("given_split", [None, "train"])
def test_known_splits_are_kept_even_within_one_unit(given_split):
    names = generate_names(40)
    known = dict(
        zip(
            names,
            np.random.default_rng(0).choice(["train", "val", "test"], 40).tolist(),
            strict=True,
        )
    )
    groups = [str(number // 2) for number in range(40)]
    assert make_splits(names, known, group=groups, given_split=given_split) == known


def test_a_new_image_follows_its_unit_and_prefers_train():
    known = {"a": "train", "b": "val", "c": "test", "d": "test"}
    splits = make_splits(list("abcdwxy"), known, group=list("1231123"))
    assert splits == known | {"w": "train", "x": "val", "y": "test"}


def test_only_new_images_are_held_out_from_an_ancestors_training_set():
    names = generate_names(530)
    splits = make_splits(names, dict.fromkeys(names[:500], "train"))
    assert {splits[name] for name in names[:500]} == {"train"}
    assert min(count_splits({name: splits[name] for name in names[500:]})) >= 3


def test_given_splits_take_precedence_over_known_ones():
    labels = ["train"] * 6 + ["val"] * 2 + ["test"] * 2
    known = dict(zip(generate_names(10), reversed(labels), strict=True))
    assert list(make_splits(list(known), known, given_split=labels).values()) == labels


def test_an_unlabeled_image_of_a_test_patient_does_not_train():
    groups, labels = ["1", *map(str, range(1, 20))], ["test"] + [None] * 19
    assert make_splits(generate_names(20), group=groups, given_split=labels)["1.jpg"] == "test"


@pytest.mark.parametrize("placeholder", ["n/a", "na", "-", "?", "unknown", "null", "#n/a", "-1"])
def test_a_missing_identifier_joins_nobody(placeholder):
    names = generate_names(40)
    assert make_splits(names, group=placeholder, key=placeholder) == make_splits(names)


@pytest.mark.parametrize("templates", [("p-{}", "p{}"), ("{}", "{:06}"), ("ab {:03}", "ab_{}")])
def test_two_spellings_of_an_identifier_are_one_group(templates):
    groups = [template.format(number) for template in templates for number in range(1, 31)]
    splits = list(make_splits(generate_names(60), group=groups).values())
    assert splits[:30] == splits[30:]


def test_a_group_column_and_the_images_of_one_row_stay_together(tmp_path):
    rows = [(f"{n}a.jpg", f"{n}b.jpg", f"Shoe {n}", f"L{n % 10}") for n in range(30)]
    write_images(tmp_path, *(name for row in rows for name in row[:2]))
    write_table(tmp_path / "shop.csv", ["image1", "image2", "caption", "line"], rows)
    lines = {caption: line for *_, caption, line in rows}
    ungrouped = read_dataset(DataSource(tmp_path)).table
    grouped = read_dataset(DataSource(tmp_path, group_column="line")).table
    assert ungrouped.groupby("caption")["split"].nunique().max() == 1
    assert ungrouped.groupby(ungrouped["caption"].map(lines))["split"].nunique().max() > 1
    assert grouped.groupby(grouped["caption"].map(lines))["split"].nunique().max() == 1
    assert set(grouped["split"]) == {"train", "val", "test"}


def test_a_stored_runs_splits_restore_its_fingerprint(tmp_path):
    names = generate_names(30)
    write_images(tmp_path, *names)
    table = write_table(tmp_path / "captions.csv", ["image", "caption"], [(n, n) for n in names])
    labels = ["val", "test", "train"] * 10
    rows = list(zip(names, names, labels, strict=True))
    stored = read_dataset(
        DataSource(write_table(tmp_path / "stored.csv", ["image", "caption", "split"], rows))
    )
    known = dict(zip(stored.table["digest"], labels, strict=True))
    resumed = read_dataset(DataSource(table), known)
    assert resumed.compute_fingerprint() == stored.compute_fingerprint()
    assert (stored.has_given_splits, resumed.has_given_splits) == (True, False)


def test_held_out_splits_alone_are_kept_and_refused_for_training(tmp_path):
    rows = [(name, "A dog.", "test") for name in generate_names(10)]
    write_images(tmp_path, *generate_names(10))
    dataset = read_dataset(
        DataSource(write_table(tmp_path / "t.csv", ["image", "caption", "split"], rows))
    )
    assert set(dataset.table["split"]) == {"test"}
    with pytest.raises(UserError, match=r"no train images.*--split_column="):
        dataset.require_trainable()
