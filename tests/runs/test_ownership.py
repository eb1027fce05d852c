"""tfcap changes only files that it wrote, and executes nothing that it reads."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

from tests.fault_checks import list_staging_paths, read_tree, write_photos
from tfcap.storage.atomic_write import remove_stale_staging, write_atomically


def write_user_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text('{"mine": true}')
    return path


@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        "vocabulary.txt",
        "history.jsonl",
        "val_captions.json",
        "checkpoint-previous.safetensors",
        "records/album",
        "tensorboard/events",
        "export/1/saved_model.pb",
    ],
)
def test_directory_with_a_reserved_name_is_refused(tfcap, minimal_flags, tmp_path, name):
    write_user_file(tmp_path / name)
    tfcap("run", *minimal_flags, f"--out={tmp_path}").assert_user_error("not (belong to a )?tfcap")
    assert list(read_tree(tmp_path).items()) == [(name, b'{"mine": true}')]


def test_user_files_in_a_run_are_kept(tfcap, minimal_flags, run):
    names = ["records/train-mine.tfrecord", "tensorboard/notes", ".lock", ".notes.draft/a"]
    user_files = [
        write_user_file(run / name) for name in [*names, "export/1/notes", "test_captions.json"]
    ]
    (run / "records/train-00000-of-00001.tfrecord").unlink()
    assert tfcap("train", *minimal_flags, f"--out={run}").status == 0
    assert tfcap("export", f"--model={run}", f"--out={run}/export").out == f"{run}/export/2\n"
    tfcap("evaluate", f"--model={run}").assert_user_error("test_captions.json .* Move it away")
    assert all(path.read_text() == '{"mine": true}' for path in user_files)


def test_run_may_be_inside_the_data_directory_but_not_equal_to_it(
    tfcap, minimal_flags, reference_run, cache, tmp_path
):
    photos = write_photos(tmp_path / "photos", 6)
    before = read_tree(photos)
    tfcap("prepare", f"--data={photos}", f"--out={photos}/.").assert_user_error(
        "is the data directory"
    )
    assert read_tree(photos) == before

    command = ["prepare", f"--data={photos}", f"--out={photos}/run"]
    assert tfcap(*command).status == 0
    shutil.copy(reference_run / "history.jsonl", photos / "run")
    results = [{"image_id": "0.jpg", "file_name": "0.jpg", "caption": "a wave"}]
    (photos / "run/test_captions.json").write_text(json.dumps(results))
    assert tfcap(*command) == (0, "", "")
    assert before.items() <= read_tree(photos).items()


def test_staging_path_in_use_is_not_removed(tmp_path):
    with write_atomically(tmp_path / "file") as staged:
        staged.write_text("content")
        remove_stale_staging(tmp_path)
    assert (tmp_path / "file").read_text() == "content"
    assert not list_staging_paths(tmp_path)


class FileCreatingPickle:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


CODE = "__import__('pathlib').Path('touched').touch()"
KERAS_CLASS = {"module": "pathlib", "class_name": "Path", "config": {"function": CODE}}


@pytest.mark.parametrize(
    "change",
    [
        {"settings": {"branches": [KERAS_CLASS]}},
        {"settings": {"activation": CODE}},
        {"settings": {"__class__": "pathlib.Path"}},
        {"encoder": {"name": "pathlib.Path", "revision": CODE}},
        {"encoder": {"name": "siglip", "revision": "../..", "file": "/dev/zero"}},
        {"encoder": {"name": "siglip", "revision": "0", "file": "weights.pkl"}},
        {"encoder": {"name": "siglip", "revision": "0", "file": KERAS_CLASS}},
        {"feature_size": CODE},
        {"vocabulary_file": "../elsewhere"},
    ],
)
def test_malicious_manifest_is_refused_and_runs_no_code(tfcap, run, monkeypatch, tmp_path, change):
    monkeypatch.chdir(tmp_path)
    Path("weights.pkl").write_bytes(pickle.dumps(FileCreatingPickle()))
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | change))
    tfcap("export", f"--model={run}").assert_user_error("")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "weights.pkl"]


def test_pickles_and_python_files_are_not_executed(
    tfcap, minimal_flags, run, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    for name in ("best", "checkpoint", "checkpoint-previous"):
        (run / f"{name}.safetensors").write_bytes(pickle.dumps(FileCreatingPickle()))
    tfcap("export", f"--model={run}").assert_user_error("damaged")
    tfcap("train", *minimal_flags, f"--out={run}").assert_user_error("damaged")
    for name, text in {"recipe.py": CODE, "recipe.toml": f'activation = "{CODE}"'}.items():
        Path(name).write_text(text)
        tfcap("train", *minimal_flags, "--out=new", f"--config={name}").assert_user_error(
            "(TOML|cannot be)"
        )
    assert not Path("touched").exists()
