"""A table in a pandas DataFrame. An image cell holds a path, encoded bytes or a PIL image."""

import os
from typing import Any

import numpy as np
import pandas as pd

from tfcap.datasets.readers.columns import HEADER_SEARCH_ROWS, ColumnFinder
from tfcap.datasets.readers.table import Record, Table


def read_table(frame: pd.DataFrame, finder: ColumnFinder) -> Table:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    header = list(map(str, frame.columns))
    rows = [list(map(_convert_cell, row)) for row in frame.itertuples(index=False, name=None)]
    sample = [
        [cell if isinstance(cell, str) else "" for cell in row] for row in rows[:HEADER_SEARCH_ROWS]
    ]
    if not (columns := finder.find_columns(header, "DataFrame", sample)):
        raise finder.create_error("the DataFrame", [header])
    return Table(columns, [Record(f"DataFrame.iloc[{i}]", row) for i, row in enumerate(rows)])


def _convert_cell(cell: Any) -> Any:
    """Converts to the types of a JSON value where there is one."""
    if isinstance(cell, tuple | list) or (isinstance(cell, np.ndarray) and cell.ndim == 1):
        return list(map(_convert_cell, cell))
    if isinstance(cell, os.PathLike):
        return os.fspath(cell)
    if cell is pd.NA or cell is pd.NaT:
        return None
    return cell.item() if isinstance(cell, np.generic) else cell
