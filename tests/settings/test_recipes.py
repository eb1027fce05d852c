import json

import numpy as np
import pytest
import tensorflow as tf

from tfcap.errors import UserError
from tfcap.models.caption_model import build_decoder
from tfcap.runs.directory import RunDirectory
from tfcap.settings.recipes import list_recipes, load_recipe
from tfcap.workflows.sweep.plan import Plan

TUNED_RECIPES = ("default", "fast", "best")


@pytest.mark.parametrize("name", list_recipes())
@pytest.mark.slow
def test_every_recipe_trains_saves_reloads_and_exports(name, animals, tfcap, tmp_path, monkeypatch):
    """The papers' recipes keep their sizes and rates, and take a few steps. Ours learn it all."""
    monkeypatch.setenv("PATH", "")  # METEOR takes longer than the rest.
    flags = [*animals[:2], "--epochs=1", "--min_epoch_steps=4"]
    if name in TUNED_RECIPES:
        flags = [*animals, "--learning_rate=0.01", "--epochs=15"]
    arrays = dict(np.load(animals[1].removeprefix("--features=")))
    if cells := load_recipe(name).model.grid_size ** 2:
        arrays["features"] = np.repeat(arrays["features"][:, None], 1 + cells, axis=1)
        np.savez(tmp_path / "grids.npz", **arrays)
        flags += [f"--features={tmp_path}/grids.npz", "--members=2", "--attention_size=8"]
    outputs = f"--out={tmp_path}/run", f"--export_to={tmp_path}/export"
    result = tfcap("train", *flags, f"--config={name}", *outputs)
    assert result.status == 0, result.err

    reloaded = tfcap("evaluate", f"--model={tmp_path}/run", "--split=val", "--json").json
    assert name not in TUNED_RECIPES or reloaded["perplexity"] < 1.6
    validated = [epoch["val_perplexity"] for epoch in RunDirectory(tmp_path / "run").read_history()]
    assert pytest.approx(reloaded["perplexity"], rel=1e-2 if name == "fast" else 1e-4) in validated

    results = json.loads((tmp_path / "run/val_captions.json").read_text())
    rows = [list(arrays["names"]).index(result["file_name"]) for result in results]
    served = tf.saved_model.load(f"{tmp_path}/export/1")
    outputs = served.signatures["from_features"](tf.constant(arrays["features"][rows], tf.float32))
    assert [text.decode() for text in outputs["caption"].numpy()] == [r["caption"] for r in results]


def count_lstm_weights(inputs, units):
    return 4 * count_rnn_weights(inputs, units)


def count_rnn_weights(inputs, units):
    return (inputs + units + 1) * units


def count_wang_weights(size, *cells):
    """The image's and the words' encodings, the branches, and Equation 3."""
    words = 2537 + 4
    branches = sum(cell(size, size) + size * words for cell in cells)
    return 4097 * size + words * size + branches + words


def count_lambert_weights(cell, layers):
    return 4097 * 512 + 1004 * 256 + cell(256, 512) + (layers - 1) * cell(512, 512) + 513 * 1004


PAPERS = {
    "srnn-h512": count_wang_weights(512, count_rnn_weights),
    "lstm-h512": count_wang_weights(512, count_lstm_weights),
    "2lstm-h128": count_wang_weights(128, count_lstm_weights, count_lstm_weights),
    "2lstm-h256": count_wang_weights(256, count_lstm_weights, count_lstm_weights),
    "4lstm-h128": count_wang_weights(
        128, count_lstm_weights, count_lstm_weights, count_lstm_weights, count_lstm_weights
    ),
    **{
        f"mix{tenths}v{10 - tenths}": count_wang_weights(256, count_lstm_weights, count_rnn_weights)
        for tenths in range(4, 9)
    },
    "vanilla-rnn": count_lambert_weights(count_rnn_weights, 1),
    "vanilla-lstm": count_lambert_weights(count_lstm_weights, 1),
    "stacked-rnn": count_lambert_weights(count_rnn_weights, 2),
    "stacked-rnn-long": count_lambert_weights(count_rnn_weights, 2),
    "stacked-lstm": count_lambert_weights(count_lstm_weights, 2),
}


@pytest.mark.parametrize("name", PAPERS)
def test_paper_recipe_has_the_weight_count_of_its_equations(name):
    settings = load_recipe(name)
    decoder = build_decoder(settings, 4 + min(settings.data.max_vocabulary, 2537), 4096)
    assert sum(np.prod(weight.shape) for weight in decoder.trainable_weights) == PAPERS[name]
    if name.startswith("mix"):
        assert settings.model.ratios == (int(name[3]) / 10, int(name[5]) / 10)


def test_plans_hold_every_paper_recipe():
    rows = {
        row.name: row.settings for plan in ("wang", "lambert") for row in Plan.read(plan, {}).rows
    }
    assert {name: rows[name] for name in PAPERS} == {name: load_recipe(name) for name in PAPERS}


def test_flags_override_a_file_which_overrides_the_defaults(tmp_path):
    (tmp_path / "mine.toml").write_text("epochs = 3\nbeam_size = 2\n", "utf-8-sig")
    settings = load_recipe(tmp_path / "mine.toml", epochs=4)
    assert (settings.training.epochs, settings.search.beam_size, settings.data.encoder) == (
        4,
        2,
        "siglip2",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "Did you mean epochs"),
        ('epochs = "3"', "epochs must be of type int"),
        ("dropout = 1.0", "dropout must be below 1"),
        ("learning_rate = nan", "learning_rate must be"),
        ('branches = "lstm"', "must be a list"),
        ('branches = ["lsmt"]', "Did you mean lstm"),
        ("image_size = 100", "multiple of 16"),
        ('image_size = 128\nencoder = "vgg16"', "takes only 224 pixels"),
        ('extends = "mix6v5"', "Did you mean mix"),
        ('extends = "mix6v4"\nclip_norm = 1', "Set --clip_value=0"),
        ("epochs: 3", "not valid TOML.*line 1"),
    ],
)
def test_invalid_recipe_is_refused(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_recipe(tmp_path / "mine.toml")
