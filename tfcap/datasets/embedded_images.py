"""Writes the images that a table holds in its cells to the cache, addressed by their content."""

import base64
import binascii
import hashlib
import re
import unicodedata
from pathlib import Path
from typing import Any

from PIL import Image

from tfcap.datasets.image_names import get_file_name
from tfcap.images.files import read_image_bytes
from tfcap.storage.atomic_write import reserve_staging_path
from tfcap.storage.cache import get_cache_directory, translate_cache_write_error

EMBEDDED_NAME = re.compile(r"embedded/[0-9a-f]{32}/\w[\w.-]*")
DATA_URL = re.compile(r"data:image/[\w.+-]+;base64,")


def extract_embedded_images(cell: Any) -> Any:
    """Returns `cell` with each embedded image replaced by a name that matches `EMBEDDED_NAME`."""
    match cell:
        case str() if prefix := DATA_URL.match(cell):
            try:
                return _write_image(base64.b64decode(cell[prefix.end() :]))
            except binascii.Error, ValueError:
                return "invalid data URL"
        case bytes() if not _is_text(cell):
            return _write_image(cell)
        case {"bytes": bytes(content)}:  # the Image feature of Hugging Face
            return _write_image(content, str(cell.get("path") or ""))
        case Image.Image():
            return _write_image(read_image_bytes(cell))
        case list():
            return list(map(extract_embedded_images, cell))
    return cell


def get_embedded_image_path(name: str) -> Path | None:
    return get_cache_directory() / name if EMBEDDED_NAME.fullmatch(name) else None


def _is_text(content: bytes) -> bool:
    """Some Parquet writers store file names as binary values."""
    return len(content) < 4096 and content.decode(errors="surrogateescape").isprintable()


def _write_image(content: bytes, original_path: str = "") -> str:
    digest = hashlib.sha256(content).hexdigest()[:32]
    file_name = re.sub(r"[^\w.-]", "_", unicodedata.normalize("NFC", get_file_name(original_path)))
    name = f"embedded/{digest}/{file_name[-60:].lstrip('.-') or digest}"
    path = get_cache_directory() / name
    # The comparison replaces a file that a power failure truncated, so no fsync is needed.
    if not path.is_file() or path.read_bytes() != content:
        with translate_cache_write_error(), reserve_staging_path(path.parent) as staging_path:
            staging_path.write_bytes(content)
            staging_path.replace(path)
    return name
