"""A stored run means what it meant when it was written, whatever the defaults are now."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from tfcap.errors import UserError
from tfcap.runs import schema
from tfcap.runs.directory import RunDirectory
from tfcap.runs.lineage import inherit_settings
from tfcap.runs.manifest import Manifest
from tfcap.settings import SETTING_FIELDS, build_settings
from tfcap.workflows import run_settings
from tfcap.workflows.run_settings import resolve_settings, update_settings

FORMAT_1_RUN = Path(__file__).with_name("saved_runs") / "format_1/run"


@pytest.fixture
def stored_run(tmp_path):
    return RunDirectory(FORMAT_1_RUN.copy(tmp_path / "run"))


def edit_manifest(run, edit):
    document = json.loads(run.manifest_file.read_text())
    edit(document)
    run.manifest_file.write_text(json.dumps(document))


def test_current_format_stores_exactly_the_current_settings():
    """If this fails, a setting was added or renamed: add a format version and its migration."""
    assert SETTING_FIELDS.keys() == schema.SETTING_NAMES


def test_missing_format_1_keys_take_the_frozen_defaults(stored_run):
    edit_manifest(stored_run, lambda document: document.update(settings={}))
    settings = stored_run.read_manifest().settings
    assert (settings.training.epochs, settings.training.min_epoch_steps) == (12, 60)
    assert (settings.data.preserve_text, settings.data.min_word_images) == (False, 1)
    assert settings != build_settings()


def test_migrated_manifest_round_trips(stored_run, tmp_path):
    manifest = stored_run.read_manifest()
    manifest.write(tmp_path / "new.json")
    assert (
        json.loads((tmp_path / "new.json").read_text())["format_version"] == schema.FORMAT_VERSION
    )
    assert Manifest.read(tmp_path / "new.json") == manifest


def test_missing_key_in_the_current_format_is_an_error(stored_run):
    stored_run.write_manifest(stored_run.read_manifest())
    edit_manifest(stored_run, lambda document: document["settings"].pop("dropout"))
    with pytest.raises(UserError, match="dropout is missing"):
        stored_run.read_manifest()


def test_resumed_run_keeps_its_settings_unless_they_are_given(stored_run):
    stored = stored_run.read_manifest().settings
    assert resolve_settings(stored_run, None, None, {}) == stored
    assert resolve_settings(stored_run, None, None, {"beam_size": 2}) == stored.override(
        beam_size=2
    )


def test_resumed_run_ignores_newer_values_of_its_recipe_but_not_another_recipe(
    stored_run, monkeypatch
):
    stored_run.write_manifest(stored_run.read_manifest())
    edit_manifest(stored_run, lambda document: document.update(recipe="fast"))
    recipes = {"fast": {"hidden_size": 99}, "default": {}}
    monkeypatch.setattr(run_settings, "read_recipe", recipes.get)
    assert resolve_settings(stored_run, None, "fast", {}).model.hidden_size == 4
    assert resolve_settings(stored_run, None, "default", {}).model.hidden_size == 512


@pytest.mark.parametrize("changes", [{"epochs": 2}, {"learning_rate": 0.5, "dropout": 0.0}])
def test_finished_run_records_no_training_that_did_not_happen(stored_run, changes, caplog):
    before = stored_run.manifest_file.read_bytes()
    update_settings(stored_run, stored_run.read_manifest().settings.override(**changes))
    assert stored_run.manifest_file.read_bytes() == before
    assert "has already trained 5 epochs" in caplog.text


def test_changes_that_take_effect_are_recorded_with_their_epoch(stored_run):
    requested = stored_run.read_manifest().settings.override(epochs=7, learning_rate=0.5)
    update_settings(stored_run, requested)
    manifest = stored_run.read_manifest()
    assert manifest.settings == requested
    assert manifest.changes == [
        "After epoch 5: --epochs=5 (now 7)",
        "After epoch 5: --learning_rate=0.03 (now 0.5)",
    ]


def test_fewer_epochs_end_an_interrupted_run_at_its_last_epoch(stored_run):
    edit_manifest(stored_run, lambda document: document["settings"].update(epochs=9))
    stored = stored_run.read_manifest().settings
    update_settings(stored_run, stored.override(epochs=2, dropout=0.0))
    assert stored_run.read_manifest().settings == stored.override(epochs=5)


@pytest.mark.parametrize(("parent_threshold", "expected"), [(1, 2), (5, 5)])
def test_child_never_has_a_weaker_privacy_threshold(stored_run, parent_threshold, expected, caplog):
    manifest = stored_run.read_manifest()
    parent = replace(
        manifest, settings=manifest.settings.override(min_word_images=parent_threshold)
    )
    assert inherit_settings(parent, {}).data.min_word_images == expected
    assert ("check its vocabulary.txt" in caplog.text) == (parent_threshold == 1)
