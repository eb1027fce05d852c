import json

import pandas as pd
import pytest

from tests.datasets.tables import write_images
from tfcap.errors import UserError
from tfcap.workflows.score import score_captions

CAPTIONS = {"train": ["a red mug", "a blue hat"], "val": ["two green cars", "three old boats"]}


@pytest.fixture(autouse=True)
def hide_java(monkeypatch):
    monkeypatch.setenv("PATH", "")


def write_coco_files(directory, name_template):
    """Writes a file for each split, whose ids start at 0."""
    (directory / "annotations").mkdir()
    for split, captions in CAPTIONS.items():
        document = {
            "images": [
                {"id": n, "file_name": name_template.format(split=split, n=n)} for n in (0, 1)
            ],
            "annotations": [{"image_id": n, "caption": captions[n]} for n in (0, 1)],
        }
        (directory / f"annotations/captions_{split}.json").write_text(json.dumps(document))


def score_split(directory, split, references, name_template=""):
    results = [
        {"image_id": n, "file_name": name_template.format(split=split, n=n), "caption": caption}
        for n, caption in enumerate(CAPTIONS[split])
    ]
    path = directory.with_suffix(".json")
    path.write_text(json.dumps(results))
    return score_captions(path, references).scores["rouge_l"]


@pytest.mark.parametrize("split", CAPTIONS)
def test_restarting_ids_need_a_file_name_or_one_splits_file(tmp_path, split):
    write_coco_files(tmp_path, "{split}{n}.jpg")
    with pytest.raises(UserError, match=r"train0\.jpg or val0\.jpg.*--references"):
        score_split(tmp_path, split, tmp_path)
    assert score_split(tmp_path, split, tmp_path, "{split}{n}.jpg") == 1
    assert score_split(tmp_path, split, tmp_path / f"annotations/captions_{split}.json") == 1


def test_an_id_does_not_override_a_different_file_name(tmp_path):
    write_coco_files(tmp_path, "{split}{n}.jpg")
    references = tmp_path / "annotations/captions_train.json"
    with pytest.raises(UserError, match=r"val0\.jpg, which has the id of another image, train0"):
        score_split(tmp_path, "val", references, "{split}{n}.jpg")
    assert score_split(tmp_path, "train", references, "COCO_2014_{split}{n}.jpg") == 1


def test_restarting_names_never_pool_the_references_of_two_splits(tmp_path):
    write_coco_files(tmp_path, "{n}.jpg")
    with pytest.raises(UserError, match=r"train.*val.*--references"):
        score_split(tmp_path, "val", tmp_path, "{n}.jpg")


def test_restarting_names_are_resolved_by_their_split_directory(tmp_path):
    write_coco_files(tmp_path, "{n}.jpg")
    write_images(tmp_path, *(f"{split}/{n}.jpg" for split in CAPTIONS for n in (0, 1)))
    assert score_split(tmp_path, "val", tmp_path, "{split}/{n}.jpg") == 1


def test_references_may_be_a_data_frame(tmp_path):
    frame = pd.DataFrame({"image": ["0.jpg", "1.jpg"], "caption": CAPTIONS["val"]})
    assert score_split(tmp_path, "val", frame, "{n}.jpg") == 1
