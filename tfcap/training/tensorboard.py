"""Writes one TensorBoard event file per epoch, atomically.

`tf.summary` appends, so it would log an epoch twice after a resume.
"""

import re
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.image.metadata import create_summary_metadata
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util.tensor_util import make_tensor_proto

from tfcap.images.thumbnails import create_thumbnail
from tfcap.records.tfrecords import FOOTER_BYTES, Reference
from tfcap.runs.history import EpochRecord
from tfcap.settings import Settings, format_flag_value
from tfcap.storage.atomic_write import write_atomically

THUMBNAIL_SIZE = 320


class TensorBoardWriter:
    """Logs are often shared, so the `samples`' images and human captions need `log_images`."""

    def __init__(
        self,
        log_directory: Path,
        settings: Settings,
        samples: Sequence[Reference],
        image_paths: Mapping[str, Path],
    ) -> None:
        self._log_directory, self._settings = log_directory, settings
        self._samples = samples if settings.training.log_images else []
        self._image_paths = image_paths

    def has_epoch(self, epoch: int) -> bool:
        return self._get_event_path(epoch).exists()

    def write_history(self, history: Sequence[EpochRecord]) -> None:
        """Writes the event files that are missing or differ."""
        self._write_event(0, self._run_summary)
        for record in history:
            self._write_event(record.epoch, self._summarize_epoch(record))

    @cached_property
    def _run_summary(self) -> Summary:
        summary = _summarize_hyperparameters(self._settings)
        for number, sample in enumerate(self._samples, 1):
            if jpeg := create_thumbnail(self._image_paths.get(sample.image), THUMBNAIL_SIZE):
                metadata = create_summary_metadata(None, escape_markdown(sample.captions[0]))
                tensor = make_tensor_proto([b"%d" % THUMBNAIL_SIZE] * 2 + [jpeg])
                summary.value.add(tag=f"samples/{number}", metadata=metadata, tensor=tensor)
        return summary

    def _summarize_epoch(self, record: EpochRecord) -> Summary:
        summary = Summary()
        for name, value in record._asdict().items():
            if isinstance(value, float):
                summary.value.add(tag=name, simple_value=value)
        if record.samples:
            numbers = list(map(str, range(1, len(record.samples) + 1)))
            columns = [
                ["**Image**", *numbers],
                ["**Generated**", *map(escape_markdown, record.samples)],
            ]
            if self._samples:
                captions = (escape_markdown(sample.captions[0]) for sample in self._samples)
                columns.append(["**Human**", *captions])
            summary.MergeFrom(text_pb("samples/captions", list(zip(*columns, strict=True))))
        return summary

    def _get_event_path(self, step: int) -> Path:
        return self._log_directory / f"events.out.tfevents.{step:06d}.tfcap"

    def _write_event(self, step: int, summary: Summary) -> None:
        path = self._get_event_path(step)
        # The summary is the last field of the file's only record.
        serialized = summary.SerializeToString()
        if path.exists() and path.read_bytes()[:-FOOTER_BYTES].endswith(serialized):
            return
        event = Event(wall_time=time.time(), step=step, summary=summary)
        with write_atomically(path) as staged, tf.io.TFRecordWriter(str(staged)) as writer:
            writer.write(event.SerializeToString())


def _summarize_hyperparameters(settings: Settings) -> Summary:
    values = {
        name: format_flag_value(value) if isinstance(value, tuple) else value
        for name, value in settings.to_dict().items()
    }
    summary = hparams_pb(values, start_time_secs=0)
    data = summary.value[0].metadata.plugin_data  # A map's order would differ between processes.
    data.content = HParamsPluginData.FromString(data.content).SerializeToString(deterministic=True)
    return summary


def escape_markdown(caption: str) -> str:
    """Replaces ASCII punctuation with character references, as TensorBoard renders Markdown."""
    text = " ".join(caption.split())
    return re.sub(r"[!-/:-@\[-`{-~]", lambda match: f"&#{ord(match[0])};", text)
