"""Turns a data set into a run that is ready to train: vocabulary, records and manifest."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from tfcap.datasets.dataset import Dataset
from tfcap.datasets.image_lookup import get_image_directory
from tfcap.datasets.readers.cleaning import clean_rows
from tfcap.datasets.readers.rows import Row
from tfcap.datasets.source import DataSource
from tfcap.datasets.splits import SPLITS
from tfcap.encoders.pixels import PREPROCESSING_VERSION
from tfcap.encoders.pretrained import PretrainedEncoder, resolve_encoder
from tfcap.errors import UserError
from tfcap.records.distributed_encoding import encode_on_cluster
from tfcap.records.feature_cache import FeatureCache
from tfcap.records.features import encode_split
from tfcap.records.preparation import Features, build_vocabulary, write_split
from tfcap.records.tfrecords import Records
from tfcap.runs.continuation import build_other_data_error, has_data, require_same_model
from tfcap.runs.directory import RunDirectory
from tfcap.runs.inheritance import Inheritance, exclude_leaks, read_known_splits
from tfcap.runs.manifest import Manifest
from tfcap.runs.shards import verify_shards
from tfcap.runtime.cluster import Cluster
from tfcap.runtime.precision import choose_unscaled_precision
from tfcap.settings import Settings
from tfcap.storage.atomic_write import write_atomically
from tfcap.storage.hashing import hash_json
from tfcap.text.word_vectors import validate_word_vectors
from tfcap.workflows.feature_checks import confirm_encoder, require_matching_features
from tfcap.workflows.run_settings import update_settings

log = logging.getLogger(__name__)


@dataclass
class Preparation:
    run: RunDirectory
    source: DataSource
    dataset: Dataset
    settings: Settings
    parent: RunDirectory | None = None
    recipe: str | None = None
    encoder: PretrainedEncoder | None = None  # None for features of an unknown encoder

    def find_encoder(self, weights: Path | None, is_named: bool) -> None:
        """Precomputed features get an encoder only if it is named or inherited, and matches."""
        run, parent, dataset = self.run, self.parent, self.dataset
        origin = run if run.exists() else parent
        record = origin.read_manifest().encoder if origin else None
        if record and origin is parent:  # Only an existing run keeps an older preprocessing.
            record = replace(record, preprocessing_version=PREPROCESSING_VERSION)
        if dataset.features is None:
            if parent and origin is parent and not record:
                raise UserError(
                    f"{parent.path} was trained on precomputed features of an unknown encoder. "
                    "Give --features that were made in the same way."
                )
            self.encoder = resolve_encoder(self.settings, record, weights)
            return
        is_needed = is_named or weights or (record and origin is parent)
        encoder = resolve_encoder(self.settings, record, weights) if is_needed else None
        image_directory = get_image_directory(self.source)
        if parent and origin is parent:
            is_confirmed = require_matching_features(parent, dataset, image_directory, encoder)
        else:
            is_confirmed = bool(encoder and confirm_encoder(dataset, image_directory, encoder))
        self.encoder = encoder if is_confirmed else None

    def encode_on_cluster(self, cluster: Cluster) -> None:
        """All workers fill the chief's cache, where `write_run` then finds the features."""
        if cluster.size == 1 or self.source.features or cluster.run_on_chief(self.run.exists):
            return
        assert self.encoder
        for split, precision in cluster.run_on_chief(self._choose_precisions).items():
            cache = FeatureCache(self.encoder, precision)
            encode_on_cluster(cluster, cache, self.dataset.get_paths_by_digest(split), split)

    def write_run(self) -> None:
        """Writes what is missing or corrupt. A run of other data or settings stays unchanged."""
        training = self.settings.training.resolve_schedule(len(self.dataset.get_split("train")))
        self.settings = self.settings._replace(training=training)
        if self.run.exists():
            self._continue_run()
            return
        if vectors := self.settings.model.word_vectors:
            validate_word_vectors(Path(vectors).expanduser(), self.settings.model.embedding_size)
        inheritance = Inheritance.from_parent(self.parent) if self.parent else None
        self._write_files(self.dataset, inheritance)

    def _continue_run(self) -> None:
        run = self.run
        require_same_model(run, self.settings)
        if not has_data(run, self.dataset):
            if not (_is_prepared(run) and _differs_only_by_cleaning(run, self.dataset)):
                raise build_other_data_error(run)
            log.warning("%s keeps its stored captions, some of which tfcap now cleans.", run.path)
        update_settings(run, self.settings)
        manifest = run.read_manifest()
        if self.encoder and self.encoder.record != manifest.encoder:  # moved, or newly confirmed
            run.write_manifest(replace(manifest, encoder=self.encoder.record))
        if not _is_prepared(run):
            log.info("%s is incomplete or damaged. Preparing it again.", run.path)
            inheritance = (
                Inheritance.find(run, manifest.parent, self.parent) if manifest.parent else None
            )
            self._write_files(self.dataset.exclude_images(manifest.undecodable), inheritance)

    def _write_files(self, dataset: Dataset, inheritance: Inheritance | None) -> None:
        run, settings = self.run, self.settings
        decodable, features = self._encode_splits(dataset)
        undecodable = sorted(set(dataset.table["digest"]) - set(decodable.table["digest"]))
        if undecodable and run.exists():
            raise UserError(
                f"{run.path} was made with the images just skipped. Choose another --out."
            )
        used = decodable
        if inheritance:
            for split in ("val", "test"):
                used = exclude_leaks(used, inheritance.trained_on, split)
        vocabulary = build_vocabulary(run, used.get_split("train"), settings, inheritance)
        with write_atomically(run.records) as staged:
            max_lengths = {
                split: write_split(
                    staged, split, used.get_split(split), features[split], vocabulary, settings
                )
                for split in SPLITS
            }
            if not run.exists():  # The manifest comes first: it marks the other files as tfcap's.
                manifest = Manifest(
                    settings,
                    source=self.source.to_record(),
                    data_fingerprint=decodable.compute_fingerprint(),
                    vocabulary_fingerprint=hash_json(vocabulary.words),
                    encoder=self.encoder.record if self.encoder else None,
                    feature_size=features["train"][used.get_split("train")["digest"].iloc[0]].size,
                    max_words=max(
                        max_lengths["train"], inheritance.max_words if inheritance else 0
                    ),
                    undecodable=undecodable,
                    parent=self.parent.get_parent_record() if self.parent else None,
                    recipe=self.recipe,
                )
                run.write_manifest(manifest)
            if inheritance:
                inheritance.write_to(run)
            run.write_splits(
                {name: sorted(set(decodable.get_split(name)["digest"])) for name in SPLITS}
            )
            run.write_vocabulary(vocabulary.words)
        sizes = ", ".join(f"{size} {split}" for split, size in used.count_images_by_split().items())
        log.info("Prepared %s images and %d words.", sizes, len(vocabulary.words))

    def _encode_splits(self, dataset: Dataset) -> tuple[Dataset, dict[str, Features]]:
        """Returns the data set without undecodable images, and each split's features."""
        dataset.log_problems()
        if unused_count := dataset.table["image"][dataset.table["split"].isna()].nunique():
            log.info("%d images are in no split, and are not used.", unused_count)
        features = {}
        for split, precision in self._choose_precisions().items():
            dataset, features[split] = encode_split(dataset, split, self.encoder, precision)
        return dataset, features

    def _choose_precisions(self) -> dict[str, str]:
        """Held-out images are encoded as in the export, so that their scores are the export's."""
        training_precision = choose_unscaled_precision(self.settings.training.precision)
        return dict.fromkeys(SPLITS, "float32") | {"train": training_precision}


