"""The README's and the tutorial's commands run, and the docs match the code."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tfcap.cli.reference import format_reference
from tfcap.datasets.shapes import get_shapes_directory

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("[et]*/**/README.md")]


def list_code_blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_reference_is_up_to_date():
    assert (ROOT / "docs/reference.md").read_text() == format_reference()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_readme_and_tutorial_run(demo, tfcap, tmp_path, monkeypatch, capsys):
    """`demo` is the README's first command. Its images and its run stand in for the user's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFCAP_CACHE", str(demo[0].with_name("demo_cache")))
    photos = get_shapes_directory().copy(Path("photos"))
    shutil.copytree(demo[0], "runs/photos", ignore=shutil.ignore_patterns("export"))
    Path("new_photos").mkdir()
    for target in ("photo.jpg", "new_photos/photo.jpg"):
        shutil.copy(photos / "blue_square_on_black_8.png", target)

    # .ci/run runs the test commands, and .ci/wheel the installation.
    ci_scripts = "".join(script.read_text() for script in ROOT.glob(".ci/*")).replace('"', "")
    finished = {"bin/tfcap run --out=runs/demo"}
    for language, code in [*list_code_blocks("docs/tutorial.md"), *list_code_blocks("README.md")]:
        if language == "python":
            exec(code, {})
            assert "blue square" in capsys.readouterr().out
            continue
        for words in (shlex.split(line, comments=True) for line in code.splitlines()):
            if words[0] != "bin/tfcap":
                assert " ".join(words[:3]) in ci_scripts
            elif (command := " ".join(words)) not in finished:
                result = tfcap(*words[1:])
                assert result.status == 0, result.err
                finished.add(command)
    assert "blue square" in Path("captions.csv").read_text()
    assert len(list(Path("encoder_input").iterdir())) == 270
