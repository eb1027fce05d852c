"""Runs stored by earlier releases open completely. These directories are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

from tfcap.runs.directory import RunDirectory
from tfcap.runs.schema import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path, monkeypatch):
    directory = Path(__file__).with_name("saved_runs") / f"format_{request.param}"
    monkeypatch.chdir(shutil.copytree(directory, tmp_path / "copy"))
    return directory


@pytest.mark.slow
def test_stored_run_gives_the_same_captions_and_scores(stored, tfcap, monkeypatch):
    monkeypatch.setenv("PATH", "")
    scores = tfcap("evaluate", "--model=run", "--json").json
    expected = json.loads((stored / "scores.json").read_text())
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    captions = "run/test_captions.json"
    assert Path(captions).read_text() == (stored / captions).read_text()
    assert tfcap("export", "--model=run").out == "exported/run/1\n"


@pytest.mark.slow
def test_stored_run_resumes_and_serves_as_a_parent(stored, tfcap):
    before = RunDirectory(stored / "run").read_history()
    result = tfcap("train", "--flagfile=flags.txt", "--out=run", f"--epochs={len(before) + 1}")
    assert f"from epoch {len(before) + 1}" in result.err
    assert "damaged" not in result.err
    *kept, added = RunDirectory(Path("run")).read_history()
    assert [{name: epoch[name] for name in before[0]} for epoch in kept] == before
    assert added["val_perplexity"] == pytest.approx(before[-1]["val_perplexity"], rel=0.2)
    assert tfcap("prepare", "--flagfile=flags.txt", "--init_from=run", "--out=child").status == 0


def test_run_with_uncleaned_captions_continues_unless_its_data_changed(
    animals, tfcap, tmp_path, monkeypatch
):
    table = tmp_path / "captions.csv"
    text = Path(animals[0].removeprefix("--data="), "captions.csv").read_text()
    table.write_text(text.replace("small", "<b>small</b>"))
    command = ["prepare", f"--data={table}", animals[1], f"--out={tmp_path}/run"]
    with monkeypatch.context() as patch:
        patch.setattr("tfcap.datasets.readers.cleaning.REPAIRS", {})
        assert tfcap(*command).status == 0
    result = tfcap(*command)
    assert (result.status, "keeps its stored captions" in result.err) == (0, True)
    table.write_text(text.replace("small", "<b>large</b>"))
    tfcap(*command).assert_user_error("other data")
