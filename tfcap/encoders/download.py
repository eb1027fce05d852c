"""Downloads only the image encoder's tensors of a checkpoint, into the hub's cache.

`hf_hub_download` would also fetch SigLIP's text tower, which is up to three quarters of the file.
"""

import errno
import json
import os
import shutil
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import constants, get_session, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import OfflineModeIsEnabled
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import get_token_to_send, httpx

from tfcap.encoders.checkpoints import WEIGHTS_FILE, HubCheckpoint
from tfcap.errors import UserError
from tfcap.process.progress import create_progress_bar
from tfcap.storage.hashing import hash_file
from tfcap.storage.locks import lock_file

ENCODER_FILE = "tfcap-image-encoder.safetensors"
HEADER_LENGTH = struct.Struct("<Q")  # starts a safetensors file; a JSON header and the data follow
MAX_HEADER_BYTES = 10**7
MAX_TIMEOUT_SECONDS = 600  # A much larger HF_HUB_DOWNLOAD_TIMEOUT overflows in the HTTP client.
RETRY_DELAYS_SECONDS = (0, 1, 4)


class IntegrityError(Exception):
    """The server's response is not the pinned file."""


def download_weights(checkpoint: HubCheckpoint) -> Path:
    """Returns a safetensors file with the encoder's tensors. A cached one needs no network."""
    for name in (WEIGHTS_FILE, ENCODER_FILE):
        cached = try_to_load_from_cache(checkpoint.repository, name, revision=checkpoint.revision)
        if isinstance(cached, str):
            return Path(cached)
    cache = Path(constants.HF_HUB_CACHE)
    repository_name = repo_folder_name(repo_id=checkpoint.repository, repo_type="model")
    file = cache / repository_name / "snapshots" / checkpoint.revision / ENCODER_FILE
    lock = cache / ".locks" / repository_name / f"{ENCODER_FILE}.lock"
    url = hf_hub_url(checkpoint.repository, WEIGHTS_FILE, revision=checkpoint.revision)
    with _translate_download_errors(checkpoint, url):
        lock.parent.mkdir(parents=True, exist_ok=True)
        with lock_file(lock, wait=True):
            if not file.exists():  # Another process may have finished it.
                _download_tensors(checkpoint, url, file)
    return file


def _download_tensors(checkpoint: HubCheckpoint, url: str, file: Path) -> None:
    """Continues the partial file of an interrupted download."""
    header, start, end = _fetch_header(url, checkpoint.tensor_prefix)
    file.parent.mkdir(parents=True, exist_ok=True)
    partial_file = file.with_suffix(".incomplete")
    if not partial_file.exists() or partial_file.stat().st_size < len(header):
        partial_file.write_bytes(header)
    start += partial_file.stat().st_size - len(header)
    if shutil.disk_usage(file.parent).free < end - start:
        raise OSError(errno.ENOSPC, f"{(end - start) / 1e6:,.0f} MB are needed")
    with (
        partial_file.open("ab") as output,
        create_progress_bar(f"Downloading {checkpoint.repository}", end - start, "B") as progress,
    ):
        progress.unit_scale = True
        for chunk in _stream_with_retries(url, start, end):
            progress.update(output.write(chunk))
        output.flush()
        os.fsync(output.fileno())
    if hash_file(partial_file) != checkpoint.encoder_sha256:
        partial_file.unlink()
        raise IntegrityError
    partial_file.replace(file)


