"""tfcap's side of each comparison, through the code that its commands call."""

from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.timing import Task
from tfcap.encoders.base import IMAGE_BYTES
from tfcap.encoders.pretrained import PretrainedEncoder
from tfcap.models.caption_model import CaptionModel
from tfcap.records.full_batches import encode_in_full_batches
from tfcap.records.statistics import SplitStatistics
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import BUNDLED_RUN
from tfcap.settings import Settings
from tfcap.training.loop import train_epoch
from tfcap.training.schedule import Stage
from tfcap.training.trainer import Trainer
from tfcap.workflows.captioner import Captioner


def create_trainer(settings: Settings, directory: Path, vocabulary_size: int) -> Trainer:
    records = Records(directory, "train")
    return Trainer(settings, records, SplitStatistics.from_records(records, vocabulary_size))


def build_epoch(settings: Settings, directory: Path, vocabulary_size: int) -> Task:
    trainer = create_trainer(settings, directory, vocabulary_size)
    return lambda: train_epoch(trainer, Stage(0, bool(settings.training.self_critical_epochs)))


def build_python_search(requests: list[np.ndarray], search: dict) -> Task:
    model = CaptionModel.load(BUNDLED_RUN, **search)
    return lambda: [
        text for batch in requests for text in _decode_captions(model.search_n_best(batch)[0][:, 0])
    ]


def build_export_search(requests: list[np.ndarray], export: Path) -> Task:
    """Runs the SavedModel in a session, as TensorFlow Serving does."""
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        served = tf.compat.v1.saved_model.load(session, ["serve"], str(export))
    signature = served.signature_def["from_features"]
    caption, features = signature.outputs["caption"].name, signature.inputs["features"].name
    call = session.make_callable(caption, [features])
    return lambda: [text for batch in requests for text in _decode_captions(call(batch))]


def _decode_captions(captions: tf.Tensor | np.ndarray) -> list[str]:
    return [caption.decode() for caption in np.asarray(captions)]


def build_encoding(name: str, files: list[Path], precision: str) -> Task:
    encode = tf.function(
        PretrainedEncoder.find(name).load(precision).encode_files, [IMAGE_BYTES], autograph=False
    )
    by_name = {str(file): file for file in files}
    return lambda: np.stack([features for _, features in encode_in_full_batches(encode, by_name)])


def build_captioning(model: Path, files: list[Path]) -> Task:
    return partial(Captioner.load(model).caption, files)
