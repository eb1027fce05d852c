"""COCO's layout: JSON with a list of `images` and a list of caption `annotations`."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from tfcap.datasets.readers.cells import (
    convert_cell_to_text,
    parse_identifier,
    parse_label,
    parse_texts,
)
from tfcap.datasets.readers.column_names import (
    PATIENT_PATTERNS,
    find_all_by_patterns,
    normalize_name,
)
from tfcap.datasets.readers.rows import REJECTED_REASON, NoCaptionsError, Row, Skipped, is_rejected
from tfcap.datasets.readers.token_lists import are_token_lists, join_tokens
from tfcap.datasets.source import DataSource
from tfcap.datasets.split_names import parse_split_name
from tfcap.errors import UserError

STANDARD_FIELDS = {"id", "image_id", "caption"}
REFERENCE_FIELDS = ("file_name", "filename", "file_path", "filepath", "path", "coco_url")


def find_files(directory: Path) -> list[Path]:
    """Returns the caption file of each split."""
    split_files = []
    for split in ("train", "val", "test"):
        pattern = f"captions_{split}*.json"
        files = sorted([*directory.glob(pattern), *directory.glob(f"annotations/{pattern}")])
        if len(files) > 1:
            names = " and ".join(file.name for file in files)
            raise UserError(f"{directory} holds both {names}. Keep one, or name the file to read.")
        split_files += files
    return split_files


def is_layout(document: Any) -> bool:
    return isinstance(document, dict) and {"images", "annotations"} <= document.keys()


def read_rows(file: Path, document: dict, source: DataSource) -> Iterator[Row | Skipped]:
    try:
        images = {convert_cell_to_text(image["id"]): image for image in document["images"]}
        annotations = list(document["annotations"])
    except (KeyError, TypeError) as error:
        raise NoCaptionsError(
            f"{file} is not in COCO's layout. It needs `images`, each with `id` and `file_name`, "
            "and `annotations`, each with `image_id` and `caption`."
        ) from error
    for image in document["images"]:
        if _get_reference(image) != _get_reference(images[convert_cell_to_text(image["id"])]):
            raise UserError(f"{file} gives two images the same `id`. Make the ids unique.")

    captions = (entry.get("caption") for entry in annotations if isinstance(entry, dict))
    has_tokens = are_token_lists(captions, file.name)
    for number, annotation in enumerate(annotations, 1):
        where = f"{file.name}: annotation {number}"
        match annotation:
            case {"image_id": int() | float() | str() as image_id, "caption": caption}:
                if annotation.keys() != STANDARD_FIELDS and is_rejected(annotation):
                    yield Skipped(where, REJECTED_REASON)
                elif image := images.get(convert_cell_to_text(image_id)):
                    texts = [join_tokens(caption)] if has_tokens else parse_texts(caption)
                    for text in texts or [""]:
                        row = Row(_get_reference(image), text, where, image_id=image_id)
                        yield add_labels(row, image, source)
                else:
                    yield Skipped(where, f"no entry of `images` has the id {image_id!r}")
            case _:
                yield Skipped(where, "no `image_id` or no `caption`")


def _get_reference(image: dict) -> str:
    return convert_cell_to_text(next(filter(None, map(image.get, REFERENCE_FIELDS)), image["id"]))


@lru_cache(maxsize=64)
def _find_patient_fields(fields: tuple[str, ...]) -> list[str]:
    return [fields[index] for index in find_all_by_patterns(PATIENT_PATTERNS, fields)]


def add_labels(row: Row, image: dict, source: DataSource) -> Row:
    """Adds the `split` of the entry `image`, and its fields for --group_column and --group_by."""
    group_column = source.group_column
    fields = _find_patient_fields(tuple(image)) if group_column is None else [group_column]
    identifiers = tuple(
        (normalize_name(field), value)
        for field in fields
        if (value := parse_identifier(image.get(field)))
    )
    label = None if source.split_column == "" else parse_label(image.get("split"))
    return row._replace(
        split=parse_split_name(label or "", row.where),
        group=identifiers[0][1] if identifiers else None,
        category=parse_label(image.get(source.group_by)),
        identifiers=identifiers,
    )
