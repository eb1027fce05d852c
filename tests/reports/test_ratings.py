import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from tfcap.reports.rating.blinding import normalize_style
from tfcap.reports.rating.study import Item, Study
from tfcap.reports.rating.summary import compute_krippendorff_alpha
from tfcap.settings import build_settings
from tfcap.storage.spreadsheets import write_spreadsheet
from tfcap.text.vocabulary import Vocabulary

IMAGE_COUNT = 60


@pytest.fixture
def unblind(tfcap, tmp_path):
    sources = ["human", "run a"]
    items = [Item(f"{n}.jpg", source, [source]) for n in range(IMAGE_COUNT) for source in sources]
    Study("name", sources, items).write(tmp_path / "key.json")

    def run_command(*files, flags=("--json",)):
        for number, file in enumerate(files):
            saved = {
                "study": "name",
                "rater": f"Rater {number}",
                "ratings": [3] * len(items),
            } | file
            (tmp_path / f"{number}.saved").write_text(json.dumps(saved), "utf-8-sig")
        return tfcap("unblind", f"--key={tmp_path}", *flags, *sorted(tmp_path.glob("*.saved")))

    return run_command


def test_alpha_matches_its_pairwise_definition():
    rng = np.random.default_rng(0)
    ratings = rng.integers(1, 4, (30, 1)) + rng.integers(0, 3, (30, 4)).astype(float)
    ratings[rng.random(ratings.shape) < 0.4] = np.nan
    units = [values for row in ratings if len(values := row[~np.isnan(row)]) > 1]

    def compute_disagreement(values):
        return np.sum(np.subtract.outer(values, values) ** 2) / (len(values) - 1)

    expected = 1 - sum(map(compute_disagreement, units)) / compute_disagreement(
        np.concatenate(units)
    )
    assert compute_krippendorff_alpha(ratings) == pytest.approx(expected)
    assert (
        compute_krippendorff_alpha(ratings[:, :1])
        is compute_krippendorff_alpha(np.ones((3, 2)))
        is None
    )


def test_means_and_intervals_are_over_images(unblind):
    first, second = np.random.default_rng(0).integers(1, 6, (2, IMAGE_COUNT, 2))
    partial = {"ratings": second[:10].ravel().tolist() + [None] * 2 * (IMAGE_COUNT - 10)}
    summary = unblind({"ratings": first.ravel().tolist()}, partial).json
    image_means = np.concatenate([(first[:10] + second[:10]) / 2, first[10:]])
    estimates = summary["sources"]["run a"]
    for name, values in ("mean", image_means[:, 1]), ("lead", np.diff(image_means)[:, 0]):
        assert estimates[name] == pytest.approx(values.mean())
        bounds = stats.ttest_1samp(values, 0).confidence_interval()
        assert estimates[f"{name}_interval"] == pytest.approx(bounds, abs=0.06)
    assert summary["raters"] == {"Rater 0": 120, "Rater 1": 20}
    assert f"{estimates['mean']:.2f} (" in unblind(flags=()).out


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ({"study": "other"}, "belongs to another page"),
        ({"rater": " rater 0"}, "by one rater"),
        ({"ratings": [3]}, "holds no ratings"),
        ({"ratings": [6] * 2 * IMAGE_COUNT}, "holds no ratings"),
    ],
)
def test_invalid_rating_file_is_refused(unblind, file, message):
    unblind({}, file).assert_user_error(message)


@pytest.mark.parametrize("name", ["key.json", "extra.saved"])
def test_deeply_nested_json_is_refused(unblind, tmp_path, name):
    (tmp_path / name).write_text("[" * 1_000_000)
    unblind({}).assert_user_error(name)


def test_output_does_not_replace_the_results_of_another_command(unblind, tmp_path):
    write_spreadsheet(path := tmp_path / "captions.csv", [["image", "caption", "score"]])
    unblind({}, flags=[f"--out={path}"]).assert_user_error("holds other results")


def create_model_stub(words, **settings):
    return SimpleNamespace(vocabulary=Vocabulary(words), settings=build_settings(**settings))


def test_case_and_punctuation_do_not_reveal_human_captions():
    model = create_model_stub(["dog"])
    captions = ["A Dalmatian 's nose , wet .", "a dog"]
    assert normalize_style(captions, [model]) == ["a dalmatian's nose wet", "a dog"]
    model = create_model_stub(["dog", "."])
    assert normalize_style(["NO “Effusion”.. Clear!"], [model]) == ['no "effusion". clear']
    alphanumeric_model = create_model_stub(["dog"], tokenizer="alphanumeric")
    assert normalize_style(["A T-shirt, red."], [model, alphanumeric_model]) == ["a tshirt red"]
