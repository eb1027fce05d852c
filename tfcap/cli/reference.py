"""Generates docs/reference.md from the commands' flags: `python -m tfcap.cli.reference`."""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import fields

from absl.flags import FlagValues

import tfcap
from tfcap.cli import flags as shared
from tfcap.cli.main import COMMANDS, load_command
from tfcap.settings import SEARCH_SETTINGS, SETTING_FIELDS, format_flag_value
from tfcap.settings.groups import GROUPS

INTRODUCTION = """# Reference

This page is generated: `bin/in-venv python -m tfcap.cli.reference > docs/reference.md`.

Every command also takes `--help` and `--flagfile=FILE`. A Boolean flag `--name` is turned off with
`--noname`. Results go to standard output, and messages to standard error."""


def format_reference() -> str:
    sections = [INTRODUCTION, *map(_format_command, COMMANDS), _format_reader_flags()]
    return "\n\n".join([*sections, *map(_format_group, GROUPS), _format_python_api()]) + "\n"


def _format_command(name: str) -> str:
    command, flags = load_command(name)
    description, _, example = str(command.__doc__).partition("Example: ")
    remaining, links = list(flags), []
    shared_flags = {
        "[reader flags](#reader-flags)": list(_load_reader_flags()),
        "[settings](#data-settings)": list(SETTING_FIELDS),
        "[search settings](#search-settings)": list(SEARCH_SETTINGS),
    }
    for link, names in shared_flags.items():
        if set(names) <= set(remaining):
            remaining = [flag for flag in remaining if flag not in names]
            links.append(link)
    parts = [f"## tfcap {name}", description.strip(), f"```sh\n{example.strip()}\n```"]
    parts.append(_format_flags(flags, remaining))
    if links:
        parts.append(f"It also takes the {' and the '.join(links)}.")
    return "\n\n".join(parts)


def _load_reader_flags() -> FlagValues:
    shared.define_reader_flags(flags := FlagValues())
    return flags


def _format_reader_flags() -> str:
    flags = _load_reader_flags()
    return f"## Reader flags\n\n{_format_flags(flags, flags)}"


def _format_flags(flags: FlagValues, names: Iterable[str]) -> str:
    rows = ((f"`--{name}`", flags[name].help) for name in names)
    return _format_table(("Flag", "Description"), rows)


def _format_group(group: type) -> str:
    def list_rows() -> Iterator[tuple[str, ...]]:
        for setting in fields(group):
            default = format_flag_value(setting.default)
            is_fixed = "no" if setting.metadata["fixed"] else "yes"
            description = shared.describe_setting(setting)
            yield f"`{setting.name}`", default and f"`{default}`", is_fixed, description

    header = ("Setting", "Default", "Can change in a run", "Description")
    title = group.__name__.removesuffix("Settings")
    return f"## {title} settings\n\n{_format_table(header, list_rows())}"


def _format_python_api() -> str:
    rows = [
        (f"`tfcap.{name}`", str(inspect.getdoc(getattr(tfcap, name))).splitlines()[0])
        for name in tfcap.__all__
    ]
    return f"## Python\n\n{_format_table(('Name', 'Description'), rows)}"


def _format_table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    return "\n".join(
        f"| {' | '.join(cell.replace('|', r'\|') for cell in line)} |" for line in lines
    )


if __name__ == "__main__":
    print(format_reference(), end="")
