"""Writes SPLIT_captions.json without losing a user's edits."""

import json
import logging
from pathlib import Path

from tfcap.storage.hashing import hash_file
from tfcap.storage.protected_files import is_tracked, replace_if_unmodified, require_replaceable

log = logging.getLogger(__name__)


def require_unedited_captions(path: Path) -> None:
    if not _is_untracked_results_file(path):
        require_replaceable(path)


def write_captions_file(path: Path, content: bytes) -> None:
    if _is_untracked_results_file(path) and path.read_bytes() != content:
        backup = path.replace(path.with_name(f"{path.stem}-{hash_file(path)[:8]}.json"))
        log.warning("%s may have been edited, so it was renamed to %s.", path, backup.name)
    with replace_if_unmodified(path) as staged:
        staged.write_bytes(content)
    log.info("Wrote %s.", path)


def _is_untracked_results_file(path: Path) -> bool:
    """A run of format 1, or a copy without hidden files, has no digest to detect edits with."""
    if not path.exists() or is_tracked(path):
        return False
    try:
        entries = json.loads(path.read_bytes())
        return all({"image_id", "file_name", "caption"} <= entry.keys() for entry in entries)
    except ValueError, TypeError, AttributeError, RecursionError:
        return False
