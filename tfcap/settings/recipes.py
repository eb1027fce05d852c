"""Recipes: TOML files with the settings that differ from the defaults."""

import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

from tfcap.errors import UserError, suggest_name
from tfcap.settings import Settings
from tfcap.storage.text_files import read_text

CONFIGS = Path(str(resources.files("tfcap.configs")))


def list_recipes(directory: Path = CONFIGS) -> dict[str, Path]:
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}


def get_recipe_name(name_or_file: str | Path) -> str | None:
    """Returns None unless it names a built-in recipe."""
    name = str(name_or_file).lower()
    return name if name in list_recipes() else None


def load_recipe(name_or_file: str | Path = "default", **overrides: Any) -> Settings:
    return Settings.from_dict(read_recipe(name_or_file) | overrides)


def read_recipe(name_or_file: str | Path) -> dict[str, Any]:
    """Returns only the settings that the recipe, or the one that it extends, sets."""
    return resolve_extends(read_toml(name_or_file, "recipe", list_recipes()))


def resolve_extends(table: dict[str, Any]) -> dict[str, Any]:
    """Returns the table's settings merged over those of the built-in recipe in `extends`."""
    values = {name: tuple(value) if type(value) is list else value for name, value in table.items()}
    if "extends" not in values:
        return values
    base, recipes = str(values.pop("extends")).lower(), list_recipes()
    if base not in recipes:
        raise UserError(f"There is no named recipe {base} to extend. {suggest_name(base, recipes)}")
    return read_recipe(base) | values


def read_toml(name_or_file: str | Path, kind: str, built_in: dict[str, Path]) -> dict[str, Any]:
    path = built_in.get(str(name_or_file).lower(), Path(name_or_file).expanduser())
    if not path.is_file():
        raise UserError(
            f"{path} is neither a {kind} nor a file. {suggest_name(str(path), built_in)}"
        )
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"The {kind} {path} is not valid TOML: {error}.") from error
