import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tfcap.cli.main import main
from tfcap.errors import UserError
from tfcap.runs.directory import RunDirectory
from tfcap.storage import snapshots
from tfcap.storage.spreadsheets import write_spreadsheet
from tfcap.training.scorer_objective import ScorerObjective
from tfcap.workflows.rank import rank_captions

SMALL = ["--hidden_size=32", "--embedding_size=16", "--learning_rate=0.02", "--epochs=8"]
BEAM = ["--search=beam", "--beam_size=24"]


pytestmark = pytest.mark.usefixtures("without_java")


@pytest.fixture(scope="module")
def language_only_run(animals, tmp_path_factory):
    """Its decoder was trained without the images, and its scorer with them."""
    run = tmp_path_factory.mktemp("ranked") / "run"
    flags = ["--feature_dropout=0.9999", "--select_by=perplexity"]
    assert main(["train", *animals, *flags, f"--out={run}"]) == 0
    assert main(["rank", f"--model={run}", *SMALL]) == 0
    return run


@pytest.mark.slow
def test_swapped_captions_rank_lowest_in_a_prepared_run(animals, tfcap, tmp_path):
    table = pd.read_csv(animals[0].removeprefix("--data=") + "/captions.csv")
    table["split"] = np.repeat(["train", "val", "test"], [200, 20, 20])
    swapped = [table.index[table["image"].str.contains(kind)][0] for kind in ("dog_sn", "cat_sa")]
    table.loc[swapped, "caption"] = table.loc[swapped[::-1], "caption"].to_numpy()
    table.to_csv(tmp_path / "captions.csv", index=False)
    tfcap("prepare", f"--data={tmp_path}", *animals[1:], f"--out={tmp_path}/run")
    scores = rank_captions(tmp_path / "run", hidden_size=32, embedding_size=16, learning_rate=0.02)
    assert scores["image_to_caption_r1"] == scores["caption_to_image_r1"] == 1

    listed = pd.read_csv(tmp_path / "run/mismatches.csv")
    assert len(listed) == 200
    assert set(listed["image"][:2]) == set(table["image"][swapped])
    for caption, image in listed[["caption", "best_other_image"]][:2].to_numpy():
        assert all(word in caption for word in image.removesuffix(".jpg").split("_")[1:])


@pytest.mark.slow
def test_reranking_improves_image_independent_decoder(language_only_run, animals, tfcap, tmp_path):
    model = f"--model={language_only_run}"
    outcome = tfcap("rank", model, "--rerank", *BEAM, "--json")
    scores = outcome.json
    assert "Scorer epoch" not in outcome.err
    assert scores["reranked_cider"] > 2 * scores["cider"]
    assert scores["cider_p"] < 0.05

    search = [*BEAM, f"--rerank_weight={scores['rerank_weight']}"]
    assert tfcap("evaluate", model, *search, "--json").json["cider"] == scores["reranked_cider"]
    tfcap("export", model, *search, f"--out={tmp_path}")
    served = tf.saved_model.load(str(tmp_path / "1"))
    results = json.loads((language_only_run / "test_captions.json").read_text())
    arrays = np.load(animals[1].removeprefix("--features="))
    by_name = dict(zip(arrays["names"], arrays["features"], strict=True))
    features = tf.constant([by_name[result["file_name"]] for result in results], tf.float32)
    captions = served.signatures["from_features"](features=features)["caption"].numpy()
    assert [caption.decode() for caption in captions] == [result["caption"] for result in results]
    assert served.signatures["from_features"](features=features[:0])["caption"].shape == [0]


