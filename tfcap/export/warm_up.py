"""Warm-up requests, which TensorFlow Serving replays before it accepts real ones."""

from collections.abc import Iterable
from pathlib import Path

import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

WARM_UP_FILE = Path("assets.extra", "tf_serving_warmup_requests")
IMAGE_SHAPE = 480, 640, 3


def write_warm_up_requests(export: Path, signatures: Iterable[str], features: tf.Tensor) -> None:
    """Writes a batch of one per signature. The image is synthetic, because exports are shared."""
    gradient = tf.broadcast_to(tf.linspace(0.0, 255.0, IMAGE_SHAPE[1])[:, None], IMAGE_SHAPE)
    image = tf.io.encode_jpeg(tf.cast(gradient, tf.uint8))
    (export / WARM_UP_FILE).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(export / WARM_UP_FILE)) as writer:
        for name in signatures:
            key, value = (
                ("features", features) if name == "from_features" else ("image_bytes", image)
            )
            log = PredictionLog()
            log.predict_log.request.model_spec.signature_name = name
            log.predict_log.request.inputs[key].CopyFrom(tf.make_tensor_proto(value[None]))
            writer.write(log.SerializeToString())
