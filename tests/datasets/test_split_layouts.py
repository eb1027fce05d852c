import openpyxl
import pytest

from tests.datasets.layout_writers import write_json, write_lines
from tests.datasets.tables import read_data, write_images, write_table
from tfcap.datasets.dataset import read_dataset
from tfcap.datasets.source import DataSource
from tfcap.datasets.split_names import find_splits_in_paths, parse_split_name
from tfcap.errors import UserError


@pytest.mark.parametrize(
    "expected",
    [
        {"train": "train", "valid": "val", "Testing": "test"},
        {"images/train2017": "train", "images/val2017": "val"},
        {"birds_train.csv": "train", "birds_dev.csv": "val"},
        {"trainImages": "train", "testset": "test"},
        {"train.en": "train", "val.en": "val"},
        {"data/train-00000-of-00001-0a1b2c3d4e5f.parquet": "train", "data/test-0.parquet": "test"},
        {"train/radiology/captions.txt": "train", "test/radiology/captions.txt": "test"},
        {"train/boat": "train", "train/train": "train", "test/boat": "test", "test/train": "test"},
        {"boat/train": "train", "boat/test": "test", "train/train": "train", "train/test": "test"},
        {"train": "train", "test": "test", "extra": None},
        {"entrenamiento": "train", "validacio\u0301n": "val", "prueba": "test"},
        {"训练集": "train", "测试集": "test"},
        {"train": "train", "eval": "val", "test": "test"},
        {"train": "train", "eval": "test"},
        {"": None, "test": "test"},
        {"cats": None, "dogs": None, "validation_images": "val"},
        {"boat": None, "car": None, "train": None, "test": "test"},
    ],
    ids=" ".join,
)
def test_a_split_layout_is_recognized(expected):
    assert find_splits_in_paths(expected) == expected


@pytest.mark.parametrize(
    "paths",
    [
        ["Steam train", "Blood test", "Kitchen"],
        ["puppy_training", "test-drive"],
        ["Val Gardena", "Night train"],
        ["Evaluation", "Holiday"],
        ["bus", "train"],
        ["prueba", "playa"],
        ["test/cats", "test/dogs"],
        ["train_test", "other"],
        [],
    ],
    ids=" ".join,
)
def test_albums_and_classes_are_not_splits(paths):
    assert find_splits_in_paths(paths) == {}


def test_a_missing_value_is_no_split_and_a_misspelled_one_is_refused():
    assert {parse_split_name(text, "") for text in ("", "N/A", "-", "nan")} == {None}
    with pytest.raises(UserError, match=r"t\.csv:2 has the split 'tset'"):
        parse_split_name("tset", "t.csv:2")


def read_splits(directory, names, **options):
    write_images(directory, *names)
    rows = [(name, f"Caption of {name}") for name in names]
    table = write_table(directory / "captions.csv", ["image", "caption"], rows)
    return list(read_dataset(DataSource(table, **options)).table["split"])


def test_directories_in_a_table_give_splits_unless_disabled(tmp_path):
    expected = ["train", "val", "test"] * 10
    names = [f"{split}/{number}.jpg" for number, split in enumerate(expected)]
    assert read_splits(tmp_path, names) == expected
    assert read_splits(tmp_path, names, split_column="").count("train") > 20


@pytest.mark.parametrize(
    "list_names",
    [
        ("train.txt", "valid.txt", "test.txt"),
        ("Train_list.txt", "dev_list.txt", "testImages.txt"),
        ("birds.train.lst", "birds.val.lst", "birds.test.lst"),
        ("train.csv", "val.csv", "test.csv"),
        ("ImageSets/Main/train.txt", "ImageSets/Main/val.txt", "ImageSets/Main/test.txt"),
    ],
)
def test_lists_of_names_give_splits(tmp_path, list_names):
    names = [f"{number}.jpg" for number in range(9)]
    for index, list_name in enumerate(list_names):
        (tmp_path / list_name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / list_name).write_text("\r\n".join(names[index::3]), "utf-8-sig")
    assert read_splits(tmp_path, names) == ["train", "val", "test"] * 3


def test_a_lone_test_list_is_kept_and_the_rest_trains(tmp_path):
    names = [f"{number}.jpg" for number in range(20)]
    (tmp_path / "test.txt").write_text("\n".join(names[:4]))
    splits = read_splits(tmp_path, names)
    assert (set(splits[:4]), set(splits[4:])) == ({"test"}, {"train", "val"})


def test_an_image_in_two_lists_is_refused(tmp_path):
    for name in ("train.txt", "test.txt"):
        (tmp_path / name).write_text("a.jpg")
    with pytest.raises(UserError, match=r"a\.jpg is in both test\.txt and train\.txt"):
        read_splits(tmp_path, ["a.jpg"])


