"""The privacy threshold, from a caption table to the vocabulary and the records."""

import numpy as np
import pandas as pd
import pytest

from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory
from tfcap.text.vocabulary import Vocabulary


@pytest.fixture
def prepare_run(tfcap, tmp_path):
    """Prepares 12 training images, three per patient, and two images that are held out."""

    def run_command(captions, *flags):
        names = [f"{index}.jpg" for index in range(14)]
        np.savez(tmp_path / "features.npz", names=names, features=np.eye(14))
        table = {
            "image": names,
            "caption": [*captions, "Clear lungs.", "Clear lungs."],
            "patient_id": [f"p{index // 3}" for index in range(12)] + ["p4", "p5"],
            "split": ["train"] * 12 + ["val", "test"],
        }
        pd.DataFrame(table).to_csv(tmp_path / "captions.csv", index=False)
        sources = f"--data={tmp_path}/captions.csv", f"--features={tmp_path}/features.npz"
        return tfcap("prepare", *sources, f"--out={tmp_path}/run", *flags)

    return run_command


@pytest.mark.parametrize("tokenizer", ["words", "pieces"])
@pytest.mark.parametrize(("flags", "is_stored"), [([], False), (["--min_word_images=1"], True)])
def test_name_of_one_patient_is_not_stored(prepare_run, tmp_path, tokenizer, flags, is_stored):
    captions = ["Clear lungs of Clas."] * 3 + ["Clear lungs of a man."] * 9
    assert prepare_run(captions, f"--tokenizer={tokenizer}", *flags).status == 0
    run = RunDirectory(tmp_path / "run")
    assert ("Clas" in run.read_vocabulary()) == is_stored
    (pool,) = Records(run.records, "train").iterate_pools()
    assert ("Clas" in Vocabulary(run.read_vocabulary()).decode_texts([pool.tokens])[0]) == is_stored


@pytest.mark.parametrize("tokenizer", ["words", "pieces"])
def test_captions_without_a_shared_word_are_refused(prepare_run, tokenizer):
    result = prepare_run(
        [f"Case{index // 3}, again{index}." for index in range(12)], f"--tokenizer={tokenizer}"
    )
    result.assert_user_error("No word occurs with 2 training images .*--min_word_images")


def test_large_fraction_of_unknown_tokens_is_reported(prepare_run):
    result = prepare_run([f"Item{index} shoe" for index in range(12)])
    assert "50% of the training tokens are outside the vocabulary" in result.err