@pytest.mark.slow
def test_a_stopped_scorer_resumes_exactly(language_only_run, tfcap, tmp_path, monkeypatch):
    run = RunDirectory(shutil.copytree(language_only_run, tmp_path / "run"))
    run.scorer.write_bytes(run.scorer.read_bytes()[:-3])
    tfcap("evaluate", f"--model={run.path}", "--rerank_weight=1").assert_user_error("damaged.*rank")
    run_step, positions = ScorerObjective.run_step, []

    def interrupt_step_20(objective, stage, batch, epoch_fraction):
        positions.append(stage.epoch + epoch_fraction)
        if len(positions) == 20:
            raise KeyboardInterrupt
        return run_step(objective, stage, batch, epoch_fraction)

    monkeypatch.setattr(ScorerObjective, "run_step", interrupt_step_20)
    assert [tfcap("rank", f"--model={run.path}", *SMALL).status for _ in range(2)] == [130, 0]
    assert 1 < positions[18] < positions[19] == positions[20] < 2  # within the second epoch
    np.testing.assert_equal(
        *(
            snapshots.read_snapshot(path)
            for path in (run.scorer, RunDirectory(language_only_run).scorer)
        )
    )


@pytest.mark.slow
def test_a_recipe_that_reranks_gets_its_scorer(minimal_flags, tfcap, tmp_path):
    flags = [*minimal_flags, *BEAM, "--epochs=1", "--feature_dropout=0.9999"]
    outcome = tfcap("train", *flags, f"--out={tmp_path}", "--rerank_weight=30")
    assert "Scorer epoch 1/" in outcome.err
    assert tfcap("evaluate", f"--model={tmp_path}", "--json").json["bleu1"] > 0.7


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rank --margin=3", "margin must be below 2"),
        ("rank --split=train", "cannot score train"),
        ("rank --beam_size=3", "Add --rerank"),
        ("rank --rerank --beam_size=1", "nothing to rerank"),
        ("evaluate --rerank_weight=1", "has no scorer"),
    ],
)
@pytest.mark.slow
def test_invalid_flags_are_refused(animal_run, tfcap, line, message):
    tfcap(*line.split(), f"--model={animal_run}").assert_user_error(message)


def test_an_unknown_option_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"no option margn.*margin"):
        rank_captions(tmp_path, margn=0.1)


@pytest.mark.slow
def test_a_list_that_the_user_has_edited_is_kept(language_only_run, tfcap, tmp_path):
    run = RunDirectory(shutil.copytree(language_only_run, tmp_path / "run"))
    run.mismatches.write_bytes(run.mismatches.read_bytes().replace(b"A dog", b"A fox", 1))
    tfcap("rank", f"--model={run.path}").assert_user_error("would be lost")


@pytest.mark.slow
def test_a_run_without_its_records_is_refused(language_only_run, tfcap, tmp_path):
    shutil.copytree(language_only_run, tmp_path / "run", ignore=shutil.ignore_patterns("records"))
    tfcap("rank", f"--model={tmp_path}/run").assert_user_error("records is gone")


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", " @SUM(A1)", "-2", 'a "dog",\nand 猫']
    columns = {"image": texts, "caption": texts, "rank": 1, "score": -0.5}
    pairs = pd.DataFrame(columns | {"best_other_image": None, "best_other_score": np.nan})
    write_spreadsheet(tmp_path / "list.csv", [pairs.columns, *pairs.itertuples(index=False)])
    actual = pd.read_csv(tmp_path / "list.csv")
    assert (
        list(actual["image"])
        == list(actual["caption"])
        == [*(f"'{t}" for t in texts[:3]), texts[3]]
    )
    assert list(actual["score"]) == [-0.5] * 4


@pytest.mark.slow
def test_real_features_find_real_captions(test_data, tfcap, tmp_path):
    data = [f"--data={test_data}/flickr8k", f"--features={test_data}/features/flickr8k_siglip.npz"]
    tfcap("prepare", *data, f"--out={tmp_path}")
    scores = tfcap("rank", f"--model={tmp_path}", "--epochs=2", "--hidden_size=128", "--json").json
    assert scores["image_to_caption_r10"] > 0.5  # Random ranking gives 0.01.
    assert scores["caption_to_image_r10"] > 0.5
