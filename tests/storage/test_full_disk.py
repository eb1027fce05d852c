"""Every writer on a real full disk: a small tmpfs, mounted where only the test sees it."""

import os
import shutil
from contextlib import contextmanager

import pytest

from tests.fault_checks import assert_same_run, list_staging_paths, read_tree, write_photos

pytestmark = pytest.mark.slow

PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
DISK_FULL_PATTERN = "Cannot write .*: no space left on device.*Free some disk space"


@pytest.fixture
def disk(mount, tmp_path_factory):
    return mount("-t tmpfs -o size=8m none", tmp_path_factory.mktemp("disk"))


@contextmanager
def limit_free_pages(page_count, disk):
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - page_count * PAGE_SIZE))
    yield
    (disk / "filler").unlink()


def collect_errors_until_success(tfcap, disk, *command):
    """Returns the last line of each attempt that failed, with one more free page each time."""
    lines = []
    for page_count in range(40):
        with limit_free_pages(page_count, disk):
            result = tfcap(*command)
        assert not list_staging_paths(disk)
        if result.status == 0:
            return "".join(lines)
        lines.append(result.err.splitlines(keepends=True)[-1])
        result._replace(err=lines[-1]).assert_user_error(DISK_FULL_PATTERN)
    raise AssertionError(lines[-1])


def test_prepare_names_each_file_that_does_not_fit(tfcap, disk, minimal_flags, reference_run):
    errors = collect_errors_until_success(
        tfcap, disk, "prepare", *minimal_flags, f"--out={disk}/run"
    )
    assert all(name in errors for name in ("records", "run.json", "vocabulary.txt"))
    assert read_tree(disk / "run").items() <= read_tree(reference_run).items()


def test_previous_checkpoint_survives(tfcap, disk, minimal_flags, reference_run):
    run = shutil.copytree(reference_run, disk / "run")
    (run / "checkpoint-previous.safetensors").replace(run / "checkpoint.safetensors")
    saved = (run / "checkpoint.safetensors").read_bytes()
    with limit_free_pages(8, disk):
        result = tfcap("train", *minimal_flags, f"--out={run}")
    assert "checkpoint.safetensors: no space left" in result.err.splitlines()[-1]
    assert (result.status, (run / "checkpoint.safetensors").read_bytes()) == (1, saved)
    assert tfcap("train", *minimal_flags, f"--out={run}").status == 0
    assert_same_run(run, reference_run)


@pytest.mark.parametrize("missing", ["tensorboard", "best.safetensors", "history.jsonl"])
def test_files_derived_from_the_checkpoint_are_restored(
    tfcap, disk, minimal_flags, reference_run, missing
):
    run = shutil.copytree(reference_run, disk / "run", ignore=shutil.ignore_patterns(missing))
    with limit_free_pages(0, disk):
        tfcap("train", *minimal_flags, f"--out={run}").assert_user_error(
            f"{missing}.*no space left"
        )
    assert tfcap("train", *minimal_flags, f"--out={run}").status == 0
    assert_same_run(run, reference_run)


def test_evaluate_names_its_captions_file(tfcap, disk, reference_run, monkeypatch):
    monkeypatch.setenv("PATH", "")  # Java is slow to start.
    run = shutil.copytree(reference_run, disk / "run")
    assert "test_captions.json" in collect_errors_until_success(
        tfcap, disk, "evaluate", f"--model={run}"
    )


def test_failed_export_leaves_no_version(tfcap, disk, reference_run):
    command = ["export", f"--model={reference_run}", f"--out={disk}"]
    assert tfcap(*command).status == 0
    first = read_tree(disk / "1")
    page_count = sum(-(-len(file) // PAGE_SIZE) for file in first.values())
    for free_pages in (
        1,
        page_count // 2,
        page_count - 1,
    ):  # in the variables, the graph and the last file
        with limit_free_pages(free_pages, disk):
            tfcap(*command).assert_user_error(DISK_FULL_PATTERN)
    assert [path.name for path in disk.iterdir()] == ["1"]
    assert read_tree(disk / "1") == first
    assert tfcap(*command).out == f"{disk / '2'}\n"


def test_cache_keeps_the_entries_that_fit(tfcap, disk, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("TFCAP_CACHE", str(disk / "cache"))
    command = ["prepare", f"--data={write_photos(tmp_path / 'photos', 6)}", f"--out={tmp_path}/run"]
    with limit_free_pages(2, disk):
        tfcap(*command).assert_user_error(DISK_FULL_PATTERN)
    entries = read_tree(disk / "cache")
    assert len(entries) == 2
    assert tfcap(*command).status == 0
    assert entries.items() < read_tree(disk / "cache").items()
