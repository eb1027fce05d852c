"""Reports that a key joins to their images."""

import re

import numpy as np
import pandas as pd
import pytest

from tests.datasets.tables import list_rows, read_data, write_images, write_table
from tfcap.errors import UserError

HEADER = ["uid", "image", "findings", "impression"]
KEYED = {"key_column": ["uid"], "caption_column": ["findings+impression"]}
FLAGS = "--key_column=uid", "--caption_column=findings+impression"


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_second_table_names_each_studys_images(tmp_path, suffix):
    reports = [
        (1, "Xray Chest", "Heart normal.\nLungs clear", "No disease."),
        (2, "Xray Chest", "", "Stable."),
        (3, "Xray Chest", "", ""),
        (4, "Xray Chest", "No image.", ""),
    ]
    views = [("1", "f.png"), ("1.0", "l.png"), ("2", "x.png"), ("3", "y.png")]
    write_images(tmp_path / "images", *(name for _, name in views))
    write_table(tmp_path / f"reports.{suffix}", HEADER, reports)
    table = write_table(tmp_path / "views.csv", ["uid", "filename"], views)
    dataset = read_data(tmp_path, image_table=table, **KEYED)
    assert list_rows(dataset) == [
        ("f.png", "Heart normal. Lungs clear. No disease."),
        ("l.png", "Heart normal. Lungs clear. No disease."),
        ("x.png", "Stable."),
    ]
    assert [reason for _, reason in dataset.skipped] == [
        "the caption has no words",
        "no image in views.csv has its key",
    ]


@pytest.mark.parametrize("pattern", ["{}/{}.png", "all/{}/series/{}.png", "x/{}_IM-{}.dcm.png"])
def test_key_in_image_path_joins_a_study_in_one_split(tmp_path, pattern):
    studies = {pattern.format(uid, view): uid for uid in range(1, 21) for view in (1, 2)}
    write_images(tmp_path, *studies)
    rows = [(uid, "Xray", f"Study {uid}", "") for uid in range(1, 21)]
    dataset = read_data(write_table(tmp_path / "reports.csv", HEADER, rows), **KEYED)
    assert set(zip(dataset.table["path"], dataset.table["caption"], strict=True)) == {
        (tmp_path / name, f"Study {uid}") for name, uid in studies.items()
    }
    assert dataset.count_images_by_split() == {"train": 32, "val": 4, "test": 4}
    assert dataset.table.groupby("caption")["split"].nunique().max() == 1


def test_sections_end_in_a_full_stop_and_missing_keys_do_not_join(tmp_path):
    rows = [
        (1, "", "ठीक है", "A"),
        (2, "", "Old (2019)", "B"),
        (3, "", "正常。", "C"),
        ("N/A", "", "D", ""),
    ]
    views = [(row[0], f"{number}.png") for number, row in enumerate(rows)]
    write_images(tmp_path, *(name for _, name in views))
    table = write_table(tmp_path / "views.csv", ["uid", "file"], views)
    dataset = read_data(write_table(tmp_path / "r.csv", HEADER, rows), image_table=table, **KEYED)
    assert list(dataset.table["caption"]) == ["ठीक है. A", "Old (2019). B", "正常。 C"]
    assert [where for where, _ in dataset.skipped] == ["views.csv:5", "r.csv:5"]


def test_a_patient_in_either_table_stays_in_one_split(tmp_path):
    write_images(tmp_path, *(f"{uid}.png" for uid in range(40)))
    rows = [(uid, "", f"Patient {uid % 10}", "") for uid in range(40)]
    reports = write_table(tmp_path / "reports.csv", ["study_id", *HEADER[1:]], rows)
    header, views = ["study", "file", "Patient ID"], [(n, f"{n}.png", n % 10) for n in range(40)]
    options = KEYED | {"key_column": ["study_id", "study"], "image_table": tmp_path / "views.csv"}
    write_table(tmp_path / "views.csv", header, views)
    assert read_data(reports, **options).table.groupby("caption")["split"].nunique().max() == 1

    splits = ["train"] * 38 + ["val", "test"]
    rows = [(*view, split) for view, split in zip(views, splits, strict=True)]
    write_table(tmp_path / "views.csv", [*header, "split"], rows)
    with pytest.raises(UserError, match=r"reports\.csv:40 puts its group in a second split"):
        read_data(reports, **options)
    assert read_data(reports, **options, group_column="").count_images_by_split()["train"] == 38


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("7,a.png,Secret mass,Secret\n", FLAGS, "no column uid"),
        ("ACC7701,Secret,Secret\n", (), "no column of images"),
        ("uid,findings,impression\n9,Secret,Secret\n", FLAGS, "Only 0 of 1 reports"),
        ("uid,findings,impression\n7,Secret,\nSecret too,Secret,\n", FLAGS, "has its key"),
        ("uid,findings,impression\n1.2E+11,Secret,\n", FLAGS, "spreadsheet rounded"),
        ("file,text\n7.png,Fine\nSecret mass, secret\n", (), "its image: not found"),
        ("file,text,split\n7.png,Fine, secret mass\n", (), "an unknown split"),
        ("uid,image,text\n7,Secret chest,Fine\n", (), "column image .* --image_column"),
    ],
)
def test_no_message_quotes_a_report(tmp_path, tfcap, text, flags, message):
    write_images(tmp_path, "7.png")
    (tmp_path / "reports.csv").write_text(text)
    _, out, err = tfcap("inspect", f"--data={tmp_path}", *flags)
    assert re.search(message, out + err)
    assert "secret" not in (out + err).lower()


@pytest.mark.slow
def test_indiana(test_data, tmp_path):
    files = [test_data / f"xray/indiana_{name}.csv" for name in ("reports", "projections")]
    reports, views = (pd.read_csv(file, keep_default_na=False) for file in files)
    features = np.arange(len(views))[:, None]
    np.savez(tmp_path / "f.npz", names=list(views["filename"]), features=features)
    options = {"key_column": ["uid"], "caption_column": ["findings"], "image_table": files[1]}
    dataset = read_data(files[0], features=tmp_path / "f.npz", **options)

    joined = views.merge(reports[reports["findings"] != ""], on="uid")
    texts = joined["findings"].str.replace("<BR>", " ").str.split().str.join(" ")
    assert sorted(list_rows(dataset)) == sorted(zip(joined["filename"], texts, strict=True))
    assert len(dataset.skipped) == 514
    assert (
        dataset.table.merge(views, left_on="image", right_on="filename")
        .groupby("uid")["split"]
        .nunique()
        .max()
        == 1
    )