NAMES = [f"{number}.jpg" for number in range(9)]
SPLITS = ["train"] * 5 + ["val"] * 2 + ["test"] * 2
NAMES_BY_SPLIT = {"train": NAMES[:5], "val": NAMES[5:7], "test": NAMES[7:]}


def read_given_splits(directory, **options):
    write_images(directory, *NAMES)
    return list(read_data(directory, **options).table["given_split"])


def write_labeled_table(file, header, labels):
    """`labels` has the cells of the train, the val and the test rows."""
    cells = dict(zip(NAMES_BY_SPLIT, labels, strict=True))
    rows = [(name, "A dog.", *cells[split]) for name, split in zip(NAMES, SPLITS, strict=True)]
    write_table(file, ["image", "caption", *header], rows)


@pytest.mark.parametrize(
    ("file_name", "header", "labels"),
    [
        ("t.csv", ["Aufteilung"], [["Training"], ["Validierung"], ["Test"]]),
        ("t.csv", ["split"], [["train2017"], ["Validation set"], ["holdout"]]),
        ("t.jsonl", ["split"], [["train"], ["eval"], ["test"]]),
        ("t.parquet", ["set"], [["train"], ["val"], ["test"]]),
        ("t.xlsx", ["train", "val", "test"], [[True, False, False], [0, 1, 0], ["", "", "x"]]),
    ],
)
def test_columns_give_splits_by_their_values(tmp_path, file_name, header, labels):
    write_labeled_table(tmp_path / file_name, header, labels)
    assert read_given_splits(tmp_path) == SPLITS
    assert not any(read_given_splits(tmp_path, split_column=""))


@pytest.mark.parametrize(
    ("column", "labels"),
    [("type", "train bus car"), ("stage", "dev test dev"), ("test", "yes no yes")],
)
def test_other_columns_give_no_splits(tmp_path, column, labels):
    write_labeled_table(tmp_path / "t.csv", [column], [[label] for label in labels.split()])
    assert not any(read_given_splits(tmp_path))


def test_two_different_split_columns_are_both_named(tmp_path):
    labels = [["train", "train"], ["val", "test"], ["test", "val"]]
    write_labeled_table(tmp_path / "t.csv", ["first", "second"], labels)
    with pytest.raises(UserError, match=r"first and second.*--split_column"):
        read_given_splits(tmp_path)


def test_rows_that_is_train_does_not_mark_are_the_test_split(tmp_path):
    write_labeled_table(tmp_path / "t.csv", ["is_train"], [[1], [1], [0]])
    assert read_given_splits(tmp_path) == ["train"] * 7 + ["test"] * 2


@pytest.mark.parametrize("layout", ["labeled lists", "JSON", "table"])
def test_a_separate_file_gives_splits(tmp_path, layout):
    write_labeled_table(tmp_path / "text.csv", [], [[]] * 3)
    if layout == "JSON":
        write_json(tmp_path / "splits.json", NAMES_BY_SPLIT)
    elif layout == "table":
        write_table(tmp_path / "splits.csv", ["file", "split"], [*zip(NAMES, SPLITS, strict=True)])
    else:
        for split, names in NAMES_BY_SPLIT.items():
            write_lines(tmp_path / f"{split}.txt", [f"{name} 3" for name in names])
    assert read_given_splits(tmp_path) == SPLITS


def test_a_lone_table_named_test_gives_no_split(tmp_path):
    write_labeled_table(tmp_path / "text.csv", [], [[]] * 3)
    write_lines(tmp_path / "test.csv", ["image", *NAMES[:2]])
    assert not any(read_given_splits(tmp_path))


def test_sheets_give_splits(tmp_path):
    book = openpyxl.Workbook()
    for split, names in NAMES_BY_SPLIT.items():
        sheet = book.create_sheet(split.title())
        for row in [("image", "caption"), *((name, "A dog.") for name in names)]:
            sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read_given_splits(tmp_path) == SPLITS


def test_json_keys_with_generic_words_give_splits(tmp_path):
    document = {
        f"{split}_data": dict.fromkeys(names, "A dog.") for split, names in NAMES_BY_SPLIT.items()
    }
    write_json(tmp_path / "t.json", document)
    assert read_given_splits(tmp_path) == SPLITS


def test_coco_images_give_their_names_and_splits(tmp_path):
    # Each id is the number of another image.
    images = [{"id": 8 - i, "filename": NAMES[i], "split": SPLITS[i]} for i in range(9)]
    annotations = [{"image_id": 8 - i, "caption": [f"Dog {i}.", "A dog."]} for i in range(9)]
    write_json(tmp_path / "t.json", {"images": images, "annotations": annotations})
    assert read_given_splits(tmp_path)[::2] == SPLITS
    assert list(read_data(tmp_path).table["image"][::2]) == NAMES
