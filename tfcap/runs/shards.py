"""The index of a split's shards. TFRecord checksums alone cannot detect a missing record."""

import json
from pathlib import Path

from tfcap.errors import UserError
from tfcap.storage.hashing import hash_file


class CorruptRecordsError(UserError):
    def __init__(self, directory: Path) -> None:
        super().__init__(f"{directory} is damaged. The run's `tfcap prepare` writes it again.")


def write_shard_index(directory: Path, split: str) -> None:
    shards = _find_shards(directory, split)
    index = {"sizes": _get_sizes(shards), "sha256": list(map(hash_file, shards))}
    (directory / f"{split}.index").write_text(json.dumps(index) + "\n")


def list_shard_files(directory: Path, split: str) -> list[str]:
    """Is empty if the split was never written. It verifies only the sizes, which is fast."""
    shards = _find_shards(directory, split)
    if _get_sizes(shards) != read_index(directory / f"{split}.index").get("sizes", {}):
        raise CorruptRecordsError(directory)
    return list(map(str, shards))


def verify_shards(directory: Path, split: str) -> bool:
    digests = list(map(hash_file, _find_shards(directory, split)))
    return digests == read_index(directory / f"{split}.index").get("sha256")


def read_index(file: Path) -> dict:
    """A missing or corrupt index is empty, so that `tfcap prepare` writes it again."""
    try:
        return dict(json.loads(file.read_bytes()))
    except FileNotFoundError, ValueError, TypeError, RecursionError:
        return {}


def _find_shards(directory: Path, split: str) -> list[Path]:
    return sorted(directory.glob(f"{split}-?????-of-?????.tfrecord"))


def _get_sizes(shards: list[Path]) -> dict[str, int]:
    return {shard.name: shard.stat().st_size for shard in shards}
