"""What the workflows that create or evaluate a run return."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfcap.runs.directory import RunDirectory

if TYPE_CHECKING:
    from tfcap.workflows.captioner import Captioner


@dataclass(frozen=True)
class RunResult:
    directory: Path
    scores: dict[str, Any] = field(default_factory=dict)  # empty unless the run was evaluated
    export: Path | None = None
    report: Path | None = None
    captions: Path | None = None  # the COCO results file of the evaluated split

    def read_history(self) -> list[dict[str, Any]]:
        """Returns each epoch's loss and validation scores."""
        return RunDirectory(self.directory).read_history()

    def load_captioner(self, **search_settings: Any) -> Captioner:
        import tfcap

        return tfcap.Captioner.load(self.directory, **search_settings)
