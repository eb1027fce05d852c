"""Trains a run's scorer, reports its recall, and lists the captions that may be mismatched."""

import logging
from dataclasses import fields
from typing import Any

from tfcap.errors import UserError, suggest_name
from tfcap.runs.directory import RunDirectory
from tfcap.runtime.configuration import configure_runtime
from tfcap.settings import SEARCH_SETTINGS
from tfcap.settings.scorer import ScorerSettings
from tfcap.storage.protected_files import require_replaceable
from tfcap.storage.spreadsheets import write_spreadsheet
from tfcap.workflows.arguments import PathLike, parse_run_argument, partition_options
from tfcap.workflows.boundary import define_workflow

log = logging.getLogger(__name__)

SPLITS = ("val", "test")
SCORER_OPTIONS = frozenset(field.name for field in fields(ScorerSettings))
SEARCH_OPTIONS = frozenset(SEARCH_SETTINGS) - {"rerank_weight"}


@define_workflow
def rank_captions(
    model: PathLike, *, split: str = "test", rerank: bool = False, **options: Any
) -> dict[str, Any]:
    """Writes mismatches.csv in the run directory `model`, and returns the recalls on `split`.

    `options` are the scorer's settings and, with `rerank`, those of the search. With `rerank`, the
    result also has the best weight of the scorer, and the caption scores with and without it.
    """
    if split not in SPLITS:
        raise UserError(f"`tfcap rank` cannot score {split}. {suggest_name(str(split), SPLITS)}")
    run = parse_run_argument("model", model)
    scorer_options, search_options = partition_options(options, SCORER_OPTIONS, SEARCH_OPTIONS)
    ScorerSettings(**scorer_options)  # It rejects an invalid value before any training.
    _validate_search(run, search_options, rerank)
    run.require_records(split)

    configure_runtime()
    from tfcap.models.caption_model import CaptionModel
    from tfcap.models.reranking import evaluate_reranking
    from tfcap.models.retrieval import Retrieval
    from tfcap.records.tfrecords import Records
    from tfcap.training.loop import train_scorer

    with run.acquire_lock():
        require_replaceable(run.mismatches)
        scorer = train_scorer(run, **scorer_options)
        pairs = Retrieval(scorer, Records(run.records, "train")).rank_pairs()
        write_spreadsheet(run.mismatches, [pairs.columns, *pairs.itertuples(index=False)])
    log.info("Wrote %s: %s pairs, the lowest score first.", run.mismatches, f"{len(pairs):,}")
    retrieval = Retrieval(scorer, Records(run.records, split))
    scores = retrieval.compute_recalls() | {"images": len(retrieval.image_names)}
    if rerank:
        caption_model = CaptionModel.load(run, **search_options, rerank_weight=0)
        scores |= evaluate_reranking(run, caption_model, scorer, split)
    return scores


def _validate_search(run: RunDirectory, search_options: dict[str, Any], rerank: bool) -> None:
    search = run.read_manifest().settings.override(**search_options).search
    if search_options and not rerank:
        raise UserError(f"--{min(search_options)} sets the search that is reranked. Add --rerank.")
    if rerank:
        run.require_trained()
        if search.is_greedy or (search.search == "sample" and search.samples == 1):
            raise UserError(
                "One caption leaves nothing to rerank. Add --search=beam --beam_size=20."
            )
