"""Downloads a small checkpoint from a mock hub on the loopback interface."""

import errno
import hashlib
import json
import os
import re
import shutil
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants, scan_cache_dir

from tfcap.encoders import download
from tfcap.encoders.checkpoints import HubCheckpoint
from tfcap.encoders.download import download_weights
from tfcap.errors import UserError

ENCODER_TENSORS = {"vision.a": np.arange(50_000, dtype="f4"), "vision.b": np.ones((2, 3), "f4")}
ENCODER_BYTES = b"".join(tensor.tobytes() for tensor in ENCODER_TENSORS.values())
FILE = safetensors.numpy.save(
    {"text.a": np.ones(200_000, "f4"), "zoom": np.ones(9, "f4")} | ENCODER_TENSORS, {"format": "pt"}
)
EXPECTED_HEADER = (
    json.dumps(
        {
            "vision.a": {"data_offsets": [0, 200_000], "dtype": "F32", "shape": [50_000]},
            "vision.b": {"data_offsets": [200_000, 200_024], "dtype": "F32", "shape": [2, 3]},
        }
    )
    .encode()
    .ljust(160)
)
CHECKPOINT = HubCheckpoint(
    "maker/model",
    "a" * 40,
    hashlib.sha256(FILE).hexdigest(),
    hashlib.sha256(struct.pack("<Q", 160) + EXPECTED_HEADER + ENCODER_BYTES).hexdigest(),
    "vision.",
)


class MockHub(ThreadingHTTPServer):
    contents, status, error_code, supports_ranges = FILE, None, "", True
    max_response_bytes = byte_budget = 10**9  # past either, the connection is closed
    sent_byte_count = 0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockHubHandler)
        self.paths = []


class MockHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.paths.append(self.path)
        if hub.status:
            self.send_body(hub.status, b"", {"X-Error-Code": hub.error_code})
        elif self.path != "/storage":
            self.send_body(302, b"", {"Location": "/storage"})
        elif hub.supports_ranges:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            self.send_body(206, hub.contents[first : last + 1], {})
        else:
            self.send_body(200, hub.contents, {})

    def send_body(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        hub = self.server
        body = body[: min(hub.max_response_bytes, hub.byte_budget - hub.sent_byte_count)]
        hub.sent_byte_count += len(body)
        with suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with MockHub() as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": False,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 1_500_000_000,
            "HF_HUB_DOWNLOAD_TIMEOUT": 1_500_000_000,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(download, "RETRY_DELAYS_SECONDS", (0, 0))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def assert_download_succeeds():
    np.testing.assert_equal(
        safetensors.numpy.load_file(download_weights(CHECKPOINT)), ENCODER_TENSORS
    )


def test_only_the_encoder_is_fetched_and_only_once(hub, tmp_path):
    assert_download_succeeds()
    assert hub.sent_byte_count < len(ENCODER_BYTES) + 1000
    assert set(hub.paths) == {f"/maker/model/resolve/{'a' * 40}/model.safetensors", "/storage"}
    hub.paths.clear()
    assert_download_succeeds()
    assert not hub.paths
    assert [repository.repo_id for repository in scan_cache_dir(tmp_path).repos] == ["maker/model"]


def test_complete_file_in_the_cache_is_used(hub, tmp_path):
    file = tmp_path / "models--maker--model/snapshots" / CHECKPOINT.revision / "model.safetensors"
    file.parent.mkdir(parents=True)
    file.write_bytes(FILE)
    assert (download_weights(CHECKPOINT), hub.paths) == (file, [])


def test_server_without_ranges_gives_the_same_file(hub):
    hub.supports_ranges = False
    assert_download_succeeds()


def test_dropped_connections_are_resumed(hub):
    hub.max_response_bytes = 30_000
    assert_download_succeeds()
    assert hub.sent_byte_count < len(ENCODER_BYTES) + 1000


def test_next_call_resumes_a_failed_download(hub):
    hub.byte_budget = 150_000
    with pytest.raises(UserError, match="connection failed"):
        download_weights(CHECKPOINT)
    hub.byte_budget = 10**9
    assert_download_succeeds()
    assert hub.sent_byte_count < len(ENCODER_BYTES) + 2000


def test_concurrent_calls_download_once(hub):
    with ThreadPoolExecutor(3) as executor:
        assert len(set(executor.map(download_weights, [CHECKPOINT] * 3))) == 1
    assert hub.sent_byte_count < len(ENCODER_BYTES) + 1000


@pytest.mark.parametrize(
    "contents",
    [FILE[:-100] + bytes(4) + FILE[-96:], b"<html>Sign in to this network</html>"],
    ids=["changed value", "login page"],
)
def test_other_content_is_refused_and_discarded(hub, contents):
    hub.contents = contents
    with pytest.raises(UserError, match="not the pinned file"):
        download_weights(CHECKPOINT)
    hub.contents = FILE
    assert_download_succeeds()


@pytest.mark.parametrize(
    ("status", "error_code", "message"),
    [
        (404, "", "no such model"),
        (401, "RepoNotFound", "no such model"),
        (401, "GatedRepo", "refused access.*HF_TOKEN"),
        (403, "", "refused access"),
        (429, "", "unavailable.*later"),
        (503, "", "unavailable.*later"),
    ],
)
def test_each_status_has_its_message(hub, status, error_code, message):
    hub.status, hub.error_code = status, error_code
    with pytest.raises(UserError, match=f"maker/other: .*{message}.*--encoder_weights") as error:
        download_weights(replace(CHECKPOINT, repository="maker/other"))
    assert "network" not in str(error.value)


def test_no_network_is_reported(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(UserError, match=r"ConnectError.*Check the network"):
        download_weights(CHECKPOINT)


def test_offline_mode_makes_no_request(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="HF_HUB_OFFLINE"):
        download_weights(CHECKPOINT)
    assert not hub.paths


def test_insufficient_disk_space_is_reported_before_the_download(hub, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match=f"disk of {tmp_path} is full"):
        download_weights(CHECKPOINT)
    assert hub.sent_byte_count < 1000


def test_disk_that_fills_during_the_download_is_reported(hub, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(UserError, match="is full"):
        patch.setattr(os, "fsync", raise_disk_full)
        download_weights(CHECKPOINT)
    assert_download_succeeds()


def test_unwritable_cache_is_reported(hub, tmp_path):
    (tmp_path / ".locks").touch()
    with pytest.raises(UserError, match=f"{tmp_path} is not writable"):
        download_weights(CHECKPOINT)
