"""COCO results files: formats them, and pairs one with the references of its images."""

import json
from collections.abc import Iterable
from pathlib import Path

from tfcap.datasets.limits import check_bytes
from tfcap.datasets.readers.cells import convert_cell_to_text
from tfcap.datasets.source import DataSource
from tfcap.errors import UserError
from tfcap.metrics.references import ReferenceIndex
from tfcap.storage.text_files import read_text

FORMAT_HINT = "A COCO results file is a JSON list of objects, each with `image_id` and `caption`."


def format_results(results: Iterable[tuple[int | str, str, str]]) -> str:
    """Returns the JSON text for each (image id, file name, caption)."""
    keys = "image_id", "file_name", "caption"
    entries = [dict(zip(keys, result, strict=True)) for result in results]
    return json.dumps(entries, indent=1, ensure_ascii=False) + "\n"


def pair_with_references(path: Path, source: DataSource) -> tuple[list[str], list[list[str]]]:
    """Returns the captions, and for each the references of the image with its name or its id."""
    entries, references = _read_results(path), ReferenceIndex(source)
    paired: list[list[str]] = []
    scored_images: set[str] = set()
    for entry_number, entry in enumerate(entries, 1):
        name, image_id = (convert_cell_to_text(entry.get(key)) for key in ("file_name", "image_id"))
        subject = f"Entry {entry_number} of {path} is for {name or image_id}"
        try:
            images = references.find_image(name, image_id)
        except LookupError as error:
            raise UserError(f"{subject}, which {error}") from None
        if not scored_images.isdisjoint(images):
            raise UserError(f"{subject}, as an earlier one is. Keep one caption an image.")
        scored_images.update(images)
        paired.append([caption for image in images for caption in references.captions[image]])
    return [entry["caption"] for entry in entries], paired


def _read_results(path: Path) -> list[dict]:
    try:
        check_bytes(path, path.stat().st_size)
        entries = json.loads(read_text(path))
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {path} ({error}). {FORMAT_HINT}") from error
    if not isinstance(entries, list) or not entries:
        raise UserError(f"{path} holds no list of results. {FORMAT_HINT}")
    for entry_number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict) or not isinstance(entry.get("caption"), str):
            raise UserError(f"Entry {entry_number} of {path} has no caption. {FORMAT_HINT}")
    return entries
