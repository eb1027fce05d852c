"""Finds a run's data after the project that holds both has been moved."""

from pathlib import Path


def relocate_path(recorded: Path, run_directory: Path) -> Path:
    """Returns `recorded` if it exists, else its longest suffix that exists above the run."""
    if recorded.exists():
        return recorded
    ancestors = run_directory.resolve().parents
    suffixes = (Path(*recorded.parts[start:]) for start in range(1, len(recorded.parts)))
    candidates = (ancestor / suffix for suffix in suffixes for ancestor in ancestors)
    return next(filter(Path.exists, candidates), recorded)
