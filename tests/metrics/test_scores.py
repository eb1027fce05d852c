import json
import math
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor

from tfcap.metrics.english import is_english
from tfcap.metrics.scores import compute_cider, compute_group_scores, compute_scores

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")

CAPTIONS = ["A dog runs", "Two red cats sit"]
REFERENCES = [
    ["A dog runs on the grass."],
    ["Two cats sit on a mat.", "Two cats sit on a red mat."],
]


def write_json(path, value):
    path.write_text(json.dumps(value))
    return path


@needs_java
@pytest.mark.slow
def test_scores_match_the_published_ones(test_data, tfcap, tmp_path):
    entries = list(enumerate(json.loads((test_data / "scores/coco_magic_result.json").read_text())))
    results = [{"image_id": n, "caption": entry["prediction"]} for n, entry in entries]
    references = {
        "images": [{"id": n, "file_name": entry["image_name"]} for n, entry in entries],
        "annotations": [{"image_id": n, "caption": c} for n, e in entries for c in e["captions"]],
    }
    scores = tfcap(
        "score",
        f"--captions={write_json(tmp_path / 'results.json', results)}",
        f"--references={write_json(tmp_path / 'references.json', references)}",
        "--json",
    ).json
    expected = {
        "bleu1": 0.5682,
        "bleu4": 0.1288,
        "meteor": 0.1736,
        "rouge_l": 0.3988,
        "cider": 0.4929,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_bleu_with_and_without_its_penalty(monkeypatch):
    monkeypatch.setenv("PATH", "")
    scores = compute_scores(CAPTIONS, REFERENCES)
    # All 7 words match, and 3 of 5 pairs. The closest references have 12 words.
    assert scores["hypothesis_length"] == 7
    assert scores["bleu1_no_bp"] == pytest.approx(1)
    assert scores["bleu2_no_bp"] == pytest.approx(math.sqrt(3 / 5))
    assert scores["bleu2"] == pytest.approx(math.sqrt(3 / 5) * math.exp(1 - 12 / 7))


@needs_java
@pytest.mark.slow
def test_line_breaks_bars_and_locale_do_not_change_scores(monkeypatch):
    clean = compute_scores(CAPTIONS, REFERENCES)
    assert clean["meteor"] > 0
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    assert (
        compute_scores(["A dog\rruns", "Two\N{LINE SEPARATOR}red cats\nsit"], REFERENCES) == clean
    )
    assert compute_scores(["", "a ||| cat"], [["a ||| dog"], ["a cat"]])["meteor"] > 0


@pytest.mark.parametrize("java", [None, "#!/bin/sh\necho No runtime >&2; exit 1"])
def test_without_java_meteor_is_null_and_the_output_says_so(tfcap, tmp_path, monkeypatch, java):
    if java:
        (tmp_path / "java").write_text(java)
        (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "captions.csv").write_text("image,caption\na.jpg,A dog.\nb.jpg,Two cats.\n")
    results = [{"file_name": "b.jpg", "caption": "two cats"}, {"image_id": "a", "caption": "a dog"}]
    captions = write_json(tmp_path / "results.json", results)
    result = tfcap("score", f"--captions={captions}", f"--references={tmp_path}", "--json")
    assert (result.json["meteor"], result.json["tokenizer"]) == (None, "tfcap")
    assert result.json["rouge_l"] == pytest.approx(1)
    assert "METEOR is null, and tfcap's tokenizer replaces PTB" in result.err


def test_chinese_is_scored_on_characters():
    scores = compute_scores(["一只狗", "两只猫"], [["一只狗。"], ["三只猫。"]])
    assert scores["bleu1"] == pytest.approx(5 / 6)
    assert scores["meteor"] is None


def test_case_punctuation_and_composition_change_no_score():
    captions = ["Ein GRÜNER Hund!", "Zwei Katzen, schlafend."]
    references = [["ein gru\N{COMBINING DIAERESIS}ner hund"], ["zwei katzen schlafend"]]
    assert compute_scores(captions, references)["rouge_l"] == pytest.approx(1)


@pytest.mark.parametrize(
    "references",
    [
        ["Ein brauner Hund läuft über die Wiese.", "Herren Laufschuhe schwarz"],
        ["Un chien noir court dans l'herbe.", "Une femme en robe rouge pose devant une table."],
        ["Un perro corre por la playa.", "Dos hombres con una pelota roja."],
        ["Một con chó đang chạy trên cỏ.", "Hai con mèo ngủ trên ghế."],
        ["Seekor anjing berlari di taman.", "Dua anak bermain bola."],
        ["एक काला कुत्ता", "दो बिल्लियाँ"],
    ],
    ids=["de", "fr", "es", "vi", "id", "hi"],
)
def test_meteor_is_null_for_other_languages(references, caplog):
    scores = compute_scores(references, [[text] for text in references])
    assert (scores["meteor"], scores["tokenizer"]) == (None, "tfcap")
    assert "suit only English" in caplog.text


def test_terse_titles_and_reports_are_english():
    assert is_english(["Nike Air Max 90 sneakers, white", "Bosch GSR 12V cordless drill"])
    assert is_english(["Borderline cardiomegaly. Midline sternotomy. No pleural effusions."])


@pytest.mark.slow
def test_real_reports_are_english(test_data):
    reports = pd.read_csv(test_data / "xray/indiana_reports.csv")
    assert all(is_english(reports[name].dropna()) for name in ("findings", "impression", "MeSH"))


@needs_java
@pytest.mark.slow
def test_groups_are_scored_separately_with_one_process_per_java_program(monkeypatch):
    captions = [CAPTIONS[0], "a bird flies", CAPTIONS[1]]
    references = [REFERENCES[0], ["a small bird flies"], REFERENCES[1]]
    separate = compute_scores(CAPTIONS, REFERENCES)
    calls, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: calls.append(a) or popen(*a, **k))
    groups = compute_group_scores(captions, references, ["pets", "birds", "pets"])

    assert len(calls) == 2
    assert list(groups) == ["birds", "pets"]
    assert groups["pets"] | {"cider": 0} == pytest.approx(separate | {"cider": 0})
    assert groups["birds"]["meteor"] != groups["pets"]["meteor"]
    mean = (groups["birds"]["cider"] + 2 * groups["pets"]["cider"]) / 3
    assert mean == pytest.approx(compute_cider(captions, references))


