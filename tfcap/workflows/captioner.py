"""The Python API for captioning images with a run directory or an export."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from PIL import Image

from tfcap.errors import UserError, suggest_name
from tfcap.images.files import ImageLike
from tfcap.images.limits import ImageError
from tfcap.runs.directory import BUNDLED_RUN, RunDirectory
from tfcap.runs.exports import find_export
from tfcap.runtime.configuration import configure_runtime, require_original_process
from tfcap.settings import SEARCH_SETTINGS
from tfcap.storage.remote import parse_path
from tfcap.workflows.boundary import define_workflow

if TYPE_CHECKING:
    from tfcap.workflows.image_models import ImageModel


class Caption(NamedTuple):
    text: str
    score: float  # higher is better; its meaning depends on the search


class AttentionMaps(NamedTuple):
    tokens: list[str]  # each with the space before it, so they concatenate to the caption
    maps: np.ndarray  # [tokens, side, side] over the upright image; each map sums to 1


class Captioner:
    """Captions file paths, encoded bytes, binary files, Pillow images and NumPy arrays.

    >>> captioner = Captioner.load("runs/birds")
    >>> captioner.caption(["a.jpg", jpeg_bytes, pil_image, array])
    """

    def __init__(self, model: ImageModel) -> None:
        self._model = model

    @classmethod
    @define_workflow
    def load(
        cls,
        model: str | os.PathLike | None = None,
        encoder_weights: str | os.PathLike | None = None,
        **search_settings: Any,
    ) -> Self:
        """Loads a run directory, an export, or the newest export in a directory of versions.

        The default is the bundled model. It and any run also take search settings, such as
        `beam_size`, and `encoder_weights`, the directory of the encoder's weights.
        """
        if name := min(search_settings.keys() - SEARCH_SETTINGS, default=None):
            raise UserError(
                f"There is no search setting {name}. {suggest_name(name, SEARCH_SETTINGS)}"
            )
        path = BUNDLED_RUN.path if model is None else parse_path(model)
        is_run = RunDirectory(path).exists()
        if not is_run and (search_settings or encoder_weights):
            raise UserError(
                f"{path} is no run directory, and an export's search and encoder are fixed."
            )
        directory = path if is_run else find_export(path)
        configure_runtime()
        from tfcap.workflows.image_models import ExportedModel, RunModel

        if not is_run:
            return cls(ExportedModel(directory))
        weights = Path(encoder_weights) if encoder_weights else None
        return cls(RunModel(RunDirectory(directory), weights, search_settings))

    def caption(self, images: Iterable[ImageLike]) -> list[str]:
        """Returns a caption for each image. Raises `ImageError` for the first unreadable one."""
        return [caption.text for caption in _collect_results(self.stream, images)]

    def stream(self, images: Iterable[ImageLike]) -> Iterator[Caption | ImageError]:
        """Yields each image's caption and score when it is ready, or the error that it caused."""
        for result in self.stream_n_best(images):
            yield result if isinstance(result, ImageError) else result[0]

    def stream_n_best(self, images: Iterable[ImageLike]) -> Iterator[list[Caption] | ImageError]:
        """Like `stream`, but yields all hypotheses of the search: its beam, or its samples."""
        for result in self._map_images(self._model.search_n_best, images):
            yield result if isinstance(result, ImageError) else list(map(Caption._make, result))

    def compute_attention_maps(self, images: Iterable[ImageLike]) -> list[AttentionMaps]:
        """Returns the attention weights of each token of each image's caption.

        Requires a run directory whose model has attention.
        """
        stream = functools.partial(self._map_images, self._model.build_attention_function())
        return list(map(AttentionMaps._make, _collect_results(stream, images)))

    def _map_images(self, function: Callable, images: Iterable[ImageLike]) -> Iterator[Any]:
        _require_collection(images)
        require_original_process()
        return self._model.map_images(function, images)


def _collect_results[Result](
    stream: Callable[[Iterable[ImageLike]], Iterator[Result | ImageError]],
    images: Iterable[ImageLike],
) -> list[Result]:
    """Raises the first `ImageError`, with the image's path or index."""
    _require_collection(images)
    names, results = [], []

    def record_names() -> Iterator[ImageLike]:  # lazily, as `images` may reuse one object
        for index, image in enumerate(images):
            names.append(image if isinstance(image, str | os.PathLike) else f"images[{index}]")
            yield image

    for index, result in enumerate(stream(record_names())):
        if isinstance(result, ImageError):
            raise ImageError(f"{names[index]}: {result}")
        results.append(result)
    return results


def _require_collection(images: Any) -> None:
    """Iterating over a single image would give its characters, lines or rows."""
    is_single_array = isinstance(images, np.ndarray) and images.ndim in (2, 3)
    is_single_file = isinstance(images, str | bytes | os.PathLike) or hasattr(images, "readline")
    if is_single_array or is_single_file or isinstance(images, Image.Image):
        raise TypeError("Expected a list of images. Pass one image as [image].")
