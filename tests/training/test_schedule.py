"""The derived schedule, the learning rate, early stopping and the selection of the best epoch."""

import pytest

from tfcap.runs.history import EpochRecord, find_best_epoch
from tfcap.settings import TrainingSettings
from tfcap.settings.recipes import load_recipe
from tfcap.training.schedule import Stage, get_next_stage


def build_record(epoch, perplexity=1.0, cider=None, **values):
    return EpochRecord(epoch, 0, 0, perplexity, cider, 0, 0, 0, **values)


def resolve_schedule(caption_count, **values):
    settings = TrainingSettings(**values).resolve_schedule(caption_count)
    assert settings.resolve_schedule(caption_count) == settings
    return settings.epochs, settings.compute_batch_size(caption_count)


@pytest.mark.parametrize("caption_count", [24, 60, 200, 500, 1_000, 5_000])
def test_a_small_set_gets_neither_tiny_batches_nor_few_steps(caption_count):
    epochs, batch_size = resolve_schedule(caption_count)
    assert batch_size >= 16
    assert epochs >= 100 or epochs * caption_count / batch_size >= 400


@pytest.mark.parametrize(
    ("caption_count", "values", "expected"),
    [
        (30_000, {}, (12, 200)),
        (1_000, {}, (12, 16)),
        (1, {}, (100, 1)),
        (200, {"epochs": 3}, (3, 16)),
        (200, {"epochs": 3, "batch_size": 8}, (3, 8)),
        (200, {"epochs": 12, "min_epoch_steps": 60}, (12, 3)),
        (200, {"epochs": 12, "min_epoch_steps": 1}, (12, 200)),
    ],
)
def test_large_sets_and_explicit_settings_keep_their_schedule(caption_count, values, expected):
    assert resolve_schedule(caption_count, **values) == expected


@pytest.mark.parametrize(
    ("values", "epoch_steps", "expected"),
    [
        ({"epochs": 40}, 10, [1, *range(4, 41, 4)]),
        ({"epochs": 12}, 1, range(1, 13)),
        ({"epochs": 40}, 150, range(1, 41)),
        ({"epochs": 40, "patience": 3}, 10, range(1, 41)),
    ],
)
def test_only_many_short_epochs_skip_validation(values, epoch_steps, expected):
    settings = TrainingSettings(**values)
    stages = map(Stage, range(settings.epochs))
    validated = [s.epoch + 1 for s in stages if s.needs_validation(settings, epoch_steps)]
    assert validated == list(expected)


@pytest.mark.parametrize(
    ("image_count", "values", "expected"),
    [(20, {}, 5), (1_000, {}, 2), (20, {"schedule": "constant"}, 2), (20, {"patience": 9}, 2)],
)
def test_a_small_validation_split_selects_from_the_end_of_the_cycle(image_count, values, expected):
    settings = TrainingSettings(epochs=6, **values)
    history = [
        build_record(
            index + 1,
            cider=cider,
            is_provisional=Stage(index).is_provisional(settings, image_count),
        )
        for index, cider in enumerate([1, 9, 2, 2, 4, 3])
    ]
    assert find_best_epoch(history).epoch == expected
    assert find_best_epoch(history[:3]).epoch == 2


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([1, 3, 2], Stage(3)),
        ([1, 3, 2, 2], Stage(0, True)),
        ([3, 2, 4, 2, 5], Stage(5)),
        ([1, 2, 3, 4, 5, 6], Stage(0, True)),
    ],
)
def test_early_stopping_ends_one_kind_of_epoch(scores, expected):
    history = [build_record(epoch, cider=score) for epoch, score in enumerate(scores, 1)]
    settings = TrainingSettings(epochs=6, patience=2, self_critical_epochs=1)
    assert get_next_stage(settings, history) == expected


def test_cider_ranks_self_critical_epochs_although_their_perplexity_rises():
    settings = TrainingSettings(epochs=1, patience=1, self_critical_epochs=5)
    history = [build_record(1, perplexity=2)]
    history += [build_record(n, perplexity=n + 1, cider=n, is_self_critical=True) for n in (2, 3)]
    assert find_best_epoch(history).epoch == 3
    assert get_next_stage(settings, history) == Stage(2, True)

    format_1_history = [record._replace(val_cider=None) for record in history]
    assert find_best_epoch(format_1_history).epoch == 1
    assert get_next_stage(settings, format_1_history) is None


def test_lamberts_rate_falls_to_96_percent_every_20_000_steps():
    settings, epoch_steps = load_recipe("stacked-rnn-long").training, 400_000 / 32
    rates = [
        Stage(epoch).compute_learning_rate(settings, fraction, epoch_steps)
        for epoch, fraction in [(0, 0), (1, 0.59), (1, 0.61), (9, 1)]
    ]
    assert rates == pytest.approx([1e-3, 1e-3, 0.96e-3, 0.96**6 * 1e-3])
