"""Karpathy's layout: JSON with a list of `images`, each with its split and its `sentences`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfcap.datasets.readers.cells import convert_cell_to_text
from tfcap.datasets.readers.coco import add_labels
from tfcap.datasets.readers.rows import Row, Skipped
from tfcap.datasets.source import DataSource


def is_layout(document: Any) -> bool:
    match document:
        case {"images": list(images)}:
            return any(isinstance(image, dict) and "sentences" in image for image in images)
    return False


def read_rows(file: Path, document: dict, source: DataSource) -> Iterator[Row | Skipped]:
    for number, image in enumerate(document["images"], 1):
        where = f"{file.name}: image {number}"
        match image:
            case {"filename": name, "sentences": [_, *_] as sentences} if name:
                path = "/".join(
                    map(convert_cell_to_text, filter(None, [image.get("filepath"), name]))
                )
                image_id = image.get("cocoid", image.get("imgid"))
                for sentence in sentences:
                    row = Row(path, _get_text(sentence), where, image_id=image_id)
                    yield add_labels(row, image, source)
            case _:
                yield Skipped(where, "no `filename` or no `sentences`")


def _get_text(sentence: Any) -> str:
    tokens = sentence.get("tokens") if isinstance(sentence, dict) else None
    return convert_cell_to_text(sentence) or convert_cell_to_text(tokens)
