"""What a sweep trains: named rows of settings, each with its seeds."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, Self

from tfcap.errors import UserError, suggest_name
from tfcap.settings import SETTING_FIELDS, Settings, format_flag_value
from tfcap.settings.recipes import CONFIGS, list_recipes, read_recipe, read_toml, resolve_extends

type SettingValues = Mapping[str, Any]

SPLITS = ("val", "test")
PLAN_KEYS = ("rows", "split", "note")
PUBLISHED = ("bleu1_no_bp", "bleu1", "bleu4", "meteor", "cider", "perplexity", "hypothesis_length")
MAX_RUN_COUNT = 1_000
MAX_NAME_BYTES = 200  # so that it fits in a directory name
# A row's name must be plain text in paths, spreadsheets, Markdown and figures.
INVALID_NAME_CHARACTER = re.compile(r"[^\w.,=+-]")


@dataclass(frozen=True)
class Row:
    name: str
    settings: Settings
    seeds: tuple[int, ...] = ()  # if empty, the seed of `settings`
    against: str | None = None  # the baseline of its paired test; if None, the first row
    published: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        is_plain = self.name[:1].isalnum() and not INVALID_NAME_CHARACTER.search(self.name)
        if not is_plain or len(self.name.encode()) > MAX_NAME_BYTES:
            raise UserError(
                f"{self.name!r} cannot name a row. Use letters, digits and, after the first "
                f"character, ._,=+- in at most {MAX_NAME_BYTES} bytes."
            )
        if len(set(self.seeds)) < len(self.seeds):
            raise UserError(f"{self.name} has a seed twice, which would narrow its intervals.")

    def list_run_settings(self) -> list[Settings]:
        return [self.settings.override(seed=seed) for seed in self.seeds] or [self.settings]


@dataclass(frozen=True)
class Plan:
    rows: Sequence[Row]
    split: str = "val"  # A choice among rows must not be made on the test split.
    note: str = ""

    def __post_init__(self) -> None:
        if not (names := Counter(row.name for row in self.rows)):
            raise UserError("The sweep has no rows. Name at least one recipe.")
        if self.split not in SPLITS:
            hint = suggest_name(self.split, SPLITS)
            raise UserError(f"A sweep cannot score {self.split}. {hint}")
        _check_run_count(self.count_runs())
        for row in self.rows:
            if names[row.name] > 1:
                raise UserError(f"The sweep has {row.name} twice. Remove one, or rename its file.")
            if row.against not in (None, *names):
                hint = suggest_name(str(row.against), names)
                raise UserError(
                    f"{row.name} is tested against {row.against}, but no row has that name. {hint}"
                )

    @classmethod
    def from_grid(
        cls,
        recipes: Sequence[str],
        grid: Mapping[str, Sequence[Any]],
        overrides: SettingValues,
        defaults: SettingValues,
    ) -> Self:
        """Creates a row for each recipe with each combination of the values in `grid`."""
        for name, values in grid.items():
            _validate_grid_axis(name, values, overrides)
        _check_run_count(len(recipes) * math.prod(map(len, grid.values())))
        rows = []
        for recipe, *values in product(recipes, *grid.values()):
            point = dict(zip(grid, values, strict=True))
            settings = Settings.from_dict({**defaults, **read_recipe(recipe), **overrides, **point})
            labels = [
                f"{name}={format_flag_value(settings.to_dict()[name]).replace(',', '+')}"
                for name in grid
            ]
            name = INVALID_NAME_CHARACTER.sub("_", ",".join([Path(recipe).stem, *labels]))
            rows.append(Row(name, settings))
        return cls(rows)

    @classmethod
    def read(
        cls, name_or_file: str, overrides: SettingValues, defaults: SettingValues | None = None
    ) -> Self:
        values = read_toml(name_or_file, "plan", list_recipes(CONFIGS / "plans"))
        if key := min(values.keys() - PLAN_KEYS, default=None):
            raise UserError(f"A plan has no key {key}. {suggest_name(key, PLAN_KEYS)}")
        tables = values.pop("rows", {})
        if not isinstance(tables, dict) or not all(type(row) is dict for row in tables.values()):
            raise UserError(f"Each row of {name_or_file} must be a table, as in [rows.mix6v4].")
        rows = [_parse_row(*item, overrides, defaults or {}) for item in tables.items()]
        return cls(rows, **{key: str(value) for key, value in values.items()})

    def override(self, seeds: Sequence[int] | None, split: str | None) -> Self:
        if seeds is not None and not (seeds and _is_integer_list(seeds)):
            raise UserError("--seeds takes a list of integers, as in 0,1,2.")
        rows = [replace(row, seeds=tuple(seeds or row.seeds)) for row in self.rows]
        return replace(self, rows=rows, split=self.split if split is None else split)

    def resolve_schedules(self, caption_count: int) -> Self:
        """Derives settings from the data, as a run stores them, so that its run can be found."""

        def resolve_row(row: Row) -> Row:
            training = row.settings.training.resolve_schedule(caption_count)
            return replace(row, settings=row.settings._replace(training=training))

        return replace(self, rows=list(map(resolve_row, self.rows)))

    def list_runs(self) -> list[tuple[str, Settings]]:
        """Returns each run's row name and settings."""
        return [(row.name, settings) for row in self.rows for settings in row.list_run_settings()]

    def count_runs(self) -> int:
        return sum(len(row.seeds) or 1 for row in self.rows)

    def get_baseline(self, row: Row) -> str | None:
        name = row.against or self.rows[0].name
        return None if name == row.name else name


def _validate_grid_axis(name: str, values: Sequence[Any], overrides: SettingValues) -> None:
    if name not in SETTING_FIELDS:
        raise UserError(f"There is no setting {name} to vary. {suggest_name(name, SETTING_FIELDS)}")
    if name == "seed":
        raise UserError("The seeds of a row are averaged. Name them with --seeds.")
    if name in overrides or not isinstance(values, list | tuple | range) or not values:
        raise UserError(f"Give {name} once, with all its values, as in --vary={name}=A,B.")


def _parse_row(
    name: str, table: dict[str, Any], overrides: SettingValues, defaults: SettingValues
) -> Row:
    seeds, against = table.pop("seeds", []), table.pop("against", None)
    published = table.pop("published", {})
    try:
        if not _is_integer_list(seeds):
            raise UserError("seeds must be a list of integers.")
        if not isinstance(published, dict) or not all(
            key in PUBLISHED and type(value) in (int, float) for key, value in published.items()
        ):
            raise UserError(f"published must be a table of numbers for {', '.join(PUBLISHED)}.")
        values = resolve_extends({"extends": name} | table)
        settings = Settings.from_dict({**defaults, **values, **overrides})
    except UserError as error:
        raise UserError(f"In the row {name}: {error}") from error
    return Row(name, settings, () if "seed" in overrides else tuple(seeds), against, published)


def _is_integer_list(values: Any) -> bool:
    return isinstance(values, list | tuple | range) and all(type(value) is int for value in values)


def _check_run_count(count: int) -> None:
    if count > MAX_RUN_COUNT:
        raise UserError(f"The sweep has over {MAX_RUN_COUNT:,} runs. Vary less at once.")
