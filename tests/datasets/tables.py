"""Writes a table in each format with its reference library, and images for it to name."""

import csv
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tfcap.datasets.dataset import read_dataset
from tfcap.datasets.source import DataSource

FORMATS = ["csv", "tsv", "jsonl", "json", "xlsx", "parquet"]


def write_table(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    records = [dict(zip(header, row, strict=True)) for row in rows]
    match path.suffix:
        case ".csv" | ".tsv":
            with path.open("w", newline="", encoding="utf-8") as file:
                dialect = "excel" if path.suffix == ".csv" else "excel-tab"
                csv.writer(file, dialect).writerows([header, *rows])
        case ".jsonl":
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
        case ".json":
            path.write_text(json.dumps(records, indent=1))
        case ".xlsx":
            book = openpyxl.Workbook()
            for row in [header, *rows]:
                book.active.append(row)
            book.save(path)
        case ".parquet":
            pq.write_table(pa.Table.from_pylist(records), path)
    return path


def write_images(directory, *names):
    """No two images of one call have the same bytes."""
    for number, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.array([divmod(number, 256)], np.uint8)).save(directory / name, "PNG")


def read_data(data, **options):
    return read_dataset(DataSource(data, **options))


def list_rows(dataset, *other_columns):
    columns = ["image", "caption", *other_columns]
    return list(dataset.table[columns].itertuples(index=False, name=None))
