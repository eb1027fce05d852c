"""Directory layouts of published data sets, and feature files."""

import json

import numpy as np
import pytest
import scipy.io

from tests.datasets.tables import list_rows, read_data, write_images, write_table
from tfcap.datasets.feature_file import read_feature_file
from tfcap.datasets.readers import read_captions
from tfcap.datasets.source import DataSource
from tfcap.errors import UserError

SPLIT_BY_DIRECTORY = {"train": "train", "validation": "val", "test": "test"}
HEADER = ["file_name", "text"]


def format_karpathy_json(*entries):
    images = [
        entry | {"sentences": [{"tokens": ["x"], "raw": entry["filename"]}]} for entry in entries
    ]
    return json.dumps({"images": images})


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("parent", ["", "data/"])
def test_image_directory_whose_splits_reuse_a_name(tmp_path, suffix, parent):
    write_images(tmp_path, *(f"{parent}{directory}/0.jpg" for directory in SPLIT_BY_DIRECTORY))
    for directory in SPLIT_BY_DIRECTORY:
        write_table(
            tmp_path / f"{parent}{directory}/metadata.{suffix}", HEADER, [("0.jpg", directory)]
        )
    assert set(list_rows(read_data(tmp_path), "split")) == {
        (f"{parent}{directory}/0.jpg", directory, split)
        for directory, split in SPLIT_BY_DIRECTORY.items()
    }


def test_class_directory_named_train_is_not_a_split(tmp_path):
    write_images(tmp_path, "train/1.jpg", "boat/2.jpg", "car/3.jpg")
    for image in tmp_path.glob("*/*.jpg"):
        image.with_suffix(".txt").write_text("A vehicle")
    assert read_data(tmp_path).count_images_by_split() == {"train": 1, "val": 1, "test": 1}


def test_a_table_for_each_split(tmp_path):
    write_images(tmp_path, "images/train.jpg", "images/dev.jpg", "images/test.jpg")
    for name in ("train", "dev", "test"):
        write_table(tmp_path / f"{name}.tsv", HEADER, [(name, name)])
    assert [row[1:] for row in list_rows(read_data(tmp_path), "split")] == [
        ("dev", "val"),
        ("test", "test"),
        ("train", "train"),
    ]


def test_text_sidecars(tmp_path):
    write_images(tmp_path, "a.jpg", "b.png", "more/a.jpg", "empty.jpg", "alone.jpg")
    (tmp_path / "a.txt").write_text("A dog, wet\r\n\r\n2 ears", "utf-8-sig")
    (tmp_path / "b.png.txt").write_text("None", "utf-16")
    (tmp_path / "more/A.TXT").write_text("A cat")
    (tmp_path / "empty.txt").touch()
    (tmp_path / "notes.txt").write_text("1. Take more photos")
    write_table(tmp_path / "metadata.csv", ["sku", "price"], [(1, 2)])
    dataset = read_data(tmp_path)
    assert list_rows(dataset) == [
        ("a.jpg", "A dog, wet"),
        ("a.jpg", "2 ears"),
        ("b.png", "None"),
        ("more/a.jpg", "A cat"),
    ]
    assert [where for where, _ in dataset.skipped] == ["alone.jpg", "empty.txt:1"]


def test_top_level_table_precedes_one_in_a_subdirectory(tmp_path):
    write_images(tmp_path, "a.jpg")
    write_table(tmp_path / "old/captions.csv", HEADER, [("a.jpg", "Old")])
    write_table(tmp_path / "mine.csv", HEADER, [("a.jpg", "New")])
    assert list_rows(read_data(tmp_path)) == [("a.jpg", "New")]


def test_caption_file_is_selected_among_other_files(tmp_path):
    write_images(tmp_path, "photos/a.jpg")
    write_table(tmp_path / "sheets/shop.xlsx", HEADER, [("a.jpg", "A shoe")])
    write_table(tmp_path / "sheets/prices.csv", ["sku", "price"], [(1, 2)])
    (tmp_path / "sheets/~$shop.xlsx").write_text("Excel's lock")
    write_table(tmp_path / "run/test_captions.json", HEADER, [("a.jpg", "A guess")])
    (tmp_path / "run/run.json").write_text("{}")
    assert list_rows(read_data(tmp_path)) == [("a.jpg", "A shoe")]
    (tmp_path / "sheets/old.csv").write_text("image,caption\na.jpg,Café", "cp1252")
    with pytest.raises(UserError, match=r"old\.csv, sheets/shop\.xlsx\. Name the caption file"):
        read_data(tmp_path)


@pytest.mark.parametrize(
    ("name", "lists"),
    [
        ("Flickr8k.token.txt", [f"Flickr_8k.{s}Images.txt" for s in ("train", "dev", "test")]),
        ("results_20130124.token", ["train.txt", "val.txt", "test.txt"]),
    ],
)
def test_flickr_with_its_lists_of_splits(tmp_path, name, lists):
    write_images(tmp_path, *(f"images/{number}.jpg" for number in range(4)))
    (tmp_path / name).write_text("".join(f"{number}.jpg#0\tA dog .\n" for number in range(4)))
    for number, list_name in enumerate(lists):
        (tmp_path / list_name).write_text(f"{number}\n")
    assert list(read_data(tmp_path).table["split"]) == ["train", "val", "test", None]


