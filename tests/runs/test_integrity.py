"""A run's files are never mixed with another run's, and a user's edits are never lost."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from tfcap.errors import UserError
from tfcap.runs.captions_file import write_captions_file
from tfcap.runs.directory import RunDirectory
from tfcap.runs.weights import encode_vocabulary_hash, read_best_weights
from tfcap.storage.hashing import hash_json
from tfcap.storage.snapshots import read_snapshot, write_snapshot

FORMAT_1 = Path(__file__).with_name("saved_runs") / "format_1"


@pytest.fixture
def stored_run(tmp_path):
    return RunDirectory(FORMAT_1.copy(tmp_path / "project") / "run")


def encode_results(caption):
    return json.dumps([{"image_id": 1, "file_name": "a.jpg", "caption": caption}]).encode()


def test_weights_are_refused_beside_another_vocabulary_of_the_same_size(stored_run):
    manifest, (arrays, notes) = stored_run.read_manifest(), read_snapshot(stored_run.weights)
    write_snapshot(stored_run.weights, arrays | encode_vocabulary_hash(manifest), notes)
    assert read_best_weights(stored_run).keys() > arrays.keys()

    words = stored_run.read_vocabulary()[::-1]
    stored_run.write_vocabulary(words)
    stored_run.write_manifest(replace(manifest, vocabulary_fingerprint=hash_json(words)))
    with pytest.raises(UserError, match="trained with another vocabulary"):
        read_best_weights(stored_run)


def test_edited_captions_file_is_refused(stored_run):
    file = stored_run.get_captions_file("val")
    for caption in ("first", "second"):
        write_captions_file(file, encode_results(caption))
    assert file.read_bytes() == encode_results("second")
    file.write_bytes(encode_results("corrected"))
    with pytest.raises(UserError, match=r"val_captions\.json"):
        stored_run.get_captions_file("val")
    with pytest.raises(UserError, match=r"val_captions\.json"):
        write_captions_file(file, encode_results("third"))
    assert file.read_bytes() == encode_results("corrected")


def test_captions_file_without_a_digest_is_backed_up(stored_run):
    file = stored_run.get_captions_file("test")
    original = file.read_bytes()
    write_captions_file(file, encode_results("new"))
    (backup,) = stored_run.path.glob("test_captions-*.json")
    assert (backup.read_bytes(), file.read_bytes()) == (original, encode_results("new"))


def test_data_is_found_after_the_project_has_moved(tmp_path):
    project = tmp_path / "project"
    (project / "runs").mkdir(parents=True)
    run = RunDirectory((FORMAT_1 / "run").copy(project / "runs/a"))
    for name in ("data/captions.csv", "data/images/a.jpg", "captions.csv"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).touch()
    source = {"data": str(project / "data/captions.csv"), "images": str(project / "data/images")}
    run.write_manifest(replace(run.read_manifest(), source=source))

    moved = project.rename(tmp_path / "renamed")
    found = RunDirectory(moved / "runs/a").read_source()
    assert (found.data, found.images) == (moved / "data/captions.csv", moved / "data/images")
