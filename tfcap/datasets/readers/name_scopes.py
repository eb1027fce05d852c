"""Adds the directory to references that are relative to their caption file or to their split."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence
from posixpath import dirname

from tfcap.datasets.image_lookup import ImageCatalog
from tfcap.datasets.image_names import NameIndex, is_absolute_or_url
from tfcap.datasets.readers.rows import Row
from tfcap.datasets.readers.table import Entry
from tfcap.datasets.split_names import find_splits_in_paths


def qualify_by_directory(
    entries: list[Entry], directory: str, catalog: ImageCatalog
) -> list[Entry]:
    """`0.jpg` in `train/metadata.csv` is `train/0.jpg`, if most images are in `directory`."""
    prefix = f"{directory}/"
    # In sorted names, those with the prefix `a/` end before `a0`.
    start, stop = (bisect_left(catalog.names, bound) for bound in (prefix, f"{directory}0"))
    references = {entry.image for entry in entries if isinstance(entry, Row)}
    qualified = _qualify(references, catalog.names[start:stop], prefix, catalog)
    return [
        entry._replace(image=qualified.get(entry.image, entry.image))
        if isinstance(entry, Row)
        else entry
        for entry in entries
    ]


def qualify_by_split(rows: list[Row], catalog: ImageCatalog) -> list[Row]:
    """If names restart in each split, `0.jpg` of the test split is the one in `test/`."""
    references_by_split = defaultdict(set)
    for row in rows:
        if row.split:
            references_by_split[row.split].add(row.image)
    reference_sets = references_by_split.values()
    if len(set().union(*reference_sets)) == sum(map(len, reference_sets)):
        return rows
    split_by_directory = find_splits_in_paths(set(map(dirname, catalog.names)))
    qualified: dict[str | None, dict[str, str]] = defaultdict(dict)
    for split, references in references_by_split.items():
        if names := [n for n in catalog.names if split_by_directory.get(dirname(n)) == split]:
            qualified[split] = _qualify(references, names, f"{dirname(names[0])}/", catalog)
    return [row._replace(image=qualified[row.split].get(row.image, row.image)) for row in rows]


def _qualify(
    references: Collection[str], names: Sequence[str], prefix: str, catalog: ImageCatalog
) -> dict[str, str]:
    """Maps `references` to `names`, unless fewer than half of them match one.

    A reference without a match gets `prefix`, so that it cannot match another directory's image.
    """
    index = NameIndex(names)
    qualified, match_count = {}, 0
    for reference in references if names else ():
        path = reference.strip().replace("\\", "/")
        if not path or is_absolute_or_url(path) or ("/" in path and catalog.find_exact_name(path)):
            continue
        matches = index.find_files(prefix + path) or index.find_files(path)
        match_count += bool(matches)
        qualified[reference] = matches[0] if len(matches) == 1 else prefix + path
    return qualified if 2 * match_count >= len(qualified) else {}
