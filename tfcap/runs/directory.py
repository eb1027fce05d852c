"""A run directory: the paths of its files, and the lock that allows one writer."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from tfcap.datasets.source import PATH_FIELDS, DataSource
from tfcap.errors import UserError
from tfcap.runs.captions_file import require_unedited_captions
from tfcap.runs.manifest import Manifest, ParentRecord
from tfcap.runs.relocation import relocate_path
from tfcap.runs.shards import list_shard_files, read_index
from tfcap.storage.atomic_write import remove_stale_staging, write_file_atomically
from tfcap.storage.disk_space import translate_disk_full_error
from tfcap.storage.hashing import hash_json
from tfcap.storage.locks import lock_file
from tfcap.storage.remote import RemotePath


class BusyError(UserError):
    """Another process holds the run's lock."""


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest_file = path / "run.json"
        self.vocabulary_file = path / "vocabulary.txt"
        self.splits_file = path / "splits.index"
        self.initial_weights = path / "initial.safetensors"
        self.records = path / "records"
        self.checkpoint = path / "checkpoint.safetensors"
        self.previous_checkpoint = path / "checkpoint-previous.safetensors"
        self.weights = path / "best.safetensors"
        self.history = path / "history.jsonl"
        self.tensorboard = path / "tensorboard"
        self.scorer = path / "scorer.safetensors"
        self.scorer_checkpoint = path / "scorer-checkpoint.safetensors"
        self.mismatches = path / "mismatches.csv"
        self.exports = path / "export"

    def get_captions_file(self, split: str) -> Path:
        """Refuses a file that the user has edited."""
        require_unedited_captions(path := self.path / f"{split}_captions.json")
        return path

    def get_report_file(self) -> Path:
        return self.path / "report.html"

    def exists(self) -> bool:
        return self.manifest_file.is_file()

    def require_trained(self) -> None:
        self.read_manifest()
        if not self.weights.is_file():
            raise UserError(f"{self.path} has not finished an epoch yet. Run `tfcap train` first.")

    def require_records(self, split: str) -> None:
        if not all(list_shard_files(self.records, name) for name in {"train", "val", split}):
            raise UserError(f"{self.records} is gone. The run's `tfcap prepare` writes it again.")

    def require_usable(self) -> None:
        """Refuses a directory in which a run would overwrite files that tfcap did not write."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. --out names a directory.")
        if self.exists():
            self.read_manifest()
            return
        reserved = [path for path in vars(self).values() if path != self.path]
        reserved += self.path.glob("*_captions.json")
        conflicts = [path for path in reserved if path.exists() or path.is_symlink()]
        if conflicts and not self.exists():  # Another process may have just created the run.
            raise UserError(f"{conflicts[0]} does not belong to a tfcap run. Choose another --out.")

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        if isinstance(self.path, RemotePath):  # No lock there is released when its process dies.
            yield
            return
        with ExitStack() as stack:
            try:
                with translate_disk_full_error(self.path):
                    self.path.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(lock_file(self.path / ".tfcap.lock"))
            except BlockingIOError:
                raise BusyError(
                    f"Another tfcap process is writing to {self.path}. "
                    "Wait, or choose another --out."
                ) from None
            remove_stale_staging(self.path)
            remove_stale_staging(self.tensorboard)
            yield

    def read_manifest(self) -> Manifest:
        if not self.exists():
            problem = "holds no run.json" if self.path.exists() else "does not exist"
            raise UserError(f"{self.path} {problem}. Name the --out directory of a tfcap run.")
        return Manifest.read(self.manifest_file)

    def write_manifest(self, manifest: Manifest) -> None:
        manifest.write(self.manifest_file)

    def get_parent_record(self) -> ParentRecord:
        return ParentRecord(str(self.path.resolve()), self.read_manifest().identity)

    def read_source(self) -> DataSource:
        """Returns the run's data at its recorded paths, or where it has moved with the run."""

        def relocate(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(relocate, value))
            return str(relocate_path(Path(value), self.path)) if isinstance(value, str) else value

        record = self.read_manifest().source
        paths = {name: relocate(record[name]) for name in PATH_FIELDS if name in record}
        return DataSource.from_record(record | paths)

    def has_vocabulary(self) -> bool:
        return hash_json(self._read_words()) == self.read_manifest().vocabulary_fingerprint

    def read_vocabulary(self) -> list[str]:
        if not self.has_vocabulary():
            raise UserError(
                f"{self.vocabulary_file} is damaged or was edited. "
                "The run's `tfcap prepare` writes it again."
            )
        return self._read_words()

    def _read_words(self) -> list[str]:
        file = self.vocabulary_file
        return file.read_text("utf-8", "replace").splitlines() if file.is_file() else []

    def write_vocabulary(self, words: list[str]) -> None:
        write_file_atomically(self.vocabulary_file, "".join(f"{word}\n" for word in words))

    def read_splits(self) -> dict[str, list[str]]:
        """Returns the digests of each split's images."""
        return read_index(self.splits_file)

    def write_splits(self, digests: dict[str, list[str]]) -> None:
        write_file_atomically(self.splits_file, json.dumps(digests) + "\n")

    def read_history(self) -> list[dict[str, Any]]:
        lines = self.history.read_bytes().splitlines() if self.history.exists() else []
        try:
            return [json.loads(line) for line in lines]
        except (ValueError, RecursionError) as error:
            raise UserError(
                f"{self.history} is damaged. The run's `tfcap train` writes it again."
            ) from error

    def write_history(self, epochs: list[dict[str, Any]]) -> None:
        write_file_atomically(self.history, "".join(json.dumps(epoch) + "\n" for epoch in epochs))


BUNDLED_RUN = RunDirectory(Path(__file__).parent.with_name("bundled"))
