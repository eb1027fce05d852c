"""A run behind a URL. file:// goes through `tf.io.gfile`, as a bucket does."""

import shutil

import pytest

from tests.fault_checks import assert_same_run
from tfcap.storage.atomic_write import write_file_atomically
from tfcap.storage.protected_files import is_unmodified, replace_if_unmodified
from tfcap.storage.remote import parse_path


def test_path_operations_keep_the_url(tmp_path):
    directory = parse_path(url := f"file://{tmp_path}/bucket")
    write_file_atomically(file := directory / "run" / "a.txt", "é")
    assert (str(file), str(file.parent.parent)) == (f"{url}/run/a.txt", url)
    assert (file.read_text("utf-8"), file.read_bytes(), file.stat().st_size) == (
        "é",
        b"\xc3\xa9",
        2,
    )
    assert list(file.parent.glob("*")) == [file]
    with replace_if_unmodified(page := file.with_name("report.html")) as staged_path:
        staged_path.write_text("page")
    assert is_unmodified(page)
    file.unlink()
    assert not file.exists()
    with pytest.raises(TypeError, match="not a local path"):
        file.mkdir()


@pytest.mark.slow
def test_remote_run_equals_a_local_run(minimal_flags, reference_run, tfcap, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url, directory = f"file://{tmp_path}/bucket/run", tmp_path / "bucket/run"
    result = tfcap(
        "train", *minimal_flags, f"--out={url}", "--export_to=file://" + str(tmp_path / "served")
    )
    assert result.out == f"file://{tmp_path}/served/1\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bucket", "served"]
    local = shutil.copytree(
        reference_run, tmp_path / "local", ignore=shutil.ignore_patterns("*_cap*")
    )
    assert_same_run(directory, local)

    (directory / "records/val-00000-of-00001.tfrecord").unlink()
    (directory / "best.safetensors").write_bytes(b"truncated")
    assert "Preparing it again" in tfcap("train", *minimal_flags, f"--out={url}").err
    assert_same_run(directory, local)
    assert tfcap("export", f"--model={url}", f"--out=file://{tmp_path}/served").out.endswith("/2\n")
    monkeypatch.setenv("PATH", "")  # Java is slow to start.
    scores = [tfcap("evaluate", f"--model={run}", "--json").json for run in (url, local)]
    assert scores[0]["cider"] == scores[1]["cider"] > 0


def test_a_url_never_becomes_a_local_directory(animals, tfcap, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfcap("train", *animals, "--out=nosuch://bucket/run").assert_user_error("cannot keep files")
    tfcap("sweep", "--plan=wang", "--data=.", "--out=file:///bucket").assert_user_error(
        "--out takes a local path"
    )
    tfcap("evaluate", f"--model=file://{tmp_path}/run").assert_user_error(
        "file:///.* does not exist"
    )
    assert not list(tmp_path.iterdir())
