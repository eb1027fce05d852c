"""Caches each image's features by its content, so that no image is encoded twice."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfcap.encoders.base import IMAGE_BYTES
from tfcap.encoders.pretrained import PretrainedEncoder
from tfcap.errors import UserError
from tfcap.images.limits import ImageError
from tfcap.process.progress import create_progress_bar
from tfcap.records.full_batches import encode_in_full_batches
from tfcap.runtime.memory import translate_memory_error
from tfcap.storage.cache import CacheEntries, get_cache_directory
from tfcap.storage.hashing import hash_file


class FeatureCache(Mapping[str, np.ndarray]):
    """Maps the digest of an image file to its features under one encoder and precision."""

    def __init__(self, pretrained: PretrainedEncoder, precision: str) -> None:
        self._pretrained, self._precision = pretrained, precision
        self.key = pretrained.get_cache_key(precision)
        self._entries = CacheEntries(get_cache_directory() / f"features-{self.key}")

    def __getitem__(self, digest: str) -> np.ndarray:
        return np.frombuffer(self._entries[digest], "<f4")

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def fill(
        self,
        files: Mapping[str, Path],
        label: str,
        load_encoder: Callable[[], Callable] | None = None,
    ) -> dict[str, ImageError]:
        """Encodes the `files`, keyed by digest, that are not cached. Returns the unreadable ones.

        `load_encoder` replaces the method of that name, to reuse one encoder over several calls.
        """
        missing = {digest: path for digest, path in files.items() if digest not in self}
        if not missing:
            return {}
        failures, version = {}, self._pretrained.preprocessing_version
        with (
            self._entries.open_writer() as write_entry,  # first, so a read-only cache fails at once
            translate_memory_error("Encoding", "--image_size"),
        ):
            encode = (load_encoder or self.load_encoder)()
            with create_progress_bar(label, len(missing), "images") as progress:
                for digest, result in encode_in_full_batches(encode, missing, version):
                    if hash_file(missing[digest]) != digest:  # The entry would be of other content.
                        raise UserError(
                            f"{missing[digest]} changed just now. Run the same command again."
                        )
                    if isinstance(result, ImageError):
                        failures[digest] = result
                    else:
                        write_entry(digest, result.astype("<f4").tobytes())
                    progress.update()
        return failures

    def add_features(self, features: Mapping[str, np.ndarray]) -> None:
        if missing_digests := [digest for digest in features if digest not in self]:
            with self._entries.open_writer() as write_entry:
                for digest in missing_digests:
                    write_entry(digest, features[digest].tobytes())

    def load_encoder(self) -> Callable:
        encoder = self._pretrained.load(self._precision)
        return tf.function(encoder.encode_files, autograph=False).get_concrete_function(IMAGE_BYTES)
