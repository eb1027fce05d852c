"""The files in exported/, and the real server where there is one."""

import json
import re
import shutil
import socket
import subprocess
import sys

import pytest
import requests
import yaml
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig
from urllib3.util import Retry

from tests.export.checks import ROOT, read_evaluated_captions
from tfcap.datasets.shapes import get_shapes_directory
from tfcap.export.model_list import format_model_list

EXPORTED = ROOT / "exported"
SERVICE = yaml.safe_load((EXPORTED / "compose.yaml").read_text())["services"]["serving"]


def test_model_list_names_only_exported_models():
    """The server does not listen until every listed model has loaded."""
    listed = text_format.Parse((EXPORTED / "models.config").read_text(), ModelServerConfig())
    assert listed.WhichOneof("config") == "model_config_list"  # A reload cannot change its kind.
    for model in listed.model_config_list.config:
        assert list((EXPORTED / model.name).glob("*/saved_model.pb"))


def test_listed_paths_are_under_the_compose_mount():
    listed = text_format.Parse(format_model_list(["demo"]), ModelServerConfig())
    (model,) = listed.model_config_list.config
    assert (model.name, model.model_platform) == ("demo", "tensorflow")
    assert (model.base_path, SERVICE["volumes"]) == ("/models/demo", [".:/models:ro"])


def test_compose_file_names_the_platform_and_the_documented_rest_timeout():
    assert SERVICE["platform"] == "linux/amd64"
    (flag,) = [flag for flag in SERVICE["command"] if flag.startswith("--rest_api_timeout_in_ms")]
    assert flag in (ROOT / "docs/how-to/serving.md").read_text()


def test_compose_file_is_private_unbatched_and_names_each_config():
    assert [port.split(":")[0] for port in SERVICE["ports"]] == ["127.0.0.1"] * 2
    assert not [flag for flag in SERVICE["command"] if "batching" in flag]
    named = re.findall(r"=/models/(\S+)", (EXPORTED / "compose.yaml").read_text())
    assert sorted(named) == sorted(file.name for file in EXPORTED.glob("*.config"))


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


@pytest.mark.slow
@pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"), reason="tensorflow_model_server is not installed"
)
def test_real_server_runs_the_readme_examples(demo, tmp_path):
    grpc_port, rest_port = find_free_port(), find_free_port()

    def localize_config(text):
        text = text.replace("=/models", f"={tmp_path}").replace('"/models', f'"{tmp_path}')
        return text.replace(":8500", f":{grpc_port}").replace(":8501", f":{rest_port}")

    for file in EXPORTED.glob("*.config"):
        (tmp_path / file.name).write_text(localize_config(file.read_text()))
    (tmp_path / "models.config").write_text(localize_config(format_model_list(["demo"])))
    (tmp_path / "demo").symlink_to(demo[0] / "export")
    name, caption = next(iter(read_evaluated_captions(demo[0]).items()))
    shutil.copy(get_shapes_directory() / name, tmp_path / "photo.jpg")
    readme = localize_config((EXPORTED / "README.md").read_text())
    _, curl, python = re.findall(r"```\w+\n(.*?)```", readme, re.DOTALL)

    flags = [
        f"--port={grpc_port}",
        f"--rest_api_port={rest_port}",
        *map(localize_config, SERVICE["command"]),
    ]
    server, url = (
        subprocess.Popen(["tensorflow_model_server", *flags]),
        localize_config("http://127.0.0.1:8501"),
    )
    try:
        client, retry = requests.Session(), Retry(90, backoff_factor=1, backoff_max=1)
        client.mount("http://", requests.adapters.HTTPAdapter(max_retries=retry))
        status = client.get(f"{url}/v1/models/demo").json()  # It listens once it has loaded.
        assert status["model_version_status"][0]["state"] == "AVAILABLE"
        rejection = client.post(f"{url}/v1/models/demo:predict", json={"instances": ["a text"]})
        assert "no image of a known format" in rejection.json()["error"]
        response = json.loads(subprocess.check_output(["bash", "-c", curl], cwd=tmp_path))
        assert response["predictions"][0]["caption"] == caption
        stdout = subprocess.check_output([sys.executable, "-c", python], cwd=tmp_path, text=True)
        assert stdout == f"{caption}\n"
        assert "request_count" in client.get(f"{url}/metrics").text
    finally:
        server.kill()
        server.wait()