@needs_java
@pytest.mark.slow
def test_a_resample_scores_as_pycocoevalcap_scores_those_images():
    captions = ["a bird flies", "a dog runs", "two red cats sit"]  # The first matches exactly.
    references = [["a bird flies"], ["a dog runs on the grass"], ["two cats sit on a red mat"]]
    captions, references = sorted(4 * captions), sorted(4 * references)
    resampled = compute_scores(captions, references, resamples=6)["resampled"]
    reversed_order = compute_scores(captions[::-1], references[::-1], resamples=6)["resampled"]
    assert reversed_order["meteor"] == resampled["meteor"]

    meteor = Meteor()
    for index, images in enumerate(np.random.default_rng(0).choice(12, (6, 12))):
        reference_texts = dict(enumerate(references[image] for image in images))
        candidates = dict(enumerate([captions[image]] for image in images))
        bleus = Bleu(4).compute_score(reference_texts, candidates, verbose=0)[0]
        assert [resampled[name][index] for name in ("bleu1", "bleu4", "meteor")] == pytest.approx(
            [bleus[0], bleus[3], meteor.compute_score(reference_texts, candidates)[0]]
        )


def test_cider_of_a_single_image_group_uses_the_full_sets_weights():
    reference_texts, captions = (
        {0: ["一 只 狗"], 1: ["三 只 猫"]},
        {0: ["一 只 狗"], 1: ["两 只 猫"]},
    )
    groups = compute_group_scores(
        ["一只狗", "两只猫"], [["一只狗"], ["三只猫"]], ["dog", "wild cat"]
    )
    expected = Cider().compute_score(reference_texts, captions)[1]
    assert [group["cider"] for group in groups.values()] == pytest.approx(list(expected))


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([{"image_id": "z.jpg", "caption": "a"}], "z.jpg, which names 0 images"),
        ([{"image_id": "a.jpg", "caption": "a"}] * 2, "Keep one caption an image"),
        ([{"image_id": "a.jpg"}], "Entry 1 .* has no caption"),
        ([{"image_id": None, "caption": "a"}], "names 0 images"),
        ({}, "no list of results"),
    ],
)
def test_invalid_results_are_refused(tfcap, tmp_path, results, message):
    (tmp_path / "captions.csv").write_text("image,caption\na.jpg,A dog.\n")
    captions = write_json(tmp_path / "results.json", results)
    tfcap("score", f"--captions={captions}", f"--references={tmp_path}").assert_user_error(message)
