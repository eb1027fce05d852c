"""A user error gives one message, and changes nothing on disk."""

import shutil
import socket

import pytest

from tests.fault_checks import read_tree
from tfcap.datasets.shapes import get_shapes_directory
from tfcap.runs.directory import RunDirectory


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean train"),
        ("run", "--out is missing"),
        ("run --out=run --data=", "--data is empty"),
        ("run --out=run --data=nowhere", "nowhere does not exist"),
        ("run --out=run --data=.", "holds no CSV"),
        ("run --out=run photos", "takes only flags"),
        ("run --out=run --epoch=3", "Did you mean --epochs"),
        ("run --out=run --epochs=many", "--epochs=many"),
        ("run --out=run --config=mix6v5", "Did you mean mix6v4"),
        ("run --out=run --ratios=0.5,0.3,0.2", r"ratios \(0.5,0.3,0.2\) do not match branches"),
        ("run --out=run --config=mix6v4 --branches=lstm", "do not match branches"),
        ("run --out=run --ratios=a,b", "takes numbers"),
        ("run --out=run --encoder_weights=nowhere", "nowhere does not exist"),
        ("run --out=run --flagfile=nowhere", "nowhere"),
        ("evaluate --model=nowhere", "nowhere does not exist"),
        ("export --model=.", "holds no run.json"),
        ("caption --model=. nowhere.jpg", "nowhere.jpg does not exist"),
        (f"caption --model=nowhere {__file__}", "nowhere does not exist"),
        ("score --captions=nowhere --references=.", "Cannot read nowhere"),
    ],
)
def test_invalid_command_line(tfcap, tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    tfcap(*line.split()).assert_user_error(message)
    assert not list(tmp_path.iterdir())


def test_no_network_for_the_weights(tfcap_process, tmp_path):
    with socket.socket() as never_listening:
        never_listening.bind(("127.0.0.1", 0))
        hub = f"http://127.0.0.1:{never_listening.getsockname()[1]}"
        flags = f"--data={get_shapes_directory()}", f"--out={tmp_path}/run"
        result = tfcap_process("run", *flags, HF_ENDPOINT=hub, HF_HUB_CACHE=str(tmp_path / "hub"))
    result.assert_user_error("Cannot fetch the weights of google/siglip.*--encoder_weights")
    assert not (tmp_path / "run").exists()


def test_other_model_or_data_into_the_same_run_is_refused(animals, animal_run, tfcap, tmp_path):
    before, out = read_tree(animal_run), f"--out={animal_run}"
    tfcap("train", *animals, out, "--hidden_size=8").assert_user_error(
        r"--hidden_size=32 \(now 8\)"
    )
    captions = shutil.copy(animals[0].removeprefix("--data=") + "/captions.csv", tmp_path)
    with (tmp_path / "captions.csv").open("r+") as file:
        file.write(file.read().splitlines()[-1] + " Again.\n")
    tfcap("train", *animals[1:], out, f"--data={captions}").assert_user_error("other data")
    assert read_tree(animal_run) == before


def test_second_writer_is_refused(animals, animal_run, tfcap):
    with RunDirectory(animal_run).acquire_lock():
        tfcap("train", *animals, f"--out={animal_run}").assert_user_error("Another tfcap process")


@pytest.mark.parametrize(
    "name",
    ["run.json", "best.safetensors", "vocabulary.txt", "records/test-00000-of-00001.tfrecord"],
)
def test_truncated_run_file_is_refused(animal_run, tfcap, tmp_path, name):
    run = shutil.copytree(animal_run, tmp_path / "run")
    (run / name).write_bytes((run / name).read_bytes()[:-3])
    tfcap("evaluate", f"--model={run}").assert_user_error("damaged")
