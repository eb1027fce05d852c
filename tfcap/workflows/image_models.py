"""The two models behind `Captioner`: a run directory with its encoder, and an export."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from tfcap.encoders.base import IMAGE_BYTES
from tfcap.encoders.pretrained import resolve_encoder
from tfcap.encoders.streaming import BatchFunction, map_images
from tfcap.errors import UserError
from tfcap.images.files import ImageLike
from tfcap.images.limits import ImageError
from tfcap.models.caption_model import SEARCH_SIZES, CaptionModel
from tfcap.runs.directory import RunDirectory
from tfcap.runtime.memory import translate_memory_error
from tfcap.text.tokens import FIRST_WORD

type TokenMaps = tuple[list[str], np.ndarray]


class ImageModel(ABC):
    preprocessing_version: int

    def map_images[Result](
        self, function: BatchFunction[Result], images: Iterable[ImageLike]
    ) -> Iterator[Result | ImageError]:
        with translate_memory_error("Captioning", f"{SEARCH_SIZES}, or the size of the images"):
            yield from map_images(function, images, self.preprocessing_version)

    def search_n_best(self, image_bytes: tf.Tensor) -> Iterator[list[tuple[str, float]]]:
        """Yields each image's captions with their scores, best first."""
        for texts, scores in zip(*map(np.asarray, self._run_search(image_bytes)), strict=True):
            best, *others = zip(map(bytes.decode, texts), scores.tolist(), strict=True)
            yield [best, *(other for other in others if other[0])]  # A beam may not be full.

    @abstractmethod
    def _run_search(self, image_bytes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns captions and scores, each [batch, n]."""

    @abstractmethod
    def build_attention_function(self) -> BatchFunction[TokenMaps]: ...


class RunModel(ImageModel):
    def __init__(
        self, run: RunDirectory, encoder_weights: Path | None, search_settings: Mapping[str, Any]
    ) -> None:
        self._model = model = CaptionModel.load(run, **search_settings)
        if not (record := model.manifest.encoder):
            _refuse_model_without_encoder(run.path)
        pretrained = resolve_encoder(model.settings, record, encoder_weights)
        # The search's graph is built on another core while the encoder loads.
        Thread(target=self._warm_up_search).start()
        encoder = pretrained.load(model.precision)
        self._encode = tf.function(encoder.encode_files, [IMAGE_BYTES], autograph=False)
        self.preprocessing_version = record.preprocessing_version

    def _warm_up_search(self) -> None:
        with suppress(tf.errors.ResourceExhaustedError, MemoryError):  # The first use reports it.
            self._model.search_n_best(tf.zeros([1, *self._model.manifest.feature_layout.shape]))

    def _run_search(self, image_bytes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self._model.search_n_best(self._encode(image_bytes))

    def build_attention_function(self) -> BatchFunction[TokenMaps]:
        model = self._model

        def compute_maps(image_bytes: tf.Tensor) -> Iterator[TokenMaps]:
            features = self._encode(image_bytes)
            tokens = model.search_hypotheses(features).tokens[:, 0]  # [batch, time]
            maps = tf.cast(model.compute_attention_maps(features, tokens), tf.float32).numpy()
            for token_ids, image_maps in zip(tokens.numpy(), maps, strict=True):
                is_word = token_ids >= FIRST_WORD
                (texts,) = model.vocabulary.decode_by_token([token_ids[is_word]])
                yield texts, image_maps[is_word]

        return compute_maps


class ExportedModel(ImageModel):
    def __init__(self, directory: Path) -> None:
        if set(str(directory)) & set("[*?"):
            raise UserError(
                f"TensorFlow reads [, * and ? in {directory} as a pattern. Rename the directory."
            )
        try:
            self._export = tf.saved_model.load(str(directory))  # It owns the variables.
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError from error
        except (OSError, tf.errors.OpError) as error:
            raise UserError(f"{directory} is damaged. Copy or export it again.") from error
        if "from_features" not in self._export.signatures:
            raise UserError(
                f"{directory} is not tfcap's. Name a directory that `tfcap export` wrote."
            )
        if "n_best" not in self._export.signatures:
            _refuse_model_without_encoder(directory)
        # Exports of version 1 do not record it.
        self.preprocessing_version = int(getattr(self._export, "preprocessing_version", 1))

    def _run_search(self, image_bytes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        outputs = self._export.signatures["n_best"](image_bytes=image_bytes)
        return outputs["captions"], outputs["scores"]

    def build_attention_function(self) -> NoReturn:
        raise UserError("An export has no attention maps. Load its run directory instead.")


def _refuse_model_without_encoder(directory: Path) -> NoReturn:
    raise UserError(
        f"{directory} was trained on ready-made features, so it cannot read images. "
        "Train it with --encoder and the images, or call its export's from_features."
    )
