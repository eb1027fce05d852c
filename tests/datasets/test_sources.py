"""The selection of the caption file, the caption column and the image file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.datasets.layout_writers import write_file, write_json, write_lines
from tests.datasets.tables import list_rows, read_data, write_images, write_table
from tfcap.datasets.dataset import read_dataset
from tfcap.datasets.source import DataSource
from tfcap.errors import UserError
from tfcap.storage.protected_files import replace_if_unmodified
from tfcap.workflows.sources import build_data_source, require_separate_output

HEADER = ["image", "caption"]
ROWS = [(f"{number}.jpg", f"A boat at pier {number}.") for number in range(6)]
OTHER_ROWS = [(image, f"Something else, number {image[0]}.") for image, _ in ROWS]
BOXES = "1 0.5 0.25 0.1 0.1\n0 0.1 0.2 0.3 0.4"


@pytest.fixture
def directory(tmp_path):
    write_images(tmp_path, *(image for image, _ in ROWS))
    return tmp_path


def write_sidecars(directory, rows, suffix=".txt"):
    for image, text in rows:
        write_file((directory / image).with_suffix(suffix), text)


@pytest.mark.parametrize("name", ["captions_new.csv", "week2.xlsx", "metadata.jsonl"])
def test_two_different_tables_are_both_named(directory, name):
    write_table(directory / "captions.csv", HEADER, OTHER_ROWS[:2])
    write_table(directory / name, HEADER, ROWS)
    with pytest.raises(UserError, match=rf"holds captions\.csv, {name}\. Name"):
        read_data(directory)


def test_identical_tables_prefer_the_copy_with_splits(directory):
    write_table(directory / "captions.csv", HEADER, ROWS)
    for split, rows in (("train", ROWS[:2]), ("val", ROWS[2:3]), ("test", ROWS[3:])):
        write_table(directory / f"{split}.csv", HEADER, rows)
    assert read_data(directory).count_images_by_split() == {"train": 2, "val": 1, "test": 3}


def test_two_versions_of_one_split_are_not_merged(directory):
    for name, rows in (("train", ROWS[:4]), ("train_2", OTHER_ROWS[:4]), ("test", ROWS[4:])):
        write_table(directory / f"{name}.csv", HEADER, rows)
    with pytest.raises(UserError, match=r"train\.csv, train_2\.csv"):
        read_data(directory)


@pytest.mark.parametrize("suffix", ["csv", "txt"])
def test_undecodable_part_is_not_dropped(directory, suffix):
    write_lines(directory / f"train.{suffix}", map("\t".join, ROWS[:4]))
    write_file(directory / f"test.{suffix}", "5.jpg\tUn café".encode("cp1252"))
    with pytest.raises(UserError, match=rf"test\.{suffix}:1 is not utf-8"):
        read_data(directory)


@pytest.mark.parametrize("captions", ["sidecars", "table"])
def test_notes_on_a_few_images_are_not_captions(directory, captions, caplog):
    write_table(directory / "todo.csv", ["file", "comment"], [("1.jpg", "Shoot again")])
    write_lines(directory / "notes.txt", ["2.jpg is blurred"])
    if captions == "sidecars":
        write_sidecars(directory, ROWS)
    else:
        write_table(directory / "text/final.csv", HEADER, ROWS)
        write_sidecars(directory, [("3.jpg", "Ask for permission")])
    assert list_rows(read_data(directory)) == ROWS
    assert "todo.csv" in caplog.text


def test_notes_alone_are_not_captions(directory):
    write_lines(directory / "Notes.txt", ["2.jpg is blurred"])
    write_sidecars(directory / "notes", OTHER_ROWS)
    with pytest.raises(UserError, match=r"holds no .* file of captions"):
        read_data(directory)


def test_numbered_names_count_as_existing_images(directory):
    write_lines(directory / "tokens.txt", [f"{image}#0\t{text}" for image, text in ROWS])
    write_table(directory / "todo.csv", ["file", "comment"], [("1.jpg", "Shoot again")])
    assert list_rows(read_data(directory)) == ROWS


def test_sidecars_and_a_different_table_are_both_named(directory):
    write_sidecars(directory, OTHER_ROWS)
    write_table(directory / "shop.csv", HEADER, ROWS)
    with pytest.raises(UserError, match=r"shop\.csv, the \.txt files"):
        read_data(directory)
    assert list_rows(read_data(directory / "shop.csv")) == ROWS


def test_caption_suffix_precedes_tags_in_txt(directory, caplog):
    write_sidecars(directory, [(image, "outdoors, boat") for image, _ in ROWS])
    write_sidecars(directory, ROWS[:5], ".caption")
    assert list_rows(read_data(directory)) == ROWS[:5]
    assert "not the .txt files" in caplog.text


def test_two_caption_directories_are_both_named(directory):
    write_sidecars(directory / "en", ROWS)
    write_sidecars(directory / "de", OTHER_ROWS)
    with pytest.raises(UserError, match=r"in de/, .* in en/"):
        read_data(directory)
    assert list_rows(read_data(directory / "en", images=directory)) == ROWS


@pytest.mark.parametrize("label", [BOXES, "boat 10 20 30 40", "10,20,30,40"])
def test_bounding_boxes_are_never_captions(directory, label):
    write_sidecars(directory, [(image, label) for image, _ in ROWS])
    with pytest.raises(UserError, match="bounding box"):
        read_data(directory)
    write_table(directory / "annotations/text.csv", HEADER, ROWS)
    assert list_rows(read_data(directory)) == ROWS


def test_bounding_boxes_after_a_name_are_not_captions(directory):
    write_lines(directory / "truth.txt", [f"{image}\t10,20,30,40,1" for image, _ in ROWS])
    with pytest.raises(UserError, match="bounding box"):
        read_data(directory)


def test_sidecar_of_two_images_names_both(directory):
    write_images(directory, "0.png")
    write_sidecars(directory, ROWS)
    dataset = read_data(directory)
    assert list_rows(dataset) == ROWS[1:]
    assert dataset.skipped == [("0.txt:1", "0: could be 0.jpg or 0.png")]


@pytest.mark.parametrize(
    ("image", "sidecar"),
    [
        ("{}_images/0.jpg", "{}_captions/0.txt"),
        ("birds/images/{}/0.jpg", "text/{}/0.txt"),
        ("{}/0.jpg", "{}/0_caption.txt"),
    ],
)
def test_sidecar_paths(tmp_path, image, sidecar):
    splits = ("test", "train", "val")
    write_images(tmp_path, *map(image.format, splits))
    for split in splits:
        write_file(tmp_path / sidecar.format(split), split)
    assert list_rows(read_data(tmp_path), "split") == [(image.format(s), s, s) for s in splits]


def test_generated_sidecars_and_tables_are_not_read(directory):
    write_table(directory / "by_hand.csv", HEADER, ROWS)
    for name in ["captions.csv", *(f"{number}.txt" for number in range(6))]:
        with replace_if_unmodified(directory / name) as path:
            path.write_text("image,caption\n0.jpg,A guess\n")
    assert list_rows(read_data(directory)) == ROWS


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("prompt", ["Describe this image briefly."] * 6),
        ("text", ["en"] * 6),
        ("comment", ["Needs a new crop", "Too dark to use", *[""] * 4]),
    ],
)
def test_implausible_caption_column_names_the_alternative(directory, column, values):
    rows = [(*row, value) for row, value in zip(ROWS, values, strict=True)]
    file = write_table(directory / "t.csv", ["image", "blurb", column], rows)
    with pytest.raises(UserError, match=f"in {column} or in blurb.*--caption_column"):
        read_data(file)
    assert list_rows(read_data(file, caption_column=["blurb"])) == ROWS


@pytest.mark.parametrize("column", ["caption_language", "has_caption", "caption_source", "prompt"])
def test_columns_about_the_caption_are_ignored(directory, column):
    rows = [(*row, "en") for row in ROWS]
    file = write_table(directory / "t.jsonl", ["image", "response", column], rows)
    assert list_rows(read_data(file)) == ROWS


def test_image_and_split_columns_are_found_by_their_values(directory):
    splits = ["train"] * 4 + ["valid", "test"]
    rows = [(9, *row, split) for row, split in zip(ROWS, splits, strict=True)]
    dataset = read_data(write_table(directory / "t.csv", ["id", "bild", "caption", "set"], rows))
    assert list_rows(dataset) == ROWS
    assert list(dataset.table["split"]) == ["train"] * 4 + ["val", "test"]


def test_missing_image_is_not_replaced_by_one_of_another_directory(directory):
    write_images(directory, "trip/7.jpg")
    rows = [*ROWS[1:], ("trip/7.jpg", "A ferry"), ("trip/0.jpg", "A lost image")]
    dataset = read_data(write_table(directory / "t.csv", HEADER, rows))
    assert dataset.skipped == [("t.csv:8", "trip/0.jpg: not found")]


def test_names_are_relative_to_the_caption_file(directory):
    write_images(directory / "spring", *(f"{number}.png" for number in range(5)))
    write_table(directory / "spring/t.csv", HEADER, [(image[0], text) for image, text in ROWS])
    dataset = read_data(directory)
    assert list(dataset.table["path"]) == [directory / f"spring/{n}.png" for n in range(5)]


def test_names_that_restart_in_each_split_are_qualified(tmp_path):
    splits = ("train", "val", "test")
    write_images(tmp_path, *(f"images/{split}2017/0.jpg" for split in splits))
    file = write_table(tmp_path / "t.csv", [*HEADER, "split"], [("0.jpg", s, s) for s in splits])
    assert list_rows(read_data(file)) == [(f"images/{s}2017/0.jpg", s) for s in splits]


@pytest.mark.parametrize("template", ["{directory}/{image}", "../{image}"])
def test_path_in_table_does_not_override_images_flag(directory, template):
    write_images(directory / "resized", *(image for image, _ in ROWS))
    rows = [(template.format(directory=directory, image=image), text) for image, text in ROWS]
    dataset = read_data(
        write_table(directory / "t.csv", HEADER, rows), images=directory / "resized"
    )
    assert {path.parent for path in dataset.table["path"]} == {directory / "resized"}


def test_every_data_argument_is_read_with_its_images(tmp_path):
    write_images(tmp_path, "a/0.jpg", "a/1.jpg", "b/0.jpg")
    write_table(tmp_path / "a/t.csv", [*HEADER, "split"], [(*ROWS[0], "train"), (*ROWS[1], "test")])
    write_table(tmp_path / "b/t.csv", HEADER, [OTHER_ROWS[0], ("0.jpg", "")])
    source = build_data_source([tmp_path / "a", str(tmp_path / "b/t.csv")], {})
    dataset = read_dataset(DataSource.from_record(json.loads(json.dumps(source.to_record()))))
    assert list(dataset.table["image"]) == ["a/0.jpg", "a/1.jpg", "b/0.jpg"]
    assert list(dataset.table["given_split"]) == ["train", "test", "train"]
    assert dataset.skipped[0].where == f"{tmp_path}/b/t.csv:3"
    with pytest.raises(UserError, match="--out is the data directory"):
        require_separate_output(source, tmp_path / "a")


def test_repeated_data_arguments_name_their_splits(directory):
    files = [write_table(directory / "train.csv", HEADER, ROWS[:2])]
    files.append(write_table(directory / "test.csv", HEADER, ROWS[2:]))
    assert list(read_data(tuple(files)).get_split("test")["image"]) == [row[0] for row in ROWS[2:]]
    with pytest.raises(UserError, match="same path twice"):
        read_data((files[0], files[0]))


def test_record_of_one_path_is_a_string(tmp_path):
    record = build_data_source([tmp_path], {"caption_column": "a,b"}).to_record()
    assert (record["data"], record["caption_column"]) == (str(tmp_path), ("a", "b"))
    assert DataSource.from_record(record).data == tmp_path


def test_dataframe_cells_and_record(directory, monkeypatch):
    monkeypatch.chdir(directory)
    images = ["0.jpg", Path("1.jpg"), np.int64(2), Image.new("RGB", (4, 4)), "4.jpg"]
    captions = ["A", np.array(["B", "C"]), "D", "E", pd.NA]
    frame = pd.DataFrame({"Photo": images, "Text": captions}).set_index("Photo")
    source = build_data_source(frame, {})
    dataset = read_dataset(source)
    assert list(dataset.table["caption"]) == list("ABCDE")
    assert list(dataset.table["image"][:4]) == ["0.jpg", "1.jpg", "1.jpg", "2.jpg"]
    assert dataset.skipped == [("DataFrame.iloc[4]", "the caption has no words")]
    with pytest.raises(UserError, match=r"was a DataFrame.*--data"):
        read_dataset(DataSource.from_record(json.loads(json.dumps(source.to_record()))))


@pytest.mark.parametrize("data", [None, [], "", 7, {"image": []}])
def test_invalid_data_argument_is_refused(data):
    with pytest.raises(UserError, match="data"):
        build_data_source(data, {})


def test_aligned_files_must_have_equal_lengths(directory):
    write_lines(directory / "images.txt", [image for image, _ in ROWS])
    write_lines(directory / "captions.txt", [text for _, text in ROWS[1:]])
    with pytest.raises(UserError, match=r"has 5 lines, and .*images\.txt has 6"):
        read_data(directory)


def test_aligned_files_in_two_languages_are_both_named(directory):
    write_lines(directory / "train.txt", [image for image, _ in ROWS])
    write_lines(directory / "train.en", [text for _, text in ROWS])
    write_lines(directory / "train.de", [text for _, text in OTHER_ROWS])
    with pytest.raises(UserError, match=r"train\.de, train\.en"):
        read_data(directory)
    assert list_rows(read_data(directory / "train.en")) == ROWS


def test_two_nested_caption_lists_are_both_named(directory):
    record = {"image": "0.jpg", "human": [{"text": "A"}], "machine": [{"text": "B"}]}
    with pytest.raises(UserError, match="both human and machine"):
        read_data(write_json(directory / "t.json", [record]))