def test_flickr30k_malformed_row_is_skipped(tmp_path):
    write_images(tmp_path, "flickr30k_images/flickr30k_images/1.jpg")
    (tmp_path / "flickr30k_images/results.csv").write_text(
        'image_name| comment_number| comment\n1.jpg| 0| " Hi " , he says .\n1.jpg| 4   A dog .'
    )
    dataset = read_data(tmp_path)
    assert list_rows(dataset) == [("1.jpg", '" Hi " , he says .')]
    assert [where for where, _ in dataset.skipped] == ["flickr30k_images/results.csv:3"]


def test_coco_2014(tmp_path):
    ids = {"train2014": [1, 2], "val2014": [3, 4]}
    names = {n: f"COCO_{part}_{n:012d}.jpg" for part in ids for n in ids[part]}
    write_images(tmp_path, *(f"{part}/{names[n]}" for part in ids for n in ids[part]))
    (tmp_path / "annotations").mkdir()
    for part, numbers in ids.items():
        document = {
            "images": [{"id": n, "file_name": names[n]} for n in numbers],
            "annotations": [{"image_id": n, "caption": "A\ndog"} for n in numbers],
        }
        (tmp_path / f"annotations/captions_{part}.json").write_text(json.dumps(document))
    dataset = read_data(tmp_path)
    assert dataset.count_images_by_split() == {"train": 2, "val": 1, "test": 1}
    assert list(dataset.get_split("train")["image_id"]) == [1, 2]


def test_karpathys_coco(tmp_path):
    write_images(tmp_path, "train2014/a.jpg", "val2014/a.jpg", "val2014/b.jpg")
    (tmp_path / "dataset_coco.json").write_text(
        format_karpathy_json(
            {"filepath": "train2014", "filename": "a.jpg", "split": "restval", "cocoid": 9},
            {"filepath": "val2014", "filename": "a.jpg", "split": "val", "cocoid": 8},
            {"filepath": "val2014", "filename": "b.jpg", "split": "test", "cocoid": 7},
        )
    )
    assert list_rows(read_data(tmp_path), "split", "image_id") == [
        ("train2014/a.jpg", "a.jpg", "train", 9),
        ("val2014/a.jpg", "a.jpg", "val", 8),
        ("val2014/b.jpg", "b.jpg", "test", 7),
    ]


def test_neuraltalks_features_take_their_names_from_imgid_or_a_list(tmp_path):
    mat, feats = tmp_path / "vgg_feats.mat", np.arange(6, dtype=np.float32).reshape(3, 2)
    scipy.io.savemat(mat, {"feats": feats})
    with pytest.raises(UserError, match=r"nothing names them.*vgg_feats_images\.txt"):
        read_feature_file(mat)

    entries = {"filename": "a.jpg", "imgid": 1}, {"filename": "b.jpg", "imgid": 0}
    (tmp_path / "dataset.json").write_text(format_karpathy_json(*entries))
    dataset = read_data(tmp_path, features=mat)
    assert [list(dataset.features[key]) for key in dataset.table["digest"]] == [
        [1, 3, 5],
        [0, 2, 4],
    ]

    (tmp_path / "vgg_feats_images.txt").write_text("a.jpg\r\nb.jpg\r\n")
    assert list(read_feature_file(mat)["a.jpg"]) == [0, 2, 4]
    (tmp_path / "vgg_feats_images.txt").write_text("a.jpg\n")
    with pytest.raises(UserError, match=r"of 2 images, but .* names 1"):
        read_feature_file(mat)
    mat.write_bytes(mat.read_bytes()[:140])
    with pytest.raises(UserError, match="Cannot read features"):
        read_feature_file(mat)


def test_features_may_have_a_grid(tmp_path):
    np.savez(tmp_path / "f.npz", names=["a", "b"], features=np.ones((2, 4, 3), np.float16))
    assert read_feature_file(tmp_path / "f.npz")["b"].shape == (4, 3)


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_a_feature_file_runs_no_code(tmp_path):
    np.savez(
        tmp_path / "f.npz", names=[TouchOnUnpickle(tmp_path / "ran")], features=np.ones((1, 2))
    )
    with pytest.raises(UserError, match="Cannot read features"):
        read_feature_file(tmp_path / "f.npz")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "captions", "skipped"),
    [
        ("flickr30k_results.csv", 500, ["flickr30k_results.csv:502"]),
        ("coco_val2017.json", 25_014, []),
        ("flickr8k_karpathy.json", 800, []),
    ],
)
def test_published_caption_files(test_data, name, captions, skipped):
    found = read_captions(DataSource(test_data / "captions" / name))
    assert (len(found.table), [where for where, _ in found.skipped]) == (captions, skipped)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("language", "skipped"), [("hindi", ["flickr8k_hindi.txt:1346"]), ("chinese", [])]
)
def test_flickr8k_in_other_languages(test_data, language, skipped):
    file = test_data / f"captions/flickr8k_{language}.txt"
    dataset = read_data(file, features=test_data / "features/flickr8k_siglip.npz")
    assert [where for where, _ in dataset.skipped] == skipped
    assert len(dataset.table) == len(file.read_bytes().splitlines()) - len(skipped)


def test_published_neuraltalk_features(test_data):
    vectors = read_feature_file(test_data / "features/vgg_feats.mat")
    assert (len(vectors), vectors["7EGRMwN.jpg"].shape) == (16, (4096,))
