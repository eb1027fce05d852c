"""`tfcap evaluate`: captions a split with a trained run, and scores the captions."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfcap.datasets.dataset import Dataset, read_dataset
from tfcap.datasets.image_lookup import get_image_directory
from tfcap.datasets.source import DataSource
from tfcap.datasets.splits import SPLITS
from tfcap.errors import UserError
from tfcap.runs.continuation import has_data
from tfcap.runs.directory import RunDirectory
from tfcap.runs.inheritance import exclude_leaks, list_trained_images, read_known_splits
from tfcap.runtime.configuration import configure_runtime
from tfcap.settings import SEARCH_SETTINGS
from tfcap.workflows.arguments import (
    READER_OPTIONS,
    PathLike,
    parse_path_argument,
    parse_run_argument,
    partition_options,
    require_choice,
)
from tfcap.workflows.boundary import define_workflow
from tfcap.workflows.results import RunResult
from tfcap.workflows.sources import build_data_source

if TYPE_CHECKING:
    from tfcap.models.caption_model import CaptionModel

log = logging.getLogger(__name__)


@define_workflow
def evaluate_model(
    model: PathLike,
    data: Any = None,
    *,
    split: str = "test",
    encoder_weights: PathLike | None = None,
    **options: Any,
) -> RunResult:
    """Scores the run in `model` on a split of its own data, or on `data`.

    Args:
        data: A path, a list of paths or a pandas DataFrame. If it defines no splits, all of its
            images that the run has not trained on are scored.
        options: Any other flag of `tfcap evaluate`, such as `group_by` or `beam_size`.
    """
    reader_options, search = partition_options(options, READER_OPTIONS, SEARCH_SETTINGS)
    require_choice("split", split, (*SPLITS, "all"))
    weights = parse_path_argument("encoder_weights", encoder_weights)
    run = parse_run_argument("model", model)
    run.require_trained()
    run.read_manifest().settings.override(**search)

    source, categories, file_stem = None, None, split
    if data is not None or reader_options.keys() - {"group_by"}:
        source = build_data_source(data, reader_options)
        dataset = read_dataset(source, read_known_splits(run))
        categories = dataset.get_categories() if source.group_by else None
        if not has_data(run, dataset):
            file_stem = f"other_{dataset.compute_fingerprint()[:8]}_{split}"
            dataset = _hold_out_all_if_unsplit(dataset, split)
        if dataset.get_split(split).empty:
            raise UserError(f"The data has no {split} split. Choose another, or --split=all.")
    elif column := reader_options.get("group_by"):
        categories = _read_categories(run, column)
    captions_file = run.get_captions_file(file_stem)

    configure_runtime()
    from tfcap.models.caption_model import CaptionModel
    from tfcap.models.evaluation import evaluate_records, open_records
    from tfcap.records.tfrecords import Records

    caption_model = CaptionModel.load(run, **search)
    with tempfile.TemporaryDirectory() as directory:
        if source:
            dataset = _select_unseen_images(run, dataset, split)
            _write_records(Path(directory), run, caption_model, source, dataset, split, weights)
        records = Records(Path(directory), split) if source else open_records(run, split)
        scores = evaluate_records(run, caption_model, records, captions_file, categories)
    return RunResult(run.path, scores, captions=captions_file)


def _hold_out_all_if_unsplit(dataset: Dataset, split: str) -> Dataset:
    if dataset.has_given_splits or split not in ("val", "test"):
        return dataset
    log.info("The data defines no splits, so all of it serves as the %s split.", split)
    return replace(dataset, table=dataset.table.assign(split=split))


def _select_unseen_images(run: RunDirectory, dataset: Dataset, split: str) -> Dataset:
    from tfcap.records.matching import match_stored_images

    table = dataset.get_split(split)
    trained_on = list_trained_images(run) | set(match_stored_images(run, "train", dataset).values())
    if split in ("val", "test"):
        return exclude_leaks(dataset, trained_on, split)
    if split == "all" and (count := table["image"][table["digest"].isin(trained_on)].nunique()):
        log.warning("%d of these images were trained on, which inflates the scores.", count)
    return dataset


def _read_categories(run: RunDirectory, column: str) -> dict[str, str]:
    """A run stores none of its table's other columns, so the table is read again."""
    source = replace(run.read_source(), group_by=column)
    paths = [*source.data_paths, source.images, source.features, source.image_table]
    if missing := [path for path in paths if path and not path.exists()]:
        raise UserError(f"--group_by needs {missing[0]}, which is gone. Name the data with --data.")
    return read_dataset(source).get_categories()


def _write_records(
    directory: Path,
    run: RunDirectory,
    model: CaptionModel,
    source: DataSource,
    dataset: Dataset,
    split: str,
    weights: Path | None,
) -> None:
    from tfcap.encoders.pretrained import resolve_encoder
    from tfcap.records.features import encode_split
    from tfcap.records.preparation import write_split
    from tfcap.workflows.feature_checks import require_matching_features

    record = model.manifest.encoder
    encoder = resolve_encoder(model.settings, record, weights) if record else None
    if dataset.features is not None:
        dataset.require_grid(model.settings.model.grid_size)
        require_matching_features(run, dataset, get_image_directory(source), encoder)
    elif encoder is None:
        raise UserError(f"{run.path} was trained on precomputed features. Give --features too.")
    dataset.log_problems()
    dataset, features = encode_split(dataset, split, encoder, "float32")
    write_split(
        directory, split, dataset.get_split(split), features, model.vocabulary, model.settings
    )
