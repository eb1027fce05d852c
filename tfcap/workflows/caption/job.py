"""Captions the images under some paths, in constant memory."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from typing import Any

from tfcap.errors import UserError
from tfcap.images.files import walk_images
from tfcap.images.limits import ImageError
from tfcap.process.progress import create_progress_bar
from tfcap.storage.hashing import hash_json
from tfcap.storage.protected_files import read_metadata
from tfcap.workflows.caption.formats import CaptionRow, write_rows
from tfcap.workflows.caption.journal import Journal, ScoredCaptions, get_file_stamp, open_journal
from tfcap.workflows.caption.output_index import OutputIndex
from tfcap.workflows.captioner import Captioner

log = logging.getLogger(__name__)


@dataclass
class CaptionJob:
    paths: Sequence[Path]
    load_captioner: Callable[[], Captioner]  # not called if the journal has every image
    n_best: int
    show_progress: bool
    failure_count: int = 0

    def __post_init__(self) -> None:
        if not self.paths:
            raise UserError("Name the images or directories to caption.")
        advice = "Name image files or their directory."
        for path in self.paths:
            errors: list[OSError] = []
            if path.is_dir() and not any(walk_images(path, errors.append)):
                raise errors[0] if errors else UserError(f"{path} holds no images. {advice}")
        if not any(path.exists() for path in self.paths):
            raise UserError(f"{self.paths[0]} does not exist or is not accessible. {advice}")

    def iterate_rows(self) -> Iterator[CaptionRow]:
        count = sum(1 for _ in self._walk_paths(lambda _: None)) if self.show_progress else 0
        for image, _, captions in self._caption_images(self._walk_paths(self._log_error), count):
            yield from (CaptionRow(str(image), *caption) for caption in captions)

    def update_file(self, path: Path, model: list[Any]) -> None:
        """Atomically merges captions into `path`. `model` identifies the weights and the search."""
        with open_journal(path, hash_json([*model, self.n_best])[:16]) as journal:
            metadata, parent = read_metadata(path), path.parent.resolve()
            # It is stored relative to the file, so that both can move together.
            base_directory = (parent / metadata.get("base_directory", Path.cwd())).resolve()
            index = OutputIndex(
                journal.database, path, base_directory if base_directory.is_dir() else Path.cwd()
            )
            index.add_images(self._walk_paths(self._log_error))

            # A file without metadata has only its journal to show which model wrote it.
            model_key = hash_json(model)[:16]
            is_other_model = (
                metadata["model"] != model_key if metadata else journal.has_other_jobs()
            )
            if unnamed_count := index.count_unnamed_images():
                if is_other_model:
                    raise _create_mixed_models_error(
                        path, f"{unnamed_count} images that are not named"
                    )
                log.info("Keeping the rows of %d other images in %s.", unnamed_count, path)

            failure_count = self._fill_journal(journal, index)
            write_rows(
                path,
                self._merge_rows(path, journal, index, failure_count, is_other_model),
                {
                    "model": model_key,
                    "base_directory": os.path.relpath(index.base_directory, parent),
                },
            )

    def _fill_journal(self, journal: Journal, index: OutputIndex) -> int:
        """Captions the images that the journal lacks. Returns the number that failed."""

        def iterate_pending() -> Iterator[Path]:
            return (image for image in index.iterate_images() if not journal.find_captions(image))

        pending_count = sum(1 for _ in iterate_pending())
        if done_count := sum(1 for _ in index.iterate_images()) - pending_count:
            log.info("%d images have their captions, and %d are left.", done_count, pending_count)
        previous_failure_count = self.failure_count
        if pending_count:
            for entry in self._caption_images(iterate_pending(), pending_count):
                journal.add_captions(*entry)
        return self.failure_count - previous_failure_count

    def _merge_rows(
        self,
        path: Path,
        journal: Journal,
        index: OutputIndex,
        failure_count: int,
        is_other_model: bool,
    ) -> Iterator[CaptionRow]:
        """An image without a new caption keeps its previous rows."""
        missing_count = 0
        for image, previous_rows in index.iterate_entries():
            if image and (captions := journal.find_captions(image)):
                yield from (CaptionRow(index.get_name(image), *caption) for caption in captions)
                continue
            if previous_rows and is_other_model:
                raise _create_mixed_models_error(path, f"{image}, which has no new caption")
            missing_count += image is not None
            yield from previous_rows
        if (changed_count := missing_count - failure_count) > 0:
            message = "%d images changed or disappeared meanwhile. Run the same command again."
            log.warning(message, changed_count)
            self.failure_count += changed_count

    def _walk_paths(self, on_error: Callable[[OSError], None]) -> Iterator[Path]:
        for path in self.paths:
            yield from walk_images(path, on_error) if path.is_dir() else [path]

    def _log_error(self, error: OSError) -> None:
        log.warning("%s: %s", error.filename, error.strerror)
        self.failure_count += 1

    def _caption_images(
        self, images: Iterable[Path], count: int
    ) -> Iterator[tuple[Path, str, ScoredCaptions]]:
        """A file's stamp is taken before it is read, so that a concurrent change is detected."""
        stamped_images, inputs = tee((image, get_file_stamp(image)) for image in images)
        results = self.load_captioner().stream_n_best(image for image, _ in inputs)
        with create_progress_bar("Captioning", count, "images") as progress_bar:
            progress_bar.disable = progress_bar.disable or not self.show_progress
            for (image, stamp), result in zip(stamped_images, results, strict=True):
                if isinstance(result, ImageError):
                    log.warning("%s: %s", image, result)
                    self.failure_count += 1
                else:
                    yield image, stamp, list(result[: self.n_best])
                progress_bar.update()


def _create_mixed_models_error(path: Path, images: str) -> UserError:
    return UserError(
        f"{path} has captions from another model or search for {images}. They would be lost, or "
        "mixed with this model's. Choose another --out, or delete that file."
    )
