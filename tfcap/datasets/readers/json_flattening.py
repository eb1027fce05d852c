"""Flattens nested JSON objects to the rows of a table."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from tfcap.datasets.image_names import is_image_name
from tfcap.datasets.readers.cells import TEXT_FIELDS
from tfcap.datasets.readers.columns import ColumnFinder
from tfcap.datasets.readers.conversations import is_conversation, list_images
from tfcap.errors import UserError

type Located = tuple[str, Any]  # a value's location for messages, and the value

MAX_DEPTH = 4
SAMPLE_SIZE = 100
MODEL_OUTPUT_KEYS = ("predictions", "drafts")


def flatten_objects(objects: Iterable[Located], finder: ColumnFinder) -> list[Located]:
    """A nested object adds dotted keys. A nested list with the captions adds a row per item."""
    rows = [
        (where, _flatten_fields(_convert_record(value, finder), finder)) for where, value in objects
    ]
    for _ in range(MAX_DEPTH):
        if not (key := _find_caption_list(rows, finder)):
            break
        rows = [(where, row) for where, value in rows for row in _explode(value, key, finder)]
    for _, row in rows:
        _add_conversation_images(row, finder)
    return rows


def list_keys(objects: Iterable[Any]) -> list[str]:
    return list({key: None for value in objects if isinstance(value, dict) for key in value})


def _convert_record(value: Any, finder: ColumnFinder) -> Any:
    """Returns an object with named fields for each form of record that has none."""
    match value:
        case list() if is_conversation(value):
            return {"messages": value}
        case [str(name), str() | list() as caption] if is_image_name(name):
            return {"image": name, "caption": caption}
        case dict() if len(value) == 1 and is_image_name(name := next(iter(value))):
            return {"image": name, "caption": value[name]}
        case {"data": dict(data), "completions": list(annotations)}:  # Label Studio before 1.0
            value = {"data": data, "annotations": annotations}
    return _convert_task(value, finder)


def _convert_task(value: Any, finder: ColumnFinder) -> Any:
    """Converts a Label Studio task. Its `data` may hold a draft caption, which must not be read."""
    match value:
        case {"data": dict(data), "annotations": [] | [{"result": _}, *_] as annotations}:
            fields = {
                key: cell for key, cell in data.items() if not finder.match_role("caption", [key])
            }
            if images := list(filter(_is_file_name, data.values())):
                fields["image"] = images
            return fields | {"annotations": list(map(_convert_annotation, annotations))}
    return value


def _convert_annotation(annotation: Any) -> dict[str, Any]:
    texts: dict[str, Any] = {}
    match annotation:
        case {"result": list(results)}:
            for result in results:
                match result:
                    case {"value": {"text": list(lines)}}:
                        texts.setdefault(str(result.get("from_name", "caption")), []).extend(lines)
        case _:
            return {}
    if len(texts) == 1 and not any(name.startswith(("note", "comment")) for name in texts):
        texts["caption"] = next(iter(texts.values()))
    return texts | {"was_cancelled": annotation.get("was_cancelled")}


def _flatten_fields(value: Any, finder: ColumnFinder, depth: int = 0) -> Any:
    if not isinstance(value, dict) or not any(isinstance(cell, dict) for cell in value.values()):
        return value
    fields: dict[str, Any] = {}
    for key, cell in value.items():
        if isinstance(cell, dict) and depth < MAX_DEPTH and not _is_one_value(key, cell, finder):
            nested_fields = _flatten_fields(cell, finder, depth + 1)
            fields |= {f"{key}.{name}": item for name, item in nested_fields.items()}
        else:
            fields[key] = cell
    return fields


def _is_one_value(key: str, cell: dict[str, Any], finder: ColumnFinder) -> bool:
    """True for `"image": {"path": ...}` and `"caption": {"raw": ...}`."""
    has_text = not cell.keys().isdisjoint(TEXT_FIELDS)
    return has_text and any(finder.match_role(role, [key]) for role in ("image", "caption"))


def _find_caption_list(rows: list[Located], finder: ColumnFinder) -> str | None:
    objects = [value for _, value in rows if isinstance(value, dict)]
    items_by_key = _sample_nested_items(objects)
    if not items_by_key:
        return None
    keys = list_keys(objects)
    caption_keys = [keys[index] for index, *_ in finder.match_role("caption", keys)]
    nested_keys = [
        key for key in caption_keys or items_by_key if _has_captions(items_by_key.get(key), finder)
    ]
    if len(nested_keys) > 1 and not caption_keys:
        raise UserError(
            f"{rows[0][0]} has captions in both {nested_keys[0]} and {nested_keys[1]}. Keep one."
        )
    return nested_keys[0] if len(nested_keys) == 1 else None


def _sample_nested_items(objects: Iterable[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    items_by_key: dict[str, list[dict[str, Any]]] = {}
    for value in objects:
        for key, cell in value.items():
            if isinstance(cell, list) and cell and isinstance(cell[0], dict):
                if key in MODEL_OUTPUT_KEYS or is_conversation(cell):
                    continue
                items = items_by_key.setdefault(key, [])
                if len(items) < SAMPLE_SIZE or len(cell[0]) > len(items[-1]):
                    items += islice((item for item in cell if isinstance(item, dict)), SAMPLE_SIZE)
    return items_by_key


def _has_captions(items: list[dict[str, Any]] | None, finder: ColumnFinder, depth: int = 0) -> bool:
    if not items or depth == MAX_DEPTH:
        return False
    items = [_flatten_fields(item, finder) for item in items]
    return bool(finder.match_role("caption", list_keys(items))) or any(
        _has_captions(nested, finder, depth + 1) for nested in _sample_nested_items(items).values()
    )


def _explode(value: Any, key: str, finder: ColumnFinder) -> Iterator[Any]:
    if not isinstance(value, dict) or not isinstance(items := value.get(key), list):
        yield value
        return
    parent = {name: cell for name, cell in value.items() if name != key}
    for item in items or [{}]:
        if not isinstance(item, dict):
            yield None
        elif any(map(_is_file_name, item.values())):  # An album's cover is not the item's image.
            fields = {name: cell for name, cell in parent.items() if not _is_file_name(cell)}
            yield fields | _flatten_fields(item, finder)
        else:
            yield parent | _flatten_fields(item, finder)


def _is_file_name(cell: Any) -> bool:
    return isinstance(cell, str) and is_image_name(cell)


def _add_conversation_images(row: Any, finder: ColumnFinder) -> None:
    if isinstance(row, dict) and (messages := next(filter(is_conversation, row.values()), None)):
        images = list_images(messages)
        if images and not finder.match_role("image", list(row)):
            row["image"] = images
