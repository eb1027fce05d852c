"""Divides encoding among the workers of a cluster, and collects it in the chief's cache."""

import functools
import logging
from collections.abc import Mapping
from pathlib import Path

from tfcap.errors import UserError
from tfcap.records.feature_cache import FeatureCache
from tfcap.runtime.cluster import Cluster

log = logging.getLogger(__name__)

IMAGES_PER_ROUND = 512  # for each worker


def encode_on_cluster(
    cluster: Cluster, cache: FeatureCache, files: Mapping[str, Path], split: str
) -> None:
    """Skips unreadable images, which the chief then finds and reports."""
    chief_key, missing = cluster.run_on_chief(
        lambda: (cache.key, [digest for digest in files if digest not in cache])
    )
    if chief_key != cache.key or not files.keys() >= set(missing):
        raise UserError(
            "This worker has other images or another encoder than the chief. Copy them."
        )
    assigned = missing[cluster.rank :: cluster.size]
    load_encoder = functools.cache(cache.load_encoder)
    starts = range(0, len(missing[:: cluster.size]), IMAGES_PER_ROUND)  # the same on all workers
    for round_number, start in enumerate(starts, 1):
        digests = assigned[start : start + IMAGES_PER_ROUND]
        label = f"Encoding {split}, round {round_number}/{len(starts)}"
        cache.fill({digest: files[digest] for digest in digests}, label, load_encoder)
        results = cluster.gather({digest: cache[digest] for digest in digests if digest in cache})
        if cluster.is_chief:
            for worker_features in results[1:]:
                cache.add_features(worker_features)
    if missing:
        log.info("This worker took %d of the %d new %s images.", len(assigned), len(missing), split)