def _fetch_header(url: str, tensor_prefix: str) -> tuple[bytes, int, int]:
    """Returns the header of a file with only the encoder's tensors, and their range at `url`."""
    (length,) = HEADER_LENGTH.unpack(b"".join(_stream_with_retries(url, 0, HEADER_LENGTH.size)))
    if length > MAX_HEADER_BYTES:
        raise IntegrityError
    data_start = HEADER_LENGTH.size + length
    text = b"".join(_stream_with_retries(url, HEADER_LENGTH.size, data_start))
    try:
        tensors = {
            name: entry
            for name, entry in json.loads(text).items()
            if name.startswith(tensor_prefix) and name != "__metadata__"
        }
        offsets = [offset for entry in tensors.values() for offset in entry["data_offsets"]]
        start, end = min(offsets), max(offsets)
    except ValueError as error:
        raise IntegrityError from error
    for entry in tensors.values():
        entry["data_offsets"] = [offset - start for offset in entry["data_offsets"]]
    header = json.dumps(tensors, sort_keys=True).encode()
    header += b" " * (-len(header) % 8)  # aligns the data
    return HEADER_LENGTH.pack(len(header)) + header, data_start + start, data_start + end


def _stream_with_retries(url: str, start: int, end: int) -> Iterator[bytes]:
    """Yields the bytes from `start` to `end`. The retry count is reset by any progress."""
    delays = iter(RETRY_DELAYS_SECONDS)
    while start < end:
        try:
            for chunk in _stream_range(url, start, end):
                start, delays = start + len(chunk), iter(RETRY_DELAYS_SECONDS)
                yield chunk
        except (httpx.TransportError, httpx.HTTPStatusError) as error:
            is_final = isinstance(error, httpx.HTTPStatusError) and error.response.is_client_error
            if is_final or (delay := next(delays, None)) is None:
                raise
            time.sleep(delay)


def _stream_range(url: str, start: int, end: int) -> Iterator[bytes]:
    # `build_hf_headers` would send a separate telemetry request.
    headers = {
        "range": f"bytes={start}-{end - 1}",
        "accept-encoding": "identity",
        "user-agent": "tfcap",
    }
    if token := get_token_to_send(None):
        headers["authorization"] = f"Bearer {token}"
    timeout = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS)
    with get_session().stream("GET", url, headers=headers, timeout=timeout) as response:
        response.raise_for_status()
        # A server without support for ranges sends the complete file.
        position = start if response.status_code == httpx.codes.PARTIAL_CONTENT else 0
        for chunk in response.iter_bytes():
            if requested := chunk[max(start - position, 0) : end - position]:
                yield requested
            if (position := position + len(chunk)) >= end:
                return
    raise httpx.RemoteProtocolError("The response ended before the requested range.")


@contextmanager
def _translate_download_errors(checkpoint: HubCheckpoint, url: str) -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, OSError, IntegrityError) as error:
        raise UserError(
            f"Cannot fetch the weights of {checkpoint.repository}: {_describe_error(error)}. "
            f"Or copy {url} into a directory and name it with --encoder_weights."
        ) from error


def _describe_error(error: Exception) -> str:
    """Returns the cause and the remedy."""
    match error:
        case OfflineModeIsEnabled():
            return "they are not cached, and HF_HUB_OFFLINE is set. Unset it"
        case IntegrityError():
            return "the data received is not the pinned file. Run the command again"
        case httpx.HTTPStatusError(response=response):
            status = f"HTTP {response.status_code}"
            # Without a token, the hub answers 401 for a repository that does not exist.
            if response.status_code == 404 or "NotFound" in response.headers.get(
                "x-error-code", ""
            ):
                return f"the server has no such model or revision ({status}). Check HF_ENDPOINT"
            if response.status_code == 429 or response.is_server_error:
                return f"the server is unavailable ({status}). Run the command again later"
            return f"the server refused access ({status}). Check HF_TOKEN and any proxy"
        case OSError(errno=errno.ENOSPC | errno.EDQUOT | errno.EFBIG):
            return (
                f"the disk of {constants.HF_HUB_CACHE} is full ({error.strerror}). "
                "Free disk space, or set HF_HOME to another disk"
            )
        case OSError():
            return (
                f"{constants.HF_HUB_CACHE} is not writable ({error.strerror}). "
                "Set HF_HOME to a writable directory"
            )
    return (
        f"the connection failed ({type(error).__name__}). "
        "Check the network and run the command again, which resumes the download"
    )
