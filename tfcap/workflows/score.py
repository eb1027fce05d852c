"""Scores a COCO results file against a data set's captions, without TensorFlow."""

from dataclasses import dataclass
from typing import Any

from tfcap.metrics.results_file import pair_with_references
from tfcap.metrics.scores import compute_scores
from tfcap.workflows.arguments import (
    READER_OPTIONS,
    PathLike,
    parse_path_argument,
    partition_options,
)
from tfcap.workflows.boundary import define_workflow
from tfcap.workflows.sources import build_data_source


@dataclass(frozen=True)
class ScoringResult:
    scores: dict[str, Any]  # the output of `tfcap score --json`


@define_workflow
def score_captions(captions: PathLike, references: Any, **reader_options: Any) -> ScoringResult:
    """Scores the results file `captions`. `references` is a data set, and needs no images."""
    results_path = parse_path_argument("captions", captions)
    (options,) = partition_options(reader_options, READER_OPTIONS)
    source = build_data_source(references, options, argument_name="references")
    return ScoringResult(compute_scores(*pair_with_references(results_path, source)))
