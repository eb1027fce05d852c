"""A table in a Parquet file, which may embed its images. Only the columns in use are read."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfcap.datasets.embedded_images import extract_embedded_images
from tfcap.datasets.limits import check_bytes, check_count, check_extracted_bytes
from tfcap.datasets.readers.columns import ColumnFinder, Columns
from tfcap.datasets.readers.split_columns import is_split_candidate
from tfcap.datasets.readers.table import Record, Table
from tfcap.errors import UserError

TEXT_BATCH_ROWS, IMAGE_BATCH_ROWS = 1_024, 16
BUFFER_BYTES = 1 << 20  # Without a buffer size, pyarrow loads each column chunk entirely.


def read_table(file: Path, finder: ColumnFinder) -> Table:
    try:
        with file.open("rb") as stream:  # pyarrow would also parse a path as a URI.
            schema = pq.ParquetFile(stream).schema_arrow
            finder = _prefer_embedded_images(finder, schema)
            if not (columns := finder.find_columns(schema.names, file.name)):
                raise finder.create_error(file, [schema.names])
            return Table(columns, list(_read_records(file, stream, columns)))
    except (pa.ArrowException, OSError, KeyError, UnicodeDecodeError) as error:
        raise UserError(f"{file} is damaged or is not Parquet. Copy or save it again.") from error


def _prefer_embedded_images(finder: ColumnFinder, schema: pa.Schema) -> ColumnFinder:
    """A sole Image feature of Hugging Face is the image column, whatever else names a file."""
    names = [
        field.name
        for field in schema
        if pa.types.is_struct(field.type) and set(field.type.names) == {"bytes", "path"}
    ]
    if len(names) != 1 or not finder.is_detected("image"):
        return finder
    return replace(finder, names_by_role=finder.names_by_role | {"image": names})


def _read_records(file: Path, stream: BinaryIO, columns: Columns) -> Iterator[Record]:
    parquet = pq.ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False)
    names = {index: columns.header[index] for index in columns.get_indices()}
    names |= {index: name for index, name in enumerate(columns.header) if is_split_candidate(name)}
    image_names = [names[index] for index in columns.get_indices("image")]
    binary_names = [name for name in image_names if _has_binary_values(parquet, name)]
    text_names = [name for name in names.values() if name not in binary_names]

    value_count = sum(chunk.num_values for chunk in _list_chunks(parquet, list(names.values())))
    check_count(file, value_count, "cells")
    _check_size(stream, text_names, TEXT_BATCH_ROWS, partial(check_bytes, file))
    _check_size(stream, binary_names, IMAGE_BATCH_ROWS, partial(check_extracted_bytes, file))

    row_number = 0
    batch_rows = IMAGE_BATCH_ROWS if binary_names else TEXT_BATCH_ROWS
    for batch in parquet.iter_batches(batch_rows, columns=list(names.values())):
        for row in batch.to_pylist():
            row_number += 1
            row |= {name: extract_embedded_images(row[name]) for name in binary_names}
            cells = defaultdict(str, {index: row[name] for index, name in names.items()})
            yield Record(f"{file.name}: row {row_number}", cells)


def _is_in_column(leaf_path: str, name: str) -> bool:
    return f"{leaf_path}.".startswith(f"{name}.")


def _has_binary_values(parquet: pq.ParquetFile, name: str) -> bool:
    return any(
        (leaf.physical_type, leaf.logical_type.type) == ("BYTE_ARRAY", "NONE")
        for leaf in map(parquet.schema.column, range(len(parquet.schema)))
        if _is_in_column(leaf.path, name)
    )


def _list_chunks(parquet: pq.ParquetFile, names: list[str]) -> list[pq.ColumnChunkMetaData]:
    return [
        chunk
        for group in map(parquet.metadata.row_group, range(parquet.num_row_groups))
        for chunk in map(group.column, range(group.num_columns))
        if any(_is_in_column(chunk.path_in_schema, name) for name in names)
    ]


def _check_size(
    stream: BinaryIO, names: list[str], batch_rows: int, check_limit: Callable[[int], None]
) -> None:
    """Calls `check_limit` with the size of the columns `names`, without expanding them."""
    if not (chunks := _list_chunks(pq.ParquetFile(stream), names)):
        return
    check_limit(sum(chunk.total_uncompressed_size for chunk in chunks))

    # A repeated value is stored once. Read as a dictionary, it is measured without copies.
    paths = {chunk.path_in_schema for chunk in chunks}
    paths -= {chunk.path_in_schema for chunk in chunks if "DELTA" in "".join(chunk.encodings)}
    parquet = pq.ParquetFile(
        stream, read_dictionary=paths, buffer_size=BUFFER_BYTES, pre_buffer=False
    )
    size = 0
    for group_index in range(parquet.num_row_groups):
        group_rows = parquet.metadata.row_group(group_index).num_rows
        # Each batch copies the dictionary, so a fixed batch size would take quadratic time.
        batches = parquet.iter_batches(max(batch_rows, group_rows // 8), [group_index], names)
        for batch in batches:
            size += sum(map(_compute_expanded_size, batch.columns))
            check_limit(size)


def _compute_expanded_size(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray):
        lengths = pc.binary_length(array.dictionary).take(array.indices)
        return pc.sum(lengths).as_py() or 0
    if isinstance(array, pa.StructArray):
        return sum(map(_compute_expanded_size, array.flatten()))
    return _compute_expanded_size(array.values) if hasattr(array, "values") else array.nbytes
