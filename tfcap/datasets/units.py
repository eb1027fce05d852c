"""Joins images into units, which a split never separates: one patient, study, group or photo."""

import re
from collections.abc import Sequence
from posixpath import splitext

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tfcap.datasets.copy_names import find_source_names
from tfcap.datasets.groups import canonicalize_identifier
from tfcap.datasets.image_names import is_image_name
from tfcap.images.patients import read_patient_identity

# An inferred link between nearly all images is an artifact: an anonymizer's constant, a template.
MAX_INFERRED_FRACTION, MAX_SMALL_CLUSTER_SIZE = 0.9, 4
# A value that many groups share is no identifier: a trial's name, or a visit's number.
MAX_SHARING_GROUP_FRACTION, MAX_SHARING_GROUP_COUNT = 1 / 3, 2
# The split must not depend on whether `--images` names this directory or its parent.
IMAGE_DIRECTORY = re.compile(r"^((data|images?|imgs?|photos?|pictures?)/)+", re.IGNORECASE)


def assign_units(
    table: pd.DataFrame, use_dicom_patients: bool, compare_pixels: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Returns `table` with the columns `unit` and `unit_name`, and warnings about ignored links."""
    rows = table.drop_duplicates(["image", "key", "group", "identifiers"])
    files = rows.dropna(subset="path").drop_duplicates("digest").set_index("digest")["path"]
    source_names = find_source_names(rows["local_name"].unique())
    source_names = {name: name for name in source_names.values()} | source_names
    inferred = {"named as copies of one photo": rows["local_name"].map(source_names)}
    patients = rows["digest"].map(files.map(read_patient_identity) if use_dicom_patients else {})
    inferred["of one patient by their DICOM headers"] = patients
    if compare_pixels and len(files):
        inferred["nearly identical"] = rows["digest"].map(_label_copies(files))

    warnings = []
    for description, labels in inferred.items():
        if count := _count_dominant_cluster(labels, rows["digest"]):
            inferred[description] = labels.where(labels != labels.mode()[0])
            warnings.append(
                f"{count} images, nearly all, are {description}. The splits ignore that, so the "
                "scores may be too high. Name the groups with --group_column."
            )
    photos, patients, *_ = inferred.values()
    groups = rows["group"].map(canonicalize_identifier, na_action="ignore")
    keys = rows["key"].map(canonicalize_identifier, na_action="ignore")
    identifiers = []
    for column, labels in _tabulate_identifiers(rows["identifiers"]).items():
        if _is_shared_by_many_groups(labels, groups):
            warnings.append(
                f"Many groups share one value of the column {column}, so the splits ignore it. "
                "To split by it, name it with --group_column."
            )
        else:
            identifiers.append(labels)
    links = [rows["image"], rows["digest"], groups, keys, *identifiers, *inferred.values()]
    units = find_components(links)

    photo_names = photos.astype(object).fillna(rows["local_name"]).map(_normalize_file_name)
    studies = keys.where(rows["key"] != rows["where"])  # A line number changes with the row order.
    names = _choose_unit_names(units, [groups, *identifiers, patients, studies, photo_names])
    table = table.assign(unit=table["image"].map(dict(zip(rows["image"], units, strict=True))))
    return table.assign(unit_name=table["unit"].map(names)), warnings


def find_components(labelings: Sequence[pd.Series]) -> np.ndarray:
    """Numbers the sets of rows that share a label in one of `labelings`, transitively."""
    edges = []
    for labels in labelings:
        codes = pd.factorize(labels)[0]  # -1 for a missing label
        (rows,) = np.nonzero(codes >= 0)
        first_rows = rows[np.unique(codes[rows], return_index=True)[1]]
        edges.append(np.stack([rows, first_rows[codes[rows]]]))
    return _connect_nodes(np.concatenate(edges, axis=1), len(labelings[0]))


def _connect_nodes(edges: np.ndarray, node_count: int) -> np.ndarray:
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), (node_count, node_count))
    return connected_components(graph, directed=False)[1]


def _tabulate_identifiers(identifiers: pd.Series) -> pd.DataFrame:
    """Returns the canonical values of `Row.identifiers`, with a column for each name."""
    table = pd.DataFrame(list(map(dict, identifiers)), identifiers.index, dtype=object)
    return table.sort_index(axis="columns").map(canonicalize_identifier, na_action="ignore")


def _is_shared_by_many_groups(labels: pd.Series, groups: pd.Series) -> bool:
    limit = max(MAX_SHARING_GROUP_FRACTION * groups.nunique(), MAX_SHARING_GROUP_COUNT)
    return bool((groups.groupby(labels).nunique() > limit).any())


def _label_copies(files: pd.Series) -> pd.Series:
    """Returns a label for each digest in the index of `files`, shared by the copies of a photo."""
    from tfcap.datasets.copies import find_copies  # scipy.spatial is slow to import.

    digests = [digest for pair in find_copies(files.to_dict()) for digest in pair]
    edges = files.index.get_indexer(pd.Index(digests)).reshape(-1, 2).T
    return pd.Series(_connect_nodes(edges, len(files)), files.index)


def _count_dominant_cluster(labels: pd.Series, digests: pd.Series) -> int:
    """Returns the size of the cluster that holds nearly all images, or 0."""
    count = max(digests.groupby(labels).nunique(), default=0)
    limit = max(MAX_INFERRED_FRACTION * digests.nunique(), MAX_SMALL_CLUSTER_SIZE)
    return count if count > limit else 0


def _normalize_file_name(name: str) -> str:
    return IMAGE_DIRECTORY.sub("", splitext(name)[0] if is_image_name(name) else name).casefold()


def _choose_unit_names(units: np.ndarray, labelings: Sequence[pd.Series]) -> dict[int, str]:
    """Names each unit by its shortest label in the first of `labelings` that has one.

    A patient's next image, or a copy with a longer or later name, leaves that name unchanged.
    """
    names: dict[int, str] = {}
    for labels in reversed(labelings):
        is_labeled = labels.notna().to_numpy()
        pairs = zip(units[is_labeled].tolist(), labels[is_labeled], strict=True)
        names.update(sorted(pairs, key=lambda pair: (len(pair[1]), pair[1]), reverse=True))
    return names
