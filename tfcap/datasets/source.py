"""The location of a data set and the options for reading it. Each field is also a flag."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:  # `tfcap --help` imports this module, and must not load pandas.
    from pandas import DataFrame

type DataInput = Path | DataFrame

PATH_FIELDS = ("data", "images", "features", "image_table")
COLUMN_LISTS = ("image_column", "caption_column", "key_column")


@dataclass(frozen=True)
class DataSource:
    """A column that is None is detected by its name. An empty string turns the detection off."""

    data: DataInput | tuple[DataInput, ...]
    images: Path | None = None
    features: Path | None = None
    image_table: Path | None = None
    image_column: tuple[str, ...] = ()
    caption_column: tuple[str, ...] = ()
    key_column: tuple[str, ...] = ()  # A second name is the column in `image_table`.
    split_column: str | None = None
    group_column: str | None = None
    group_by: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8"

    @property
    def inputs(self) -> tuple[DataInput, ...]:
        """Each value of `data`. Empty for the record of a DataFrame, which cannot be read again."""
        return self.data if isinstance(self.data, tuple) else (self.data,)

    @property
    def data_paths(self) -> list[Path]:
        return [data for data in self.inputs if isinstance(data, Path)]

    def describe_data(self) -> str:
        return " and ".join(map(describe_input, self.inputs)) or "a DataFrame"

    def to_record(self) -> dict[str, Any]:
        """Returns JSON values with absolute paths.

        `data` is a string for one path, a list for several, and None if it includes a DataFrame.
        """
        record = {
            name: str(value.absolute()) if isinstance(value, Path) else value
            for name, value in vars(self).items()
        }
        paths = [str(path.absolute()) for path in self.data_paths]
        if not paths or len(paths) < len(self.inputs):
            return record | {"data": None}
        return record | {"data": paths if len(paths) > 1 else paths[0]}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        values: dict[str, Any] = record | {"data": ()}
        for name in PATH_FIELDS:
            if value := record.get(name):
                values[name] = tuple(map(Path, value)) if isinstance(value, list) else Path(value)
        values |= {name: tuple(record.get(name) or ()) for name in COLUMN_LISTS}
        return cls(**values)


def describe_input(data: DataInput) -> str:
    return str(data) if isinstance(data, Path) else "the DataFrame"
