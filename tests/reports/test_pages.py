"""The report and the rating page in headless Chromium, on data full of markup and formulas."""

import csv
import json
import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from tests.conftest import TINY
from tests.image_files import draw_scene, encode_image
from tfcap.cli.main import main
from tfcap.models.caption_model import CaptionModel
from tfcap.models.evaluation import caption_split
from tfcap.records.tfrecords import Records
from tfcap.reports import report_page
from tfcap.runs.directory import RunDirectory
from tfcap.workflows.report import write_run_report

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_java")]

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CAPTIONS = [
    "</script><script>alert(1)</script> a dog",
    '=1+1 "Quoted" & it\'s <b>*bold*</b>',
    "كلب يركض على العشب.",
    "{{ 7 * 7 }} <!-- 一只狗",
]
NAMES = ["<img src=x onerror=alert(1)>{}.png", "=cmd'\"{}.png", "כלב {}.png", "&amp; {}.png"]
CLASS_BY_IMAGE = {NAMES[number % 4].format(number): number % 4 for number in range(72)}
RUN_NAMES = "<i>one", "$two_'"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One that has learnt each class's caption, and a copy that stops after two tokens."""
    directory, rng = tmp_path_factory.mktemp("pages"), np.random.default_rng(0)
    (data := directory / "data").mkdir()
    with (data / "captions.csv").open("w", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "caption", "split"])
        for number, (name, class_index) in enumerate(CLASS_BY_IMAGE.items()):
            (data / name).write_bytes(encode_image(draw_scene(number, 120, 80)))
            rows.writerow(
                [
                    name,
                    CAPTIONS[class_index],
                    "test" if number < 12 else "val" if number < 20 else "train",
                ]
            )
    grids = np.eye(4)[list(CLASS_BY_IMAGE.values())][:, None] + rng.normal(0, 0.1, (72, 5, 4))
    np.savez(directory / "f.npz", names=list(CLASS_BY_IMAGE), features=grids)
    first, second = (RunDirectory(directory / name) for name in RUN_NAMES)
    flags = [*TINY, "--grid_size=2", "--attention_size=8", "--punctuation=keep", "--keep_case"]
    flags += ["--epochs=6", "--beam_size=1", "--no_repeat=0", f"--features={directory}/f.npz"]
    with pytest.MonkeyPatch.context() as patch:  # as in a run that was stored with its markup
        patch.setattr("tfcap.datasets.readers.cleaning.clean_row", lambda row: row)
        assert main(["train", f"--data={data}", f"--out={first.path}", *flags]) == 0
    shutil.copytree(first.path, second.path)
    manifest = second.read_manifest()
    second.write_manifest(replace(manifest, settings=manifest.settings.override(max_length=2)))
    return first.path, second.path


@pytest.fixture(scope="module")
def comparison(runs):
    file = runs[0].parent / "both.html"
    assert main(["report", *map(str, runs), f"--out={file}"]) == 0
    return file


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """No page may fail, open a dialog or ask for another file."""
    with browser.new_context(offline=True) as context:
        page, events = context.new_page(), []
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda detail: events.append(detail))
        page.on("request", lambda sent: sent.is_navigation_request() or events.append(sent.url))
        yield page
    assert not events


def get_texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_captions_and_names_stay_text(page, comparison):
    page.goto(comparison.as_uri())
    names = get_texts(page, ".name")
    assert sorted(names) == sorted(list(CLASS_BY_IMAGE)[:12])
    expected = [CAPTIONS[CLASS_BY_IMAGE[name]] for name in names]
    assert get_texts(page, "article li") == get_texts(page, "[data-run='0'] p") == expected
    assert get_texts(page, "h1 bdi") == list(RUN_NAMES)
    assert page.locator("script").count() == 1
    assert (
        page.eval_on_selector_all("article img", "all => all.map(i => i.naturalWidth)")
        == [120] * 12
    )
    assert page.locator("[data-run='0'] p:dir(rtl)").count() == 3


def test_the_gallery_sorts_and_searches_and_fits_a_phone(page, comparison):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(comparison.as_uri())

    def get_ciders():
        found = page.eval_on_selector_all(".generated", "all => all.map(g => +g.dataset.cider)")
        return np.reshape(found, [-1, 2]).sum(axis=1).round(2).tolist()

    assert get_ciders() == sorted(get_ciders()) != get_ciders()[::-1]
    page.select_option("#order", "best")
    assert get_ciders() == sorted(get_ciders(), reverse=True)
    page.fill("#search", "DOG <script>")
    assert get_texts(page, "article:visible li") == [CAPTIONS[0]] * 3
    assert page.inner_text("#count") == "3 of 12"
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert get_texts(page, "#differing td bdi") == ["0", "2"]
    assert (
        page.locator("#scores tr", has_text="CIDEr")
        .locator(".significant")
        .inner_text()
        .startswith("difference -")
    )


def test_hovering_over_a_token_shows_its_attention(page, comparison, runs):
    model, records = CaptionModel.load(RunDirectory(runs[0])), Records(runs[0] / "records", "test")
    features = next(records.iterate_features(1)).numpy().reshape(1, 5, 4)
    expected = model.compute_attention_maps(features, model.search(features).tokens[:, 0])[
        0, 2
    ].numpy()

    page.goto(comparison.as_uri())
    card = page.locator("article").nth(
        get_texts(page, ".name").index(next(records.iterate_references()).image)
    )
    card.locator("[data-p]").nth(2).hover()
    pixels = card.locator("canvas").evaluate(
        "c => [...c.getContext('2d').getImageData(0, 0, 2, 2).data]"
    )
    darkness = np.reshape(pixels, [2, 2, 4])[..., 3] / 255
    np.testing.assert_allclose(1 - darkness / 0.85, expected / expected.max(), atol=0.01)
    lines = [line.split(":")[0] for line in page.inner_text("#tooltip").splitlines()]
    assert lines[1:] == ["Branch 1, LSTM", "Branch 2, RNN", "Attention"]
    page.hover("h1")
    assert page.locator("canvas, #tooltip:visible").count() == 0


