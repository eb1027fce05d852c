"""`--init_from` never feeds a model features of another kind than it has learnt from."""

import numpy as np
import pytest

from tests.fault_checks import write_photos
from tfcap.runs.directory import RunDirectory


@pytest.mark.slow
def test_encoder_is_inherited_and_other_features_are_refused(tfcap, cache, tmp_path):
    photos, parent = write_photos(tmp_path / "photos", 6), RunDirectory(tmp_path / "parent")
    small = ["--hidden_size=4", "--embedding_size=4", "--branches=rnn", "--select_by=perplexity"]
    flags = [f"--data={photos}", "--epochs=1"]
    assert tfcap("train", *flags, *small, "--encoder=vgg16", f"--out={parent.path}").status == 0

    flags = ["prepare", *flags, f"--init_from={parent.path}"]
    assert tfcap(*flags, f"--out={tmp_path}/child").status == 0
    assert (
        RunDirectory(tmp_path / "child").read_manifest().encoder == parent.read_manifest().encoder
    )

    names, features = [f"{n}.jpg" for n in range(6)], np.random.default_rng(0).random((6, 192))
    np.savez(tmp_path / "other.npz", names=names, features=features)
    result = tfcap(*flags, f"--features={tmp_path}/other.npz", f"--out={tmp_path}/other")
    result.assert_user_error("trained on vgg16, which does not give these features")
