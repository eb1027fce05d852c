import json
import re
import shutil
import struct
import subprocess
import sys

import pytest

from tests.image_files import draw_scene, encode_image
from tfcap.cli.main import COMMANDS
from tfcap.datasets.shapes import get_shapes_directory


def test_demo_names_the_correct_colors_and_shapes(demo):
    run, outcome = demo
    results = json.loads((run / "test_captions.json").read_text())
    assert len(results) == outcome.json["images"] == 30
    for result in results:
        color, shape, _, background, _ = result["file_name"].split("_")
        assert f" {color} {shape} " in result["caption"]
        assert re.fullmatch(f"(A|There is a) .* {background} background[.]", result["caption"])
    assert not re.search(r"tensorflow|absl|warning|^[IWE]\d{4}", outcome.err, re.I | re.M)
    assert (run / "report.html").read_text().count("<article>") == 30


def test_caption_names_bad_files_and_captions_the_rest(demo, tfcap, tmp_path):
    good = shutil.copy(get_shapes_directory() / "blue_square_on_black_8.png", tmp_path / "good.png")
    huge = bytearray(encode_image(draw_scene(0), "BMP"))
    huge[18:26] = struct.pack("<ii", 60_000, 60_000)
    truncated = encode_image(draw_scene(0), "JPEG")[:3000]
    bad = {"cut.jpg": truncated, "empty.jpg": b"", "huge.bmp": huge, "page.jpg": b"<html>"}
    for name, content in bad.items():
        (tmp_path / name).write_bytes(content)

    result = tfcap("caption", f"--model={demo[0]}/export/1", tmp_path)
    assert result.status == 1
    path, caption = result.out.removesuffix("\n").split("\t")
    assert path == str(good)
    assert "blue square" in caption
    assert [line.split(": ")[0] for line in result.err.splitlines()] == [
        str(tmp_path / name) for name in bad
    ]
    as_json = tfcap("caption", f"--model={demo[0]}", "--json", good).json
    assert list(as_json) == ["image", "caption", "score"]
    assert as_json["caption"] == caption


def test_score_and_other_data_agree_with_evaluate(demo, tfcap, monkeypatch):
    monkeypatch.setenv("TFCAP_CACHE", str(demo[0].with_name("demo_cache")))
    run, result = demo
    captions = f"--captions={run}/test_captions.json"
    scores = tfcap("score", captions, f"--references={get_shapes_directory()}", "--json").json
    assert scores == pytest.approx({name: result.json[name] for name in scores})
    again = tfcap("evaluate", f"--model={run}", f"--data={get_shapes_directory()}", "--json").json
    assert again == pytest.approx({name: result.json[name] for name in again})


def test_inspect_lists_each_caption_and_reads_a_flagfile(animals, tfcap, tmp_path):
    (tmp_path / "flags").write_text("\n".join([*animals[:2], "--list"]))
    rows = list(map(json.loads, tfcap("inspect", f"--flagfile={tmp_path}/flags").out.splitlines()))
    assert len(rows) == 240
    assert list(rows[0]) == ["image", "caption", "split"]
    assert sum(row["split"] == "train" for row in rows) == 186


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_with_only_its_flags(tfcap, command):
    text = tfcap(command, "--help").out
    (example,) = re.findall(f"^Example: tfcap {command} (.*)", text, re.M)
    listed = set(re.findall(r"^  (--\w+)$", text, re.M))
    assert set(re.findall(r"--\w+", example)) <= listed
    assert ("--epochs" in listed) == (command in ("run", "prepare", "train", "sweep", "rank"))
    assert "--logtostderr" not in listed


@pytest.mark.slow
def test_help_inspect_and_score_do_not_import_tensorflow(animals, tmp_path):
    (tmp_path / "none.json").write_text('[{"image_id": "a.jpg", "caption": "a dog"}]')
    (tmp_path / "captions.csv").write_text("a.jpg,A dog\n")
    commands = [[command, "--help"] for command in COMMANDS] + [
        ["inspect", *animals[:2]],
        ["score", f"--captions={tmp_path}/none.json", f"--references={tmp_path}/captions.csv"],
    ]
    program = f"""
import sys
sys.modules["tensorflow"] = None
from tfcap.cli.main import main
sys.exit(any(map(main, {commands})))
"""
    subprocess.run([sys.executable, "-c", program], check=True, env={"PATH": ""})
