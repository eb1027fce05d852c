import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.fault_checks import read_tree, write_photos
from tfcap.cli.main import main
from tfcap.runs.directory import RunDirectory
from tfcap.training import loop
from tfcap.workflows.sweep.directory import SweepDirectory
from tfcap.workflows.sweep.plan import Plan, Row

DROPOUT_ROW = "default,feature_dropout=0.9999"


pytestmark = pytest.mark.usefixtures("without_java")


@pytest.fixture(scope="module")
def command(minimal_flags):
    return ["sweep", *minimal_flags, "--vary=feature_dropout=0.1,0.9999", "--seeds=0,1"]


@pytest.fixture(scope="module")
def finished_sweep(command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    assert main([*command, f"--out={directory}"]) == 0
    return directory


@pytest.fixture
def sweep_copy(finished_sweep, tmp_path):
    return shutil.copytree(finished_sweep, tmp_path / "sweep")


@pytest.mark.slow
def test_table_has_the_means_of_the_scores_of_evaluate(finished_sweep, tfcap):
    table = pd.read_csv(finished_sweep / "table.csv", index_col="name")
    runs = sorted(finished_sweep.glob(f"runs/{DROPOUT_ROW}-seed*"))
    scores = [tfcap("evaluate", f"--model={run}", "--split=val", "--json").json for run in runs]
    assert len(scores) == table.loc[DROPOUT_ROW, "seeds"] == 2
    assert scores[0]["perplexity"] != scores[1]["perplexity"]
    for name in (
        "cider",
        "bleu4",
        "perplexity",
        "hypothesis_length",
        "parameters",
        "train_seconds",
    ):
        assert table.loc[DROPOUT_ROW, name] == pytest.approx(
            (scores[0][name] + scores[1][name]) / 2
        )
    assert not list(finished_sweep.glob("runs/*/test_captions.json"))


@pytest.mark.slow
def test_image_independent_model_is_significantly_worse(finished_sweep):
    row = pd.read_csv(finished_sweep / "table.csv", index_col="name").loc[DROPOUT_ROW]
    assert row["cider_low"] < row["cider"] < row["cider_high"]
    assert row["cider_gain_low"] < row["cider_gain"] < row["cider_gain_high"] < 0
    assert row["cider_p"] < 0.01
    assert f"| `{DROPOUT_ROW}` | 2 | " in (finished_sweep / "table.md").read_text()
    for name in ("trade_off.png", "curves.png"):
        with Image.open(finished_sweep / name) as figure:
            assert len(figure.getcolors(1 << 20)) > 100


@pytest.mark.slow
def test_stopped_sweep_resumes_and_trains_nothing_twice(
    command, finished_sweep, sweep_copy, tfcap, monkeypatch
):
    shutil.rmtree(sweep_copy / f"runs/{DROPOUT_ROW}-seed1")
    train_epoch, epochs = loop.train_epoch, []

    def interrupt_second_epoch(trainer, stage, *arguments):
        epochs.append(stage.epoch)
        if len(epochs) == 2:
            raise KeyboardInterrupt
        return train_epoch(trainer, stage, *arguments)

    monkeypatch.setattr(loop, "train_epoch", interrupt_second_epoch)
    assert tfcap(*command, f"--out={sweep_copy}").status == 130
    rows = tfcap(*command, f"--out={sweep_copy}", "--json").json
    assert epochs == [0, 1, 1, 2]
    expected = pd.read_csv(finished_sweep / "table.csv")
    for name in ("perplexity", "cider", "cider_low"):
        assert [row[name] for row in rows] == pytest.approx(list(expected[name]))


@pytest.mark.slow
def test_locked_run_is_skipped(command, sweep_copy, tfcap):
    run = RunDirectory(sweep_copy / f"runs/{DROPOUT_ROW}-seed0")
    (run.path / "val_scores.json").unlink()
    with run.acquire_lock():
        result = tfcap(*command, f"--out={sweep_copy}", "--json")
    assert [row["seeds"] for row in result.json] == [2, 1]
    assert "lacks 1 runs, of which 0 diverged" in result.err


@pytest.mark.slow
def test_changed_settings_get_a_new_run_and_divergence_stops_no_other(
    command, sweep_copy, tfcap, tmp_path
):
    before = read_tree(sweep_copy / "runs")
    (tmp_path / "plan.toml").write_text(
        f"""
        [rows."{DROPOUT_ROW}"]
        extends = "default"
        learning_rate = 1e9
        [rows."default,feature_dropout=0.1"]
        extends = "default"
        feature_dropout = 0.1
        learning_rate = 0.02
        published = {{ cider = 0.5 }}
        """
    )
    flags = [flag for flag in command if not flag.startswith(("--vary", "--seeds", "--learning"))]
    result = tfcap(*flags, f"--plan={tmp_path}/plan.toml", f"--out={sweep_copy}", "--split=test")
    assert result.status == 1
    assert "1 diverged" in result.err
    assert f"| `{DROPOUT_ROW}` | 0 | - |" in result.out
    assert "(0.500) |" in result.out
    assert before.items() <= read_tree(sweep_copy / "runs").items()
    assert json.loads((sweep_copy / f"runs/{DROPOUT_ROW}-seed0-2/run.json").read_text())


@pytest.mark.slow
def test_other_data_is_refused(animals, command, sweep_copy, tfcap, tmp_path):
    captions = pd.read_csv(animals[0].removeprefix("--data=") + "/captions.csv")
    captions[:-2].to_csv(tmp_path / "fewer.csv", index=False)
    result = tfcap(*command, f"--out={sweep_copy}", f"--data={tmp_path}/fewer.csv", "--seeds=2")
    result.assert_user_error("other data")


def test_missing_word_vectors_are_refused_before_any_training(command, tfcap, tmp_path):
    result = tfcap(*command, f"--out={tmp_path}", "--vary=word_vectors=,nowhere.txt")
    result.assert_user_error("nowhere.txt do not exist")
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_a_run_is_found_after_the_one_that_it_superseded_is_deleted(sweep_copy):
    later = RunDirectory(
        (sweep_copy / f"runs/{DROPOUT_ROW}-seed0").rename(
            sweep_copy / f"runs/{DROPOUT_ROW}-seed0-2"
        )
    )
    assert (
        SweepDirectory(sweep_copy).find_run(DROPOUT_ROW, later.read_manifest().settings).path
        == later.path
    )


@pytest.mark.slow
def test_run_without_meteor_is_excluded_and_scored_again(command, sweep_copy, tfcap):
    incomplete, *others = sorted(sweep_copy.glob("runs/*/val_scores.json"))
    for file in others:
        file.write_text(file.read_text().replace('"meteor": null', '"meteor": 0.25'))
    before = incomplete.stat().st_mtime_ns
    rows = tfcap(*command, f"--out={sweep_copy}", "--json").json
    assert [(row["seeds"], row["meteor"]) for row in rows] == [(1, 0.25), (2, 0.25)]
    assert incomplete.stat().st_mtime_ns > before


@pytest.mark.slow
def test_edited_tables_and_figures_are_kept(command, sweep_copy, tfcap):
    names = ["table.csv", "table.md", "runs.csv", "trade_off.png", "curves.png"]
    expected = [(sweep_copy / name).read_bytes() for name in names]
    for name in names:
        (sweep_copy / name).write_text("edited")
    result = tfcap(*command, f"--out={sweep_copy}")
    assert (result.status, result.out) == (0, expected[1].decode())
    assert "table.md may have been edited" in result.err
    assert {(sweep_copy / name).read_text() for name in names} == {"edited"}
    assert [(sweep_copy / name.replace(".", "-2.")).read_bytes() for name in names] == expected

    (sweep_copy / "table.md").unlink()
    SweepDirectory(sweep_copy).write_output("table.md", b"new")
    assert [path.name for path in sweep_copy.glob("table*.md")] == ["table.md"]


@pytest.mark.slow
def test_format_1_sweep_keeps_its_defaults_and_its_runs(tfcap, tmp_path, monkeypatch):
    saved = Path(__file__).parents[1] / "runs/saved_runs/format_1"
    run = RunDirectory(shutil.copytree(saved / "run", tmp_path / "runs/default-seed0"))
    (tmp_path / ".tfcap-sweep").touch()
    weights = run.weights.read_bytes()
    monkeypatch.chdir(saved)
    flags = "--flagfile=flags.txt", "--beam_size=8", "--self_critical_rate=0.0002"  # as stored
    assert tfcap("sweep", *flags, f"--out={tmp_path}", "--json").json[0]["seeds"] == 1
    assert [path.name for path in tmp_path.glob("runs/*")] == ["default-seed0"]
    assert run.weights.read_bytes() == weights


@pytest.mark.slow
def test_derived_schedule_finds_its_run_but_not_one_with_explicit_epochs(sweep_copy):
    directory = SweepDirectory(sweep_copy)
    run = directory.list_runs(f"{DROPOUT_ROW}-seed0")[0]
    manifest = run.read_manifest()
    plan = Plan([Row(DROPOUT_ROW, manifest.settings.override(epochs=0))])
    (row,) = plan.resolve_schedules(directory.initialize(caption_count=1)).rows
    assert directory.find_run(row.name, row.settings).path != run.path
    run.write_manifest(replace(manifest, settings=row.settings))
    (row,) = plan.resolve_schedules(directory.initialize(caption_count=10**6)).rows
    assert directory.find_run(row.name, row.settings).path == run.path


@pytest.mark.slow
def test_encoder_beside_features_is_verified(cache, tmp_path, tfcap, monkeypatch):
    photos = write_photos(tmp_path / "photos", 6)
    names = [f"{number}.jpg" for number in range(6)]
    np.savez(features := tmp_path / "features.npz", names=names, features=np.eye(6, 192))
    flags = f"--data={photos}", f"--features={features}", "--encoder=siglip2"
    monkeypatch.setattr(
        "tfcap.workflows.sweep.runner.train_run", Mock(side_effect=KeyboardInterrupt)
    )
    assert "does not give these features" in tfcap("sweep", *flags, f"--out={tmp_path}/out").err


def test_a_table_that_tfcap_did_not_write_is_kept(command, tfcap, tmp_path):
    (tmp_path / "table.csv").write_text("mine")
    tfcap(*command, f"--out={tmp_path}").assert_user_error("table.csv does not belong")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--plan=wnag", "Did you mean wang"),
        ("--plan=wang --configs=fast", "defines its rows"),
        ("--configs=", "no rows"),
        ("--configs=fast,fast", "fast twice"),
        ("--configs=default,mix6v4 --features=f.npz", "differ in encoder"),
        ("--configs=default,mix6v4 --encoder_weights=.", "names only one's"),
        ("--vary=dropuot=0.1", "Did you mean dropout"),
        ("--vary=dropout", "Give dropout once"),
        ("--vary=dropout=0,0.1 --dropout=0.2", "Give dropout once"),
        ("--vary=epochs=1,many", "cannot be 'many'"),
        ("--vary=dropout=0,2", "dropout must be below 1"),
        ("--vary=branches=lstm+gru", "cannot be 'gru'"),
        ("--vary=seed=0,1", "--seeds"),
        ("--seeds=0,one", "integers"),
        ("--seeds=1,1", "a seed twice"),
        (f"--seeds={','.join(map(str, range(1001)))}", "over 1,000 runs"),
        ("--split=train", "cannot score train"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_flags_are_refused(tfcap, tmp_path, flags, message):
    tfcap("sweep", "--data=.", f"--out={tmp_path}/out", *flags.split()).assert_user_error(message)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("row = 1", "Did you mean rows"),
        ("[[rows]]", "must be a table"),
        ("[rows.mine]", "In the row mine: There is no named recipe mine"),
        ("[rows.fast]\nepoch = 1", "In the row fast.*Did you mean epochs"),
        ("[rows.fast]\nseeds = 3", "list of integers"),
        ("[rows.fast]\nagainst = 'best'", "no row has that name"),
        ("[rows.fast]\npublished = { blue = 1 }", "published must be"),
        ("[rows.'=1+1']\nextends = 'fast'", "cannot name a row"),
        ("[rows.'a/../../b']\nextends = 'fast'", "cannot name a row"),
    ],
)
def test_invalid_plan_is_refused(tfcap, tmp_path, text, message):
    (tmp_path / "plan.toml").write_text(text)
    flags = ["--data=.", f"--out={tmp_path}/out", f"--plan={tmp_path}/plan.toml"]
    tfcap("sweep", *flags).assert_user_error(message)
