import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfcap as api
from tests.datasets.tables import write_images, write_table
from tfcap.datasets.source import DataSource
from tfcap.metrics.results_file import pair_with_references
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory

pytestmark = pytest.mark.usefixtures("without_java")


@pytest.fixture
def relocated_run(animals, animal_run, tmp_path):
    """A copy of the run whose table has since gained a column, and that table."""
    run = shutil.copytree(animal_run, tmp_path / "run")
    table = pd.read_csv(animals[0].removeprefix("--data=") + "/captions.csv")
    table["animal"] = table["image"].str.split("_").str[1]
    table.loc[::2, "animal"] = table["animal"].str.title()
    table.to_csv(tmp_path / "captions.csv", index=False)
    manifest = json.loads((run / "run.json").read_text())
    manifest["source"]["data"] = str(tmp_path / "captions.csv")
    (run / "run.json").write_text(json.dumps(manifest))
    return run, tmp_path / "captions.csv"


def test_each_category_scores_as_it_would_alone(relocated_run, tfcap, tmp_path):
    run, table = relocated_run
    result = tfcap("evaluate", f"--model={run}", "--group_by=animal", "--json")
    scores, results = result.json, json.loads((run / "test_captions.json").read_text())
    assert "so their scores are imprecise" in result.err
    assert len(scores["groups"]) > 1
    for animal, group in scores["groups"].items():
        subset = [result for result in results if animal.lower() in result["file_name"]]
        (tmp_path / "own.json").write_text(json.dumps(subset))
        alone = tfcap("score", f"--captions={tmp_path}/own.json", f"--references={table}", "--json")
        for name in ("images", "bleu4", "rouge_l"):
            assert group[name] == pytest.approx(alone.json[name])
    total = sum(group["cider"] * group["images"] for group in scores["groups"].values())
    assert total / scores["images"] == pytest.approx(scores["cider"])

    printed = tfcap("evaluate", f"--model={run}", "--group_by=animal").out
    assert all(f"  {animal}\n" in printed for animal in scores["groups"])


def test_column_without_categories_is_refused(relocated_run, tfcap):
    run, table = relocated_run
    evaluate = "evaluate", f"--model={run}"
    tfcap(*evaluate, "--group_by=kind").assert_user_error("no column kind.*image, caption, animal")
    tfcap(*evaluate, "--group_by=caption").assert_user_error("captions.csv:3 .* second category")
    table.unlink()
    tfcap(*evaluate, "--group_by=animal").assert_user_error("is gone.*--data")


def test_other_data_leaves_the_runs_captions_file_unchanged(animals, relocated_run, tfcap):
    run, table = relocated_run
    evaluate = "evaluate", f"--model={run}", f"--data={table}", animals[1], "--json"
    images = tfcap(*evaluate).json["images"]
    original = (run / "test_captions.json").read_text()
    assert len(json.loads(original)) == images

    pd.read_csv(table).head(60).to_csv(table, index=False)
    result = tfcap(*evaluate, "--split=all", "--group_by=animal")
    assert sum(group["images"] for group in result.json["groups"].values()) == 30
    assert "were trained on" in result.err
    images = tfcap(*evaluate).json["images"]
    assert (run / "test_captions.json").read_text() == original
    (other,) = run.glob("other_*_test_captions.json")
    assert len(json.loads(other.read_text())) == images


def test_score_finds_references_however_their_image_is_spelled(tmp_path):
    spellings = ["a.jpg", r"images\a.jpg", "A.JPG", "a", "http://127.0.0.1/images/a.jpg?w=1"]
    others = ["a.png", "1.jpg", "dogs/1.jpg"]
    write_images(tmp_path, *others[1:])
    table = write_table(tmp_path / "t.csv", ["image", "text"], [(n, n) for n in spellings + others])
    results = [("a.jpg", "x"), ("1.jpg", "y"), ("dogs/1.jpg", "z")]
    file = write_table(tmp_path / "results.json", ["file_name", "caption"], results)
    assert pair_with_references(file, DataSource(table)) == (
        ["x", "y", "z"],
        [spellings, ["1.jpg"], ["dogs/1.jpg"]],
    )


def test_table_without_splits_is_scored_on_all_images_that_no_ancestor_trained_on(
    animals, animal_run, tmp_path
):
    directory = Path(animals[0].removeprefix("--data="))
    table, features = pd.read_csv(directory / "captions.csv"), directory / "features.npz"
    options = {"features": features, "select_by": "perplexity", "epochs": 1, "beam_size": 1}
    child = api.train_model(
        table.head(160), out=tmp_path / "child", init_from=animal_run, **options
    )

    result = api.evaluate_model(child.directory, table.tail(200), features=features)
    scored = {entry["file_name"] for entry in json.loads(result.captions.read_text())}
    trained_on = {
        image.image for image in Records(animal_run / "records", "train").iterate_references()
    }
    assert scored == set(table.tail(200)["image"]) - trained_on
    assert len(scored) > 10


def test_training_images_are_recognized_although_their_digests_differ(
    animals, relocated_run, tmp_path
):
    run, table = relocated_run
    arrays = dict(np.load(animals[1].removeprefix("--features=")))
    np.savez(tmp_path / "rounded.npz", **arrays | {"features": arrays["features"].astype("f2")})
    result = api.evaluate_model(run, table, features=tmp_path / "rounded.npz")
    held_out = RunDirectory(run).read_splits()
    assert result.scores["images"] == len(held_out["val"]) + len(held_out["test"])


@pytest.mark.parametrize("has_same_captions", [True, False])
def test_features_of_another_encoder_are_refused(
    animals, relocated_run, tfcap, tmp_path, has_same_captions
):
    """Equal captions identify an image, whose vectors are compared. Otherwise the means are."""
    run, table = relocated_run
    if not has_same_captions:
        table.write_text(table.read_text().replace("on the", "in the"))
    arrays = dict(np.load(animals[1].removeprefix("--features=")))
    factors = np.resize([3] if has_same_captions else [1, -1], arrays["features"].shape[1])
    np.savez(tmp_path / "other.npz", **arrays | {"features": arrays["features"] * factors})
    result = tfcap(
        "evaluate", f"--model={run}", f"--data={table}", f"--features={tmp_path}/other.npz"
    )
    assert result.status == 1
    assert "from another encoder" in result.err