def test_page_obeys_its_size_limit_and_keeps_an_edited_one(runs, tfcap, monkeypatch):
    page = runs[0] / "report.html"
    assert tfcap("report", runs[0]).status == 0
    monkeypatch.setattr(report_page, "MAX_PAGE_BYTES", limit := page.stat().st_size - 10_000)
    assert tfcap("report", runs[0]).status == 0
    assert page.stat().st_size <= limit
    assert 0 < page.read_text().count("<article>") < 12
    page.write_text("notes")
    tfcap("report", runs[0]).assert_user_error("would be lost")


def test_report_without_images_has_no_user_pixels(page, runs, tfcap, tmp_path):
    path = tmp_path / "report.html"
    assert tfcap("report", runs[0], f"--out={path}", "--noreport_images").status == 0
    assert "image/jpeg" not in path.read_text()
    page.goto(path.as_uri())
    page.locator("[data-p]").first.hover()
    assert "Probability" in page.inner_text("#tooltip")
    assert page.locator("article").count() == 12
    assert page.locator("article img, [data-map]").count() == 0


def test_page_with_images_is_not_replaced_when_they_are_missing(runs, comparison, tfcap, tmp_path):
    for file in runs[0].parent.glob("*both.html*"):  # with its digest
        shutil.copy(file, tmp_path)
    path, data = tmp_path / comparison.name, runs[0].with_name("data")
    moved_data = data.rename(tmp_path / "elsewhere")
    try:
        result = tfcap("report", runs[0], f"--out={path}")
        assert result.status == 1
        assert "shows 12 images, but only 0 were found" in result.err
        assert path.read_bytes() == comparison.read_bytes()
        assert tfcap("report", runs[0], f"--out={path}", f"--data={moved_data}").status == 0
        assert path.read_text().count("image/jpeg") == 12
    finally:
        moved_data.rename(data)


def test_moved_project_keeps_its_images(runs, tfcap, tmp_path):
    project = runs[0].parent
    moved_project = project.rename(tmp_path / "moved")
    try:
        path = tmp_path / "report.html"
        assert tfcap("report", moved_project / runs[0].name, f"--out={path}").status == 0
        assert path.read_text().count("image/jpeg") == 12
    finally:
        moved_project.rename(project)


def test_run_reports_repeated_words(page, runs, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tfcap"), "handlers", [caplog.handler])
    run = RunDirectory(
        shutil.copytree(runs[0], tmp_path / "run", ignore=shutil.ignore_patterns("*.html"))
    )
    model = CaptionModel.load(run)
    captioned = caption_split(model, Records(run.records, "test"))
    captioned.captions[0] = "This is a a beach"
    scores, path = write_run_report(run, model, captioned, None, include_images=False)
    assert "cider" in scores and "resampled" not in scores
    assert "Suspect model. Repeated words: 1 of 12 captions, 8.3% (human: 0.0%)" in caplog.text
    page.goto(path.as_uri())
    assert (
        page.locator("#diagnostics tr", has_text="Repeated").locator("b").inner_text() == "Suspect"
    )
    page.fill("#search", "repeated words")
    assert get_texts(page, "article:visible .name") == [captioned.images[0].image]


def test_blind_ratings_survive_a_reload_and_join_their_key(page, runs, tfcap, tmp_path):
    assert tfcap("blind", *runs, f"--out={tmp_path}").status == 0
    tfcap("blind", runs[0], f"--out={tmp_path}").assert_user_error("its key would be lost")
    items = json.loads((tmp_path / "key.json").read_text())["items"]
    source = (tmp_path / "rating.html").read_text()
    assert not [word for word in ("human", "sources", "two_", ".png") if word in source]
    is_human = ["human" in item["sources"] for item in items]
    assert is_human not in (sorted(is_human), sorted(is_human, reverse=True))

    complete_captions = [caption.lower().removesuffix(".") for caption in CAPTIONS]
    page.goto((tmp_path / "rating.html").as_uri())
    page.keyboard.press("s")
    page.keyboard.type("=1 Rater\n")  # It has asked for the name, so that 1 is no rating.
    for number, item in enumerate(items):
        if number == 7:
            page.reload()
        assert page.text_content("#caption") == item["caption"]
        page.keyboard.press("5" if item["caption"] in complete_captions else "2")
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(saved := tmp_path / "saved.json")

    summary = tfcap(
        "unblind", f"--key={tmp_path}", saved, "--json", f"--out={tmp_path}/all.csv"
    ).json
    assert [source["mean"] for source in summary["sources"].values()] == [5, 5, 2]
    assert summary["sources"][f"run {RUN_NAMES[1]}"]["lead_interval"] == [-3, -3]
    with (tmp_path / "all.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {row["rater"] for row in rows} == {"'=1 Rater"}
    assert {f"'{complete_captions[1]}", complete_captions[2]} <= {row["caption"] for row in rows}
    assert not [cell for row in rows for cell in row.values() if cell.startswith("=")]
