"""Finds the objects in a JSON document that are a table's rows, whatever structure wraps them."""

import re
from typing import Any

from tfcap.datasets.image_names import is_image_name
from tfcap.datasets.readers.columns import ColumnFinder
from tfcap.datasets.split_names import find_split_name

WRAPPER_KEYS = ("data", "annotations", "captions", "images", "items", "records", "rows", "samples")
STEM_NUMBER = re.compile(r"(?<!\d)(?!20\d\d$)\d+$")


def list_objects(document: Any, finder: ColumnFinder) -> list[Any]:
    match document:
        case [[str(name), _], *_] if is_image_name(name):
            return list(map(_convert_pair, document))
        case list():
            return document
        case {"columns": list(names), "data": [list(), *_] as rows}:  # pandas, orient="split"
            return [_zip_row(names, row) for row in rows]
        case dict():
            return _list_mapping_objects(document, finder)
    return []


def _list_mapping_objects(document: dict[str, Any], finder: ColumnFinder) -> list[Any]:
    if _is_keyed_by_name(document):
        return _list_keyed_objects(document)
    containers = {
        key: value
        for key, value in document.items()
        if isinstance(value, dict) or _is_object_list(value)
    }
    # `train_7` is the stem of an image.
    splits = [key for key in containers if find_split_name(key) and not STEM_NUMBER.search(key)]
    if "split" in finder.required_roles:  # A table of splits may list only names.
        splits = list(filter(find_split_name, document))
    if len(splits) > len(containers) / 2 or len(splits) > 1:
        return [
            _add_split(item, split)
            for split in splits
            for item in list_objects(document[split], finder)
        ]
    if all(finder.match_role(role, list(document)) for role in finder.required_roles):
        return _list_column_objects(document, finder)
    tables = [key for key in containers if key.casefold() in WRAPPER_KEYS] or [
        key
        for key, value in containers.items()
        if _is_object_list(value) or _is_keyed_by_name(value)
    ]
    if len(tables) == 1:
        return list_objects(containers[tables[0]], finder)
    return _list_keyed_objects(document)


def _add_split(item: Any, split: str) -> Any:
    if isinstance(item, str | int):  # a list of names or ids
        item = {"image": item}
    return {"split": split} | item if isinstance(item, dict) else item


def _is_object_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _is_keyed_by_name(value: Any) -> bool:
    return isinstance(value, dict) and any(map(is_image_name, value))


def _list_keyed_objects(document: dict[str, Any]) -> list[Any]:
    """The keys are file names, stems or ids. Those such as `_comment` or `$schema` are metadata."""
    objects = []
    for key, value in document.items():
        fields = value if isinstance(value, dict) else {"caption": value}
        if is_image_name(key):
            objects.append(fields | {"image": key})
        elif not (key.startswith(("_", "$", "//")) and not any(map(str.isdigit, key))):
            # An object may name its image file, which takes precedence over an id.
            objects.append({"image_id" if value is fields else "image": key} | fields)
    return objects


def _list_column_objects(document: dict[str, Any], finder: ColumnFinder) -> list[Any]:
    """The keys are column names: of parallel lists, of pandas's default format, or of one row."""
    names = list(document)
    ((name_index, *_), *_) = finder.match_role(finder.required_roles[0], names)
    name_column = document[names[name_index]]
    if all(isinstance(column, dict) for column in document.values()):
        return [{name: document[name].get(label) for name in names} for label in name_column]
    if not isinstance(name_column, list):
        return [document]
    columns = {name: column for name, column in document.items() if isinstance(column, list)}
    # Lists of objects, or of other lengths, need not correspond by position.
    if _is_object_list(name_column) or len(set(map(len, columns.values()))) > 1:
        return []
    return [_zip_row(list(columns), list(row)) for row in zip(*columns.values(), strict=True)]


def _zip_row(names: list[Any], row: Any) -> Any:
    return dict(zip(map(str, names), row, strict=False)) if isinstance(row, list) else None


def _convert_pair(pair: Any) -> Any:
    return _zip_row(["image", "caption"], pair)
