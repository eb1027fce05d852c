"""`caption --out`. Except in the last test, a stub returns a file's text as its caption."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pycocotools.coco import COCO

from tfcap.datasets.readers import read_captions
from tfcap.datasets.shapes import get_shapes_directory
from tfcap.datasets.source import DataSource
from tfcap.images.limits import ImageError
from tfcap.storage.hashing import hash_file
from tfcap.storage.spreadsheets import write_spreadsheet
from tfcap.workflows.caption import caption_images
from tfcap.workflows.caption.journal import open_journal
from tfcap.workflows.captioner import Caption, Captioner

FILES = {
    "=1+1.jpg": "=2+2;=3",
    'a "b",\tc\n.jpg': '"so", <b>',
    "כלב.jpg": "כלב רץ",
    "z/plain.jpg": "a dog",
}


class EchoCaptioner:
    def __init__(self):
        self.read_paths, self.stop_after = [], None

    def stream_n_best(self, images):
        for image in images:
            if len(self.read_paths) == self.stop_after:
                raise KeyboardInterrupt
            self.read_paths.append(str(image))
            text = image.read_text()
            yield [Caption(text, -0.5), Caption("other", -1.0)] if text else ImageError("empty")


@pytest.fixture
def echo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("z").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    monkeypatch.setattr(Captioner, "load", lambda *_, **__: model)
    return (model := EchoCaptioner())


def read_jsonl(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


@pytest.mark.parametrize(("out", "separator"), [("all.csv", ","), ("all.TSV", "\t")])
def test_a_table_keeps_text_as_text_and_names_as_paths(echo, tfcap, out, separator):
    assert tfcap("caption", ".", f"--out={out}")[:2] == (0, "")
    table = pd.read_csv(out, sep=separator)
    assert list(table["image"]) == ["./=1+1.jpg", *list(FILES)[1:]]
    assert list(table["caption"]) == ["'=2+2;'=3", *list(FILES.values())[1:]]
    assert list(table["score"]) == [-0.5] * 4


def test_json_keeps_every_name_and_a_printed_image_is_one_line(echo, tfcap):
    assert len(tfcap("caption", ".").out.splitlines()) == len(FILES)
    Path(name := os.fsdecode(b"z/\xe9.jpg")).write_text("in Latin-1")
    tfcap("caption", ".", "--out=all.jsonl", "--n_best=2")
    lines = read_jsonl("all.jsonl")
    assert {line["image"]: line["caption"] for line in lines[::2]} == FILES | {name: "in Latin-1"}
    assert {line["caption"] for line in lines[1::2]} == {"other"}


def test_pycocotools_loads_the_results(echo, tfcap):
    Path(name := "COCO_val2014_000000000042.jpg").write_text("a shoe")
    tfcap("caption", name, "--out=results.json")
    Path("truth.json").write_text('{"info": {}, "images": [{"id": 42}], "annotations": []}')
    assert COCO("truth.json").loadRes("results.json").imgToAnns[42][0]["caption"] == "a shoe"


def test_job_resumes_and_repeats_only_changed_images(echo, tfcap):
    command, echo.stop_after = ["caption", ".", "--out=all.jsonl"], 3
    assert tfcap(*command).status == 130
    assert not Path("all.jsonl").exists()
    echo.stop_after = None
    assert "3 images have their captions, and 1 are left" in tfcap(*command).err
    assert echo.read_paths == [line["image"] for line in read_jsonl("all.jsonl")] == list(FILES)

    echo.read_paths.clear()
    Path("=1+1.jpg").unlink()
    Path("z/plain.jpg").write_text("a large dog")
    Path("z/void.jpg").touch()
    assert tfcap(*command).status == 1
    assert echo.read_paths == ["z/plain.jpg", "z/void.jpg"]
    captions = [line["caption"] for line in read_jsonl("all.jsonl")]
    assert captions == [*list(FILES.values())[:3], "a large dog"]
    Path("all.jsonl").unlink()
    tfcap(*command, "--beam_size=2")
    assert len(echo.read_paths) == 2 + 4


def test_images_that_change_during_the_job_are_reported(echo, tfcap, monkeypatch):
    def caption_then(change):
        def stream_images(images):
            yield from EchoCaptioner().stream_n_best(images)
            change()

        monkeypatch.setattr(echo, "stream_n_best", stream_images)
        return tfcap("caption", ".", "--out=all.jsonl")

    result = caption_then(lambda: Path("z/plain.jpg").write_text("a new dog"))
    assert (result.status, len(read_jsonl("all.jsonl"))) == (1, 3)
    assert "1 images changed or disappeared meanwhile" in result.err
    result = caption_then(lambda: Path("=1+1.jpg").unlink())
    assert (result.status, len(read_jsonl("all.jsonl"))) == (1, 4)
    assert "1 images changed or disappeared meanwhile" in result.err


@pytest.mark.parametrize("out", ["all.csv", "all.tsv", "all.jsonl", "all.json"])
@pytest.mark.parametrize("state", ["current", "no journal", "no metadata", "neither"])
def test_previous_rows_are_kept(echo, tfcap, out, state):
    for name in (os.fsdecode(b"z/\xe9.jpg"), "z/a;=b.jpg"):
        Path(name).write_text("an escaped name")
    tfcap("caption", ".", f"--out={out}")
    expected = Path(out).read_bytes()
    if state in ("no journal", "neither"):
        Path(f".{out}.journal").unlink()
    if state in ("no metadata", "neither"):  # as format 1 stored the digest
        Path(f".{out}.sha256").write_text(hash_file(Path(out)))

    assert tfcap("caption", "z", f"--out={out}").status == 0
    assert Path(out).read_bytes() == expected
    Path("z/plain.jpg").write_text("")
    Path("=1+1.jpg").unlink()
    assert tfcap("caption", ".", f"--out={out}").status == 1
    assert Path(out).read_bytes() == expected

    Path("z/plain.jpg").write_text("a cat")
    Path("new.jpg").write_text("a new image")
    assert tfcap("caption", "new.jpg", "z", f"--out={out}").status == 0
    assert Path(out).read_bytes().startswith(expected.replace(b"a dog", b"a cat")[:-4])
    assert Path(out).read_bytes().count(b"0.5") == len(FILES) + 3


@pytest.mark.parametrize("deleted", [None, "journal", "metadata"])
def test_captions_of_two_searches_are_never_mixed(echo, tfcap, deleted):
    tfcap("caption", ".", "--out=all.jsonl")
    expected = Path("all.jsonl").read_bytes()
    if deleted == "journal":
        Path(".all.jsonl.journal").unlink()
    if deleted == "metadata":
        Path(".all.jsonl.sha256").write_text(hash_file(Path("all.jsonl")))
    flags = "--out=all.jsonl", "--beam_size=2"
    tfcap("caption", "z", *flags).assert_user_error("another model or search for 3 images")
    Path("z/plain.jpg").write_text("")
    assert "another model or search for z/plain.jpg" in tfcap("caption", ".", *flags).err
    assert Path("all.jsonl").read_bytes() == expected
    Path("z/plain.jpg").write_text("a dog")
    assert tfcap("caption", ".", *flags).status == 0


def test_another_n_best_changes_only_the_named_images(echo, tfcap):
    tfcap("caption", ".", "--out=all.jsonl", "--n_best=2")
    expected = read_jsonl("all.jsonl")[:-1]
    assert tfcap("caption", "z", "--out=all.jsonl").status == 0
    assert read_jsonl("all.jsonl") == expected


def test_rows_are_matched_by_file_and_not_by_spelling(echo, tfcap, tmp_path, monkeypatch):
    def read_captions_by_image(path):
        return [(line["image"], line["caption"]) for line in read_jsonl(path)]

    Path("plain.jpg").write_text("a cat")
    tfcap("caption", "plain.jpg", "--out=all.jsonl")
    monkeypatch.chdir("z")
    tfcap("caption", "plain.jpg", "../z/../plain.jpg", "--out=../all.jsonl")
    expected = [("z/plain.jpg", "a dog"), ("plain.jpg", "a cat")]
    assert read_captions_by_image("../all.jsonl") == expected

    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path.with_name(f"{tmp_path.name}-moved")))
    tfcap("caption", absolute_path := Path("plain.jpg").absolute(), "z", "--out=all.jsonl")
    assert read_captions_by_image("all.jsonl") == [(str(absolute_path), "a cat"), expected[0]]


@pytest.mark.slow
@pytest.mark.parametrize("path", ["z", "."])
def test_unreadable_directory_fails_and_keeps_its_rows(echo, tfcap, path):
    tfcap("caption", ".", "--out=all.csv")
    expected = Path("all.csv").read_bytes()
    unprivileged = ["unshare", "--user"] if os.geteuid() == 0 else []
    if subprocess.run([*unprivileged, "true"]).returncode:
        pytest.skip("root cannot drop its privileges")
    Path("z").chmod(0)
    command = [*unprivileged, Path(sys.executable).with_name("tfcap"), "caption", path]
    result = subprocess.run([*command, "--out=all.csv"], capture_output=True, text=True)
    Path("z").chmod(0o700)
    assert (result.returncode, Path("all.csv").read_bytes()) == (1, expected)
    assert "z: Permission denied" in result.stderr


def test_workflow_returns_rows_and_prints_nothing(echo, capsys):
    result = caption_images("z", "כלב.jpg", n_best=2)
    assert [row.caption for row in result.rows] == ["a dog", "other", "כלב רץ", "other"]
    assert (result.failure_count, capsys.readouterr().out) == (0, "")


def test_generated_captions_are_not_read_as_training_data(echo, tfcap):
    Path("z/plain.txt").write_text("By a person")
    assert tfcap("caption", "z", "--out=z/captions.csv").status == 0
    assert list(read_captions(DataSource(Path("z"))).table["caption"]) == ["By a person"]


def test_unsafe_output_is_refused(echo, tfcap):
    Path("captions.csv").write_text("mine")
    tfcap("caption", ".", "--out=captions.csv").assert_user_error("would be lost")
    write_spreadsheet(Path("ratings.csv"), [["image", "caption", "rating"], ["a.jpg", "a", 1]])
    tfcap("caption", ".", "--out=ratings.csv").assert_user_error("holds other results")
    tfcap("caption", ".", "--out=all.txt").assert_user_error(".tsv, .csv")
    tfcap("caption", ".", "--out=all.json", "--n_best=2").assert_user_error("one caption per image")
    with open_journal(Path("all.csv"), "model") as journal:
        journal.database.commit()
        tfcap("caption", ".", "--out=all.csv").assert_user_error("Another tfcap process")
    Path(".all.csv.journal").write_text("damaged" * 99)
    tfcap("caption", ".", "--out=all.csv").assert_user_error("Delete it")
    assert not echo.read_paths


@pytest.mark.slow
def test_score_takes_the_results_of_a_real_model(demo, tfcap, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    evaluated = json.loads((demo[0] / "test_captions.json").read_text())[:4]
    images = [get_shapes_directory() / result["file_name"] for result in evaluated]
    tfcap("caption", f"--model={demo[0]}/export", f"--out={tmp_path}/all.json", *images)
    entries = json.loads((tmp_path / "all.json").read_text())
    assert [entry["caption"] for entry in entries] == [entry["caption"] for entry in evaluated]
    flags = f"--captions={tmp_path}/all.json", f"--references={get_shapes_directory()}", "--json"
    assert tfcap("score", *flags).json["bleu1"] > 0.9
