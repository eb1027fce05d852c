import numpy as np
import pytest
from scipy import stats

from tfcap.metrics.bootstrap import average_over_seeds, compute_interval, compute_p_value
from tfcap.metrics.scores import compute_scores


def resample_means(*systems):
    indices = np.random.default_rng(0).integers(len(systems[0]), size=(4000, len(systems[0])))
    return np.array([system[indices].mean(axis=1) for system in systems])


@pytest.mark.parametrize("gain", [0.0, 0.01, 0.02])
def test_one_seed_agrees_with_the_paired_t_test(gain):
    rng = np.random.default_rng(1)
    baseline = rng.normal(0, 1, 500)
    other = baseline + rng.normal(gain, 0.2, 500)
    baseline_means, other_means = resample_means(baseline, other)
    gains = average_over_seeds([other_means], "other") - average_over_seeds(
        [baseline_means], "baseline"
    )
    expected = stats.ttest_rel(other, baseline)
    assert compute_p_value(gains) == pytest.approx(expected.pvalue, abs=0.03)
    assert compute_interval(gains) == pytest.approx(
        tuple(expected.confidence_interval()), abs=0.002
    )


def test_seeds_that_disagree_widen_the_interval():
    offsets = np.random.default_rng(0).normal(0, 1, 30)
    low, high = compute_interval(average_over_seeds(np.tile(offsets[:, None], 4000), "row"))
    assert high - low == pytest.approx(2 * 1.96 * stats.sem(offsets), rel=0.1)


def test_equal_systems_do_not_differ():
    assert compute_p_value(np.zeros(100)) == 1


def test_too_few_images_are_not_resampled(monkeypatch):
    monkeypatch.setenv("PATH", "")
    captions = [f"a dog of kind {kind}" for kind in range(10)]
    for count, is_resampled in ((9, False), (10, True)):
        scores = compute_scores(captions[:count], [[text] for text in captions[:count]], 5)
        assert bool(scores["resampled"]) == is_resampled
