"""Which runs become versions of one model, and which runs are exported at all."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tfcap.errors import UserError
from tfcap.export import versions
from tfcap.export.model_list import format_model_list
from tfcap.runs.directory import RunDirectory
from tfcap.runs.exports import ORIGIN_FILE
from tfcap.workflows.export import export_model

SAVED_RUN = Path(__file__).parents[1] / "runs/saved_runs/format_1/run"
MODEL_LIST = Path("exported/models.config")


@pytest.fixture(scope="module")
def loaded_model():
    return versions.CaptionModel.load(RunDirectory(SAVED_RUN))


@pytest.fixture(autouse=True)
def skip_tracing(tmp_path, monkeypatch, loaded_model):
    """Replaces the SavedModel by an empty file, as these tests concern the directories only."""

    def save_placeholder(root, directory, signatures):
        Path(directory).mkdir()
        Path(directory, "saved_model.pb").touch()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(versions.CaptionModel, "load", lambda *_, **__: loaded_model)
    monkeypatch.setattr(versions.tf.saved_model, "save", save_placeholder)


def create_run(path, identity, parent=None):
    run = RunDirectory(shutil.copytree(SAVED_RUN, Path(path)))
    parent_record = parent.get_parent_record() if parent else None
    run.write_manifest(replace(run.read_manifest(), identity=identity, parent=parent_record))
    return run


def list_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def test_version_never_replaces_another(tfcap):
    Path("base/9").mkdir(parents=True)
    Path("base/9/notes").touch()
    for _ in range(2):
        tfcap("export", f"--model={SAVED_RUN}", "--out=base")
    assert list_names("base") == ["10", "11", "9"]
    assert list_names("base/9") == ["notes"]
    tfcap("export", f"--model={SAVED_RUN}", "--out=base/10").assert_user_error("above")


def test_unrelated_runs_with_one_name_are_not_versions_of_one_model(tfcap):
    create_run("cats/run", "cats"), create_run("xrays/run", "xrays")
    assert tfcap("export", "--model=cats/run").out == "exported/run/1\n"
    tfcap("export", "--model=xrays/run").assert_user_error("another model.*--out=exported/run")
    assert list_names("exported/run") == ["1"]
    assert export_model("xrays/run", out="exported/run") == Path("exported/run/2")


def test_unrelated_concurrent_export_is_detected_before_publishing(monkeypatch):
    create_run("cats/run", "cats"), create_run("xrays/run", "xrays")

    def export_other_run(*_):
        monkeypatch.setattr(versions, "write_warm_up_requests", lambda *_: None)
        export_model("cats/run")

    monkeypatch.setattr(versions, "write_warm_up_requests", export_other_run)
    with pytest.raises(UserError, match="another model"):
        export_model("xrays/run")
    assert list_names("exported/run") == ["1"]


def test_moved_child_and_retrained_runs_are_successors():
    first = create_run("january/run", "first")
    create_run("february/run", "child", parent=first)
    assert export_model(first.path).name == "1"
    Path("january").rename("moved")
    assert export_model("moved/run").name == "2"
    assert export_model("february/run").name == "3"
    create_run("january/run", "retrained")
    assert export_model("january/run").name == "4"


def test_versions_without_an_origin_accept_any_run():
    (export_model(create_run("old/run", "old").path) / ORIGIN_FILE).unlink()
    assert export_model(create_run("new/run", "new").path).name == "2"


def test_origin_holds_lineage_and_no_path():
    child = create_run("clinic/child", "b", parent=create_run("clinic/parent", "a"))
    text = (export_model(child.path.resolve()) / ORIGIN_FILE).read_text()
    assert json.loads(text).items() >= {"identity": "b", "parent_identity": "a"}.items()
    assert "clinic" not in text


@pytest.mark.parametrize("epoch_count", [0, 4])
def test_interrupted_run_is_exported_only_on_request(tfcap, epoch_count):
    run = create_run("run", "a")
    run.write_history(run.read_history()[:epoch_count])
    if not epoch_count:  # A kill between the first epoch's weights and its history leaves this.
        run.history.unlink()
    outcome = tfcap("export", "--model=run")
    outcome.assert_user_error(f"unfinished.*{epoch_count} of 5 epochs.*--allow_unfinished")
    assert not Path("exported").exists()
    assert tfcap("export", "--model=run", "--allow_unfinished").out == "exported/run/1\n"


def test_early_stopping_counts_as_finished():
    run = create_run("run", "a")
    manifest, history = run.read_manifest(), run.read_history()
    run.write_manifest(replace(manifest, settings=manifest.settings.override(patience=1)))
    run.write_history([history[0], history[1] | {"val_cider": 0, "val_perplexity": 1e9}])
    assert export_model("run").name == "1"


def test_copy_of_the_model_files_is_exported():
    Path("copy").mkdir()
    for name in ("run.json", "vocabulary.txt", "best.safetensors"):
        shutil.copy(SAVED_RUN / name, "copy")
    assert export_model("copy") == Path("exported/copy/1")


def test_unknown_option_suggests_a_search_setting():
    with pytest.raises(UserError, match=r"no option beam_sise.*beam_size"):
        export_model(SAVED_RUN, beam_sise=3)


def test_model_list_follows_the_exported_models():
    Path("exported/empty").mkdir(parents=True)
    shutil.copy(Path(__file__).parents[2] / MODEL_LIST, MODEL_LIST)
    for name in ("cats", 'the "dögs"', "deleted"):
        export_model(SAVED_RUN, out=f"exported/{name}")
    shutil.rmtree("exported/deleted")
    export_model(SAVED_RUN)
    assert MODEL_LIST.read_text("utf-8") == format_model_list(["cats", "run", 'the "dögs"'])


@pytest.mark.parametrize("addition", ["# A comment\n", "not a field"])
def test_edited_model_list_is_unchanged(tfcap, addition):
    Path("exported").mkdir()
    MODEL_LIST.write_text(edited := format_model_list([]) + addition)
    assert "Check that it lists run" in tfcap("export", f"--model={SAVED_RUN}").err
    assert MODEL_LIST.read_text() == edited
