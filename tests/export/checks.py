"""What TensorFlow Serving requires of any export."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
UNSERVABLE_OP_MARKERS = ("PyFunc", "Xla", "Cudnn", "Collective", ">")  # ">" marks a custom op


def read_evaluated_captions(run):
    results = json.loads((run / "test_captions.json").read_text())
    return {result["file_name"]: result["caption"] for result in results}


def inspect_export(export, invalid_directory=".", images=()):
    """Loads the export as the server does. The first call installs the `server` environment."""
    command = [ROOT / "bin/in-venv", "python", ROOT / "tests/export/observe.py"]
    environment = os.environ | {"TFCAP_EXTRA": "server", "PYTHONPATH": "", "TF_CONFIG": ""}
    stdout = subprocess.check_output(
        [*command, export, invalid_directory, *images], env=environment
    )
    return json.loads(stdout, parse_constant=reject_constant)


def reject_constant(constant):
    raise AssertionError(f"The server would write {constant}, which is not valid JSON.")


def assert_servable(observed):
    assert (observed["version"], observed["packages"]) == ("2.20.0", [])
    assert sorted(observed["warmed_up"]) == sorted(observed["signatures"])
    assert not observed["needs_xla"]
    assert not [op for op in observed["ops"] if any(map(op.__contains__, UNSERVABLE_OP_MARKERS))]
    assert observed["devices"] == []
    assert set(observed["saver_devices"]) <= {"/device:CPU:0", "/device:CPU:*"}
    assert observed["types"] == ["float32"]
    for tensors in observed["signatures"].values():
        for name, (dtype, batch_size, *_) in tensors.items():
            assert dtype in ("string", "float32")
            assert batch_size == -1
            assert name == "image_bytes" or not name.endswith("_bytes")  # It would be base64.
    outputs = observed["from_features"]
    assert len(outputs["caption"]) == len(outputs["score"]) == 3
