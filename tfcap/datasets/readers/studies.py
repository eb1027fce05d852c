"""Joins reports to the images of their study: by a second table, or by the images' paths."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from tfcap.datasets.groups import normalize_identifier
from tfcap.datasets.image_lookup import ImageCatalog
from tfcap.datasets.image_names import split_path
from tfcap.datasets.readers import formats, table
from tfcap.datasets.readers.cleaning import clean_text
from tfcap.datasets.readers.columns import Columns
from tfcap.datasets.readers.rows import Row, Skipped
from tfcap.datasets.readers.table import Entry
from tfcap.datasets.source import DataSource
from tfcap.errors import UserError

# A dot before a digit does not end a key: it occurs inside DICOM identifiers.
KEY_END = re.compile(r"[-_ (]|\.(?!\d)|$")
SCIENTIFIC_NOTATION = re.compile(r"\d([.,]\d+)?e\+\d+")
MISSING_KEYS = (None, "na", "n/a", "#n/a", "nan", "null", "none", "-")


def join_images(
    entries: Iterable[Entry], source: DataSource, catalog: ImageCatalog
) -> Iterator[Entry]:
    """Yields a row for each image of each report. Messages quote neither keys nor reports."""
    entries = list(entries)
    reports = [entry for entry in entries if isinstance(entry, Row)]
    yield from (entry for entry in entries if not isinstance(entry, Row))
    for report in reports:
        if SCIENTIFIC_NOTATION.fullmatch(report.key or ""):
            raise UserError(
                f"{report.where} has a key like 1.23E+11, which a spreadsheet rounded and other "
                "studies may share. Export the table again with that column as text."
            )
    images: dict[str | None, dict[str, Row]] = defaultdict(dict)
    for entry in (
        _read_image_table(source, entries)
        if source.image_table
        else _find_keys_in_paths(catalog, reports)
    ):
        if isinstance(entry, Row):
            images[entry.key].setdefault(entry.image, entry)
        else:
            yield entry

    location = source.image_table or catalog.location
    joined_count = sum(report.key in images for report in reports)
    if joined_count < len(reports) / 2:
        raise UserError(
            f"Only {joined_count} of {len(reports)} reports have an image with their "
            f"{source.key_column[-1]} in {location}. Name a table of keys and images with "
            "--image_table, or with --images a directory whose file or subdirectory names "
            "start with the key."
        )
    for report in reports:
        if report.key not in images:
            yield Skipped(report.where, f"no image in {location.name} has its key")
        for image in images.get(report.key, {}).values():
            if report.split and image.split and report.split != image.split:
                raise UserError(f"{report.where} and {image.where} differ in split. Keep one.")
            yield report._replace(
                image=image.image,
                split=report.split or image.split,
                group=report.group or image.group,
                identifiers=report.identifiers + image.identifiers,
                category=report.category or image.category,
            )


def _read_image_table(source: DataSource, reports: list[Entry]) -> Iterator[Entry]:
    assert source.image_table
    images = formats.read_table(
        source.image_table, table.create_image_finder(source), source.encoding
    )
    for columns in reports:
        if isinstance(columns, Columns):
            table.require_label_columns(source, columns, images.columns)
    for entry in table.read_rows(images, source):
        if not isinstance(entry, Row):
            yield entry
        elif entry.key not in MISSING_KEYS and (image := clean_text(entry.image)):
            yield entry._replace(image=image)
        else:
            yield Skipped(entry.where, "no key or no image")


def _find_keys_in_paths(catalog: ImageCatalog, reports: list[Row]) -> list[Row]:
    """Uses the path depth with the most keys: `12/3.png` belongs to study 12, not to study 3."""
    keys = {report.key for report in reports}
    by_depth = defaultdict(list)
    for image in catalog.names:
        for depth, part in enumerate(split_path(image)):
            if key := _find_key_prefix(part, keys):
                by_depth[depth].append(Row(image, "", image, key=key))
    depths = (by_depth[depth] for depth in sorted(by_depth))
    return max(depths, key=lambda images: len({image.key for image in images}), default=[])


def _find_key_prefix(name: str, keys: Collection[str | None]) -> str | None:
    prefixes = [name[: end.start()] for end in KEY_END.finditer(name)]
    return next((key for key in map(normalize_identifier, reversed(prefixes)) if key in keys), None)
