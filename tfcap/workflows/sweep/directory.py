"""A sweep's directory: its default settings, its runs, and its tables and figures."""

import json
import logging
import os
from contextlib import AbstractContextManager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

from tfcap.errors import UserError
from tfcap.runs.directory import RunDirectory
from tfcap.runs.schema import FORMAT_1_SETTINGS, SETTINGS_ADDED_IN_2
from tfcap.settings import Settings, build_settings
from tfcap.storage.atomic_write import write_file_atomically
from tfcap.storage.locks import lock_file
from tfcap.storage.protected_files import ModifiedFileError, is_unmodified, replace_if_unmodified

log = logging.getLogger(__name__)

RESERVED_NAMES = ("runs", "table.csv", "table.md", "runs.csv", "trade_off.png", "curves.png")


class SweepDirectory:
    """Its state file freezes the defaults, so that all runs compare and none is trained twice."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._runs, self._state_file = path / "runs", path / ".tfcap-sweep"

    def read_defaults(self) -> dict[str, Any]:
        """Returns the values of the settings that a plan does not name."""
        return self._read_state().get("defaults", {})

    def initialize(self, caption_count: int) -> int:
        """Creates the sweep if it has no run. Returns the caption count of its first command."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. --out names a directory.")
        conflict = next(filter(os.path.lexists, map(self.path.joinpath, RESERVED_NAMES)), None)
        if conflict and not self._state_file.exists():
            raise UserError(f"{conflict} does not belong to a tfcap sweep. Choose another --out.")
        if not (state := self._read_state()):
            state = {"defaults": build_settings().to_dict(), "caption_count": caption_count}
            write_file_atomically(self._state_file, json.dumps(state, indent=2) + "\n")
        return state.get("caption_count", caption_count)

    def _read_state(self) -> dict[str, Any]:
        if not (self._state_file.exists() and self.list_runs()):
            return {}
        if not (content := self._state_file.read_bytes()):  # Format 1 had only an empty marker.
            return {"defaults": FORMAT_1_SETTINGS | SETTINGS_ADDED_IN_2}
        try:
            state = json.loads(content)
            return {
                "defaults": dict(state["defaults"]),
                "caption_count": int(state["caption_count"]),
            }
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UserError(f"{self._state_file} is damaged. Copy it again.") from error

    def acquire_lock(self) -> AbstractContextManager:
        return lock_file(self.path / ".tfcap.lock", wait=True)

    def list_runs(self, pattern: str = "*") -> list[RunDirectory]:
        return [run for run in map(RunDirectory, sorted(self._runs.glob(pattern))) if run.exists()]

    def find_run(self, row_name: str, settings: Settings) -> RunDirectory:
        """Returns the run with these settings, or an unused directory for it.

        Changed settings never continue a run, as it would be a result of neither.
        """
        stem = f"{row_name}-seed{settings.training.seed}"
        for run in self.list_runs(stem) + self.list_runs(f"{stem}-*"):
            if run.read_manifest().settings == settings:
                return run
        names = chain([stem], (f"{stem}-{number}" for number in count(2)))
        run = next(run for name in names if not (run := RunDirectory(self._runs / name)).exists())
        run.require_usable()
        return run

    def write_output(self, name: str, content: bytes) -> None:
        """If the user has edited the file, it is kept, and `content` goes to NAME-2.SUFFIX."""
        path = self.path / name
        numbered_paths = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
        for candidate in chain([path], numbered_paths):
            with suppress(ModifiedFileError):
                with replace_if_unmodified(candidate) as staged_path:
                    staged_path.write_bytes(content)
                break
        if candidate != path:
            log.warning("%s may have been edited, so it stays. The new one is %s.", path, candidate)
        self.remove_output(name, keep=candidate)

    def remove_output(self, name: str, keep: Path | None = None) -> None:
        """Removes the unedited versions of an output."""
        path = self.path / name
        for version in [path, *self.path.glob(f"{path.stem}-[0-9]{path.suffix}")]:
            if version != keep and is_unmodified(version):
                version.unlink()