def prepare_locked_run(
    run: RunDirectory,
    source: DataSource,
    dataset: Dataset,
    settings: Settings,
    *,
    encoder_weights: Path | None = None,
    is_encoder_named: bool = False,
) -> None:
    preparation = Preparation(run, source, dataset, settings)
    preparation.find_encoder(encoder_weights, is_encoder_named)
    preparation.write_run()


def continue_from_records(run: RunDirectory, settings: Settings) -> None:
    if not _is_prepared(run):
        raise UserError(f"{run.path} is incomplete or damaged. Name its data with --data.")
    update_settings(run, settings)


def _is_prepared(run: RunDirectory) -> bool:
    if run.read_manifest().parent and not (run.weights.exists() or Inheritance.read_from(run)):
        return False
    has_records = all(verify_shards(run.records, split) for split in SPLITS)
    return has_records and run.has_vocabulary() and bool(run.read_splits())


def _differs_only_by_cleaning(run: RunDirectory, dataset: Dataset) -> bool:
    """A run of format 1 may have stored markup or placeholders, which its data no longer yields."""
    stored = [
        Row(reference.image, caption, "", split)
        for split in SPLITS
        for reference in Records(run.records, split).iterate_references()
        for caption in reference.captions
    ]
    cleaned = [row for row in clean_rows(stored) if isinstance(row, Row)]
    table = dataset.exclude_images(run.read_manifest().undecodable).table.dropna(subset="split")
    return (
        cleaned != stored
        and set(table["digest"]) <= read_known_splits(run).keys()
        and sorted((row.image, row.caption, row.split) for row in cleaned)
        == sorted(zip(table["image"], table["caption"], table["split"], strict=True))
    )
