"""The numbered versions of an exported model, and the run that each was exported from."""

import json
import os
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from tfcap.errors import UserError
from tfcap.runs.directory import RunDirectory
from tfcap.storage.hashing import hash_file, hash_json
from tfcap.storage.remote import RemotePath

ORIGIN_FILE = "assets.extra/tfcap_origin.json"


@dataclass(frozen=True)
class ExportOrigin:
    """Identifies the run of an export by hashes alone, because exports are shared."""

    identity: str
    parent_identity: str | None  # of the run that --init_from named
    path_hash: str  # of the run's path from the export, so it survives moving the project

    @classmethod
    def from_run(cls, run: RunDirectory, base: Path) -> Self:
        manifest = run.read_manifest()
        parent_identity = manifest.parent.identity if manifest.parent else None
        if isinstance(run.path, RemotePath) or isinstance(base, RemotePath):
            path = str(run.path.resolve())
        else:
            path = os.path.relpath(run.path.resolve(), base.resolve())
        return cls(manifest.identity, parent_identity, hash_json(path))

    @classmethod
    def read(cls, version: Path) -> Self | None:
        """Returns None for a version that records no origin, as those of tfcap 0.1.0 do not."""
        if not (file := version / ORIGIN_FILE).is_file():
            return None
        try:
            return cls(**json.loads(file.read_bytes()))
        except (ValueError, TypeError, RecursionError) as error:
            raise UserError(f"{file} is damaged. Copy it again, or delete it.") from error

    def write(self, version: Path) -> None:
        (file := version / ORIGIN_FILE).parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(asdict(self), indent=2) + "\n")

    def is_successor_of(self, earlier: Self) -> bool:
        """True for the same run, its child, and a run retrained in the same directory."""
        is_same_lineage = earlier.identity in (self.identity, self.parent_identity)
        return is_same_lineage or earlier.path_hash == self.path_hash


def require_version_directory(base: Path) -> None:
    if base.is_file() or (base / "saved_model.pb").exists():
        raise UserError(f"{base} cannot hold versions. Name the directory above the numbers.")


def require_same_model(run: RunDirectory, base: Path) -> None:
    """Refuses a `base` whose versions come from runs that are unrelated to `run`."""
    origin = ExportOrigin.from_run(run, base)
    recorded = [found for path in list_export_versions(base) if (found := ExportOrigin.read(path))]
    if recorded and not any(map(origin.is_successor_of, recorded)):
        raise UserError(
            f"{base} holds versions of another model than {run.path}. For a separate model, name "
            "a new directory with --out. To replace that model with this run as its next "
            f"version, pass {shlex.quote(f'--out={base}')}."
        )


def find_export(path: Path) -> Path:
    """Returns `path` if it is an export, or else the newest version under it."""
    for directory in [path, *list_export_versions(path)[-1:]]:
        if (directory / "saved_model.pb").is_file():
            return directory
    problem = "is neither a run directory nor an export" if path.exists() else "does not exist"
    raise UserError(f"{path} {problem}. Name the --out directory of a run, or an export of it.")


def hash_model(path: Path) -> str:
    """Returns a hash that changes with the weights and the search of a run or an export."""
    run = RunDirectory(path)
    if run.exists():
        files = [run.manifest_file, run.weights, run.scorer]
    else:
        export = find_export(path)  # Its index holds a checksum of each weight.
        files = [export / "saved_model.pb", export / "variables/variables.index"]
    return hash_json([hash_file(file) for file in files if file.exists()])


def list_export_versions(base: Path) -> list[Path]:
    """Lists the numbered versions under `base`, the newest last."""
    numbered = (path for path in base.glob("*") if path.name.isdecimal())
    return sorted(numbered, key=lambda path: int(path.name))
