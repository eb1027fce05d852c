import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from tests.fault_checks import read_tree, write_photos
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory
from tfcap.text.vocabulary import Vocabulary

TRAINING = ["--learning_rate=0.02", "--weight_decay=0.1", "--select_by=perplexity", "--epochs=3"]


@pytest.fixture(scope="module")
def ponies(animals, tmp_path_factory):
    """Flags for the animals under other names. Each horse is now a pony."""
    directory, old = tmp_path_factory.mktemp("ponies"), Path(animals[0].removeprefix("--data="))
    table = pd.read_csv(old / "captions.csv")
    table = table.assign(image="new_" + table["image"])
    table["caption"] = table["caption"].str.replace("horse", "pony")
    table = table[~table["caption"].str.contains("small")]
    table.to_csv(directory / "captions.csv", index=False)
    with np.load(old / "features.npz") as arrays:
        names, features = np.char.add("new_", arrays["names"]), arrays["features"]
    np.savez(directory / "same.npz", names=names, features=features)
    noise = np.random.default_rng(1).normal(0, 0.05, features.shape)
    np.savez(directory / "features.npz", names=names, features=features + noise)
    np.savez(directory / "narrow.npz", names=names, features=features[:, :7])
    return directory, [f"--data={directory}/captions.csv", f"--features={directory}/features.npz"]


def read_weights(run):
    arrays = safetensors.numpy.load_file(run / "best.safetensors")
    return {name.partition("/")[2]: a for name, a in arrays.items() if name.startswith("member0/")}


def test_child_starts_ahead_learns_new_words_and_needs_no_parent(
    tfcap, animals, animal_run, ponies, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", "")  # Java is slow to start.
    parent, child = shutil.copytree(animal_run, tmp_path / "parent"), tmp_path / "child"
    flags = [*ponies[1], *TRAINING, f"--init_from={parent}", f"--out={child}"]
    assert "Nothing shows that these features" in tfcap("prepare", *flags).err
    shutil.rmtree(parent)
    assert tfcap("train", *flags).status == 0
    assert "The best of 3 epochs" in tfcap("train", *flags).err

    old, new = RunDirectory(animal_run), RunDirectory(child)
    assert new.read_vocabulary() == [*old.read_vocabulary(), "pony"]
    assert new.read_manifest().max_words == old.read_manifest().max_words
    for name in ("feature_mean", "feature_scale"):
        np.testing.assert_equal(read_weights(child)[name], read_weights(animal_run)[name])

    assert tfcap("evaluate", f"--model={child}").status == 0
    results = json.loads((child / "test_captions.json").read_text())
    has_pony = ["pony" in result["caption"] for result in results]
    assert any(has_pony)
    assert has_pony == ["horse" in result["file_name"] for result in results]

    scratch = RunDirectory(tmp_path / "scratch")
    assert tfcap("train", *animals[2:], *ponies[1], *TRAINING, f"--out={scratch.path}").status == 0
    first = [run.read_history()[0]["train_perplexity"] for run in (new, scratch)]
    assert first[0] < 0.7 * first[1]


def test_old_weights_are_kept_and_new_words_start_at_their_mean(
    tfcap, animal_run, ponies, tmp_path
):
    flags = [f"--init_from={animal_run}", f"--out={tmp_path}", "--select_by=perplexity"]
    assert tfcap("train", *ponies[1], *flags, "--epochs=1", "--learning_rate=1e-12").status == 0
    old, new = read_weights(animal_run), read_weights(tmp_path)
    for name, weight in old.items():
        np.testing.assert_allclose(new[name][tuple(map(slice, weight.shape))], weight, atol=1e-7)
    np.testing.assert_allclose(new["embeddings"][-1], old["embeddings"][4:].mean(0), atol=1e-6)
    assert -3 < new["output_bias"][-1] < -1  # About a quarter of the captions have a pony.


def test_changed_data_message_gives_flags_and_trained_images_stay_out_of_held_out_splits(
    tfcap, animals, animal_run, ponies, tmp_path
):
    parent = shutil.copytree(animal_run, tmp_path / "my run")
    command = ["prepare", *animals[2:], *ponies[1], f"--features={ponies[0]}/same.npz"]
    offer = shlex.split(tfcap(*command, f"--out={parent}").err.partition(", use ")[2])
    assert offer == [f"--init_from={parent}", f"--out={parent}-2"]
    stderr = tfcap(*command, *offer).err
    assert "Nothing shows" not in stderr

    def list_images(run, split):
        references = Records(Path(run) / "records", split).iterate_references()
        return {reference.image.removeprefix("new_") for reference in references}

    held_out = list_images(f"{parent}-2", "val") | list_images(f"{parent}-2", "test")
    assert held_out == list_images(parent, "val") | list_images(parent, "test")
    assert held_out.isdisjoint(list_images(parent, "train"))


def test_incompatible_settings_and_features_are_refused(
    tfcap, animals, animal_run, ponies, tmp_path
):
    (directory, data), start = ponies, f"--init_from={animal_run}"
    before, out = read_tree(animal_run), f"--out={tmp_path}/run"
    for flags, message in [
        ([*data, start, out, "--hidden_size=64"], "made with --hidden_size=32"),
        ([*data, start, out, "--config=mix6v4"], "--tokenizer=words.*--config"),
        ([*data, start, out, f"--features={directory}/narrow.npz"], "of size 21, not 7"),
        ([f"--data={write_photos(tmp_path / 'photos', 4)}", start, out], "unknown encoder"),
        ([*data, out, "--init_from=nowhere"], "nowhere does not exist"),
        ([*data, start, f"--out={animal_run}"], "both name"),
        ([*animals, f"--init_from={tmp_path}", f"--out={animal_run}"], "started from scratch"),
    ]:
        tfcap("train", *flags).assert_user_error(message)
    assert not read_tree(tmp_path / "run")
    assert read_tree(animal_run) == before


def test_moved_parent_is_accepted_but_another_parent_is_not(tfcap, animal_run, ponies, tmp_path):
    def prepare_child(parent):
        return tfcap("prepare", *ponies[1], f"--init_from={parent}", f"--out={tmp_path}/child")

    assert prepare_child(animal_run).status == 0
    initial_weights = tmp_path / "child/initial.safetensors"
    weights = safetensors.numpy.load_file(initial_weights)
    initial_weights.write_bytes(initial_weights.read_bytes()[:-3])
    assert "initial.safetensors is damaged" in prepare_child(tmp_path / "gone").err
    assert prepare_child(shutil.copytree(animal_run, tmp_path / "moved")).status == 0
    np.testing.assert_equal(safetensors.numpy.load_file(initial_weights), weights)
    assert tfcap("prepare", *ponies[1], f"--out={tmp_path}/other").status == 0
    prepare_child(tmp_path / "other").assert_user_error(f"started from {animal_run}")


@pytest.mark.slow
def test_prepare_encodes_each_caption_once(tfcap, animals, tmp_path, monkeypatch):
    tokenize, counts = Vocabulary._tokenize, []

    def count_captions(vocabulary, captions, settings):
        counts.append(len(captions))
        return tokenize(vocabulary, captions, settings)

    monkeypatch.setattr(Vocabulary, "_tokenize", count_captions)
    assert tfcap("prepare", *animals, f"--out={tmp_path}").status == 0
    assert sorted(counts) == [20, 34, 186]
