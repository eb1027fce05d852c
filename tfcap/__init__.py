"""Train an RNN image captioner on your own images, and export it for TensorFlow Serving."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from tfcap.errors import UserError

if TYPE_CHECKING:
    from tfcap.images.files import read_image_bytes
    from tfcap.workflows.captioner import Captioner
    from tfcap.workflows.evaluate import evaluate_model
    from tfcap.workflows.export import export_model
    from tfcap.workflows.inspect import inspect_dataset
    from tfcap.workflows.pipeline import run_pipeline
    from tfcap.workflows.prepare import prepare_dataset
    from tfcap.workflows.rank import rank_captions
    from tfcap.workflows.rate import create_rating_study, summarize_ratings
    from tfcap.workflows.report import write_report
    from tfcap.workflows.score import score_captions
    from tfcap.workflows.sweep import run_sweep
    from tfcap.workflows.train import train_model

# Each module is imported on first use, so that `import tfcap` and `tfcap --help` are instant.
_MODULES = {
    "Captioner": "workflows.captioner",
    "create_rating_study": "workflows.rate",
    "evaluate_model": "workflows.evaluate",
    "export_model": "workflows.export",
    "inspect_dataset": "workflows.inspect",
    "prepare_dataset": "workflows.prepare",
    "rank_captions": "workflows.rank",
    "read_image_bytes": "images.files",
    "run_pipeline": "workflows.pipeline",
    "run_sweep": "workflows.sweep",
    "score_captions": "workflows.score",
    "summarize_ratings": "workflows.rate",
    "train_model": "workflows.train",
    "write_report": "workflows.report",
}
__all__ = [
    "Captioner",
    "UserError",
    "create_rating_study",
    "evaluate_model",
    "export_model",
    "inspect_dataset",
    "prepare_dataset",
    "rank_captions",
    "read_image_bytes",
    "run_pipeline",
    "run_sweep",
    "score_captions",
    "summarize_ratings",
    "train_model",
    "write_report",
]

# TensorFlow would allocate all of a GPU's memory. It reads this when it first uses one.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tfcap' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tfcap.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
