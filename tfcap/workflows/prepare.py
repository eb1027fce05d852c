"""`tfcap prepare`: validates the arguments, reads the data, and prepares a run for training."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from tfcap.datasets.dataset import Dataset, read_dataset
from tfcap.datasets.source import DataSource
from tfcap.errors import UserError
from tfcap.runs.continuation import require_same_model
from tfcap.runs.directory import RunDirectory
from tfcap.runs.inheritance import list_trained_images, read_known_splits
from tfcap.runs.lineage import validate_parent
from tfcap.runtime.configuration import configure_runtime
from tfcap.runtime.tf_config import read_membership
from tfcap.settings import SETTING_FIELDS
from tfcap.settings.recipes import get_recipe_name
from tfcap.workflows.arguments import (
    READER_OPTIONS,
    PathLike,
    parse_path_argument,
    parse_run_argument,
    partition_options,
)
from tfcap.workflows.boundary import define_workflow
from tfcap.workflows.results import RunResult
from tfcap.workflows.run_settings import resolve_settings
from tfcap.workflows.sources import build_data_source, require_separate_output

if TYPE_CHECKING:
    from tfcap.runtime.cluster import Cluster


class PreparedRun(NamedTuple):
    run: RunDirectory
    dataset: Dataset | None  # None if the run continues from its records alone
    cluster: Cluster


@define_workflow
def prepare_dataset(data: Any, out: PathLike, **options: Any) -> RunResult:
    """Encodes the images, builds the vocabulary and writes the records. See `train_model`."""
    with open_prepared_run(data, out, **options) as prepared:
        return RunResult(prepared.run.path)


@contextmanager
def open_prepared_run(
    data: Any,
    out: PathLike,
    config: PathLike | None = None,
    init_from: PathLike | None = None,
    encoder_weights: PathLike | None = None,
    **options: Any,
) -> Iterator[PreparedRun]:
    """Yields the run, prepared and locked. The fast checks come first, before any write."""
    reader_options, given = partition_options(options, READER_OPTIONS, SETTING_FIELDS)
    membership, weights = read_membership(), parse_path_argument("encoder_weights", encoder_weights)
    run = parse_run_argument("out", out)
    run.require_usable()
    parent = None if init_from is None else parse_run_argument("init_from", init_from)
    if parent:
        validate_parent(run, parent)
    settings = resolve_settings(run, parent, config, given)
    if run.exists():
        require_same_model(run, settings)

    source = dataset = None
    if data is not None or reader_options or not run.exists():
        source = build_data_source(data, reader_options)
        require_separate_output(source, run.path)
        dataset = _read_trainable_dataset(source, run, parent)
        dataset.require_grid(settings.model.grid_size)

    configure_runtime()
    from tfcap.runtime.cluster import join_cluster
    from tfcap.workflows.preparation import Preparation, continue_from_records

    preparation = None
    if source and dataset:
        recipe = get_recipe_name(str(config or "default"))
        preparation = Preparation(run, source, dataset, settings, parent, recipe)
        preparation.find_encoder(weights, is_named="encoder" in given)
    with join_cluster(membership) as cluster, ExitStack() as lock:
        cluster.run_on_chief(lambda: lock.enter_context(run.acquire_lock()))
        if preparation:
            preparation.encode_on_cluster(cluster)
            cluster.run_on_chief(preparation.write_run)
        else:
            cluster.run_on_chief(lambda: continue_from_records(run, settings))
        yield PreparedRun(run, dataset, cluster)


def _read_trainable_dataset(
    source: DataSource, run: RunDirectory, parent: RunDirectory | None
) -> Dataset:
    """An image that the run or an ancestor has used keeps its split."""
    trained_on = dict.fromkeys(list_trained_images(parent), "train") if parent else {}
    inherited_splits = read_known_splits(parent) | trained_on if parent else {}
    dataset = read_dataset(source, inherited_splits | read_known_splits(run))
    if parent and dataset.table["digest"].isin(trained_on).all() and dataset.get_split("val").empty:
        raise UserError(
            f"{parent.path} was trained on all of these images, so none is left to validate and "
            "test on. Add new images, or define the splits in a `split` column."
        )
    dataset.require_trainable()
    return dataset
