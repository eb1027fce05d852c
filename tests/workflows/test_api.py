"""The Python API gives the command line's results, and leaves its caller's process as it was."""

import json
import logging
import os
import random
import re
import signal
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tfcap as api
from tests.fault_checks import assert_same_run
from tfcap.cli.flags import get_arguments
from tfcap.cli.main import load_command


def convert_flags_to_keywords(flag_list):
    _, flags = load_command("train")
    flags(["tfcap", *flag_list])
    return get_arguments(flags)


def capture_process_state():
    loggers = [logging.getLogger(name) for name in (None, "tfcap", "tensorflow", "absl")]
    return {
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "loggers": [(log.level, log.propagate, [*log.handlers], [*log.filters]) for log in loggers],
        "warnings": list(warnings.filters),
        "random": random.getstate(),
        "numpy": repr(np.random.get_state()),
        "pillow": Image.MAX_IMAGE_PIXELS,
    }


@pytest.mark.slow
def test_pipeline_on_a_data_frame_equals_the_command_line(
    minimal_flags, reference_run, tfcap, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("PATH", "")  # Java is slow to start.
    keywords = convert_flags_to_keywords(minimal_flags)
    frame = pd.read_csv(f"{keywords.pop('data')[0]}/captions.csv")
    trained = api.train_model(frame, out=tmp_path / "run", **keywords)
    assert_same_run(trained.directory, reference_run)
    assert len(trained.read_history()) == 3

    result = api.run_pipeline(frame, out=trained.directory, **keywords)
    assert capsys.readouterr().out == ""
    assert result.export == trained.directory / "export/1"
    assert result.report.stat().st_size > 0
    assert result.scores == tfcap("evaluate", f"--model={trained.directory}", "--json").json
    assert api.score_captions(result.captions, frame).scores["cider"] == result.scores["cider"]
    assert api.export_model(trained.directory, out=tmp_path / "models") == tmp_path / "models/1"


@pytest.mark.slow
def test_workflows_leave_the_process_state_unchanged(minimal_flags, tmp_path):
    keywords = convert_flags_to_keywords(minimal_flags) | {"epochs": np.int64(1)}
    before = capture_process_state()
    result = api.train_model(out=tmp_path / "run", export_to=tmp_path / "models", **keywords)
    assert result.export.is_dir()
    assert capture_process_state() == before


@pytest.mark.slow
def test_fresh_process_shows_progress_but_no_tensorflow_log(minimal_flags, tmp_path):
    keywords = convert_flags_to_keywords(minimal_flags) | {"epochs": 1}
    program = f"""
import logging, sys, tfcap
assert not {{"numpy", "pandas", "PIL", "tensorflow"}} & sys.modules.keys()
from PIL import Image
pixel_limit = Image.MAX_IMAGE_PIXELS
tfcap.train_model(out="run", export_to="models", **{keywords!r})
import tensorflow as tf
assert not tf.config.experimental.tensor_float_32_execution_enabled()
assert not logging.root.handlers and Image.MAX_IMAGE_PIXELS == pixel_limit
"""
    (tmp_path / "keras.json").write_text(json.dumps({"backend": "jax"}))
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("TF_CPP")
    }
    environment |= {"KERAS_HOME": str(tmp_path), "KERAS_BACKEND": "jax"}
    process = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stdout) == (0, ""), process.stderr
    first_words = [line.split()[0] for line in process.stderr.splitlines() if line.strip()]
    assert first_words[:3] == ["Prepared", "Training", "Epoch"]
    assert not re.search(r"tensorflow|absl|warning|^[IWE]\d{4}", process.stderr, re.I | re.M)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"epoch": 3}, "Did you mean epochs"),
        ({"epochs": "3"}, "epochs must be of type int"),
        ({"data": 3}, "must be a path or a pandas DataFrame"),
        ({"data": "nowhere"}, "nowhere does not exist"),
        ({"out": None}, "--out is missing"),
        ({"out": __file__}, "is a file"),
        ({"profile_steps": (3, 2)}, "first and a last step"),
    ],
)
def test_invalid_arguments_raise_user_error(keywords, message, tmp_path):
    with pytest.raises(api.UserError, match=message):
        api.train_model(**{"data": tmp_path, "out": tmp_path / "run"} | keywords)
    assert not list(tmp_path.iterdir())


def test_every_public_name_resolves():
    assert all(callable(getattr(api, name)) for name in dir(api))
    with pytest.raises(AttributeError, match="no attribute 'train'"):
        _ = api.train
