"""An export as TensorFlow Serving holds it: in a session, warmed up by its warm-up requests.

This runs in the environment `server`, which has the server's TensorFlow and no tfcap.
"""

import io
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

THREAD_COUNT, REQUEST_COUNT = 8, 2_000


class ServingSession:
    def __init__(self, export):
        self.session = tf.compat.v1.Session(graph=tf.Graph())
        with self.session.graph.as_default():
            self.graph = tf.compat.v1.saved_model.load(self.session, ["serve"], str(export))
        self.signatures = {
            name: signature
            for name, signature in self.graph.signature_def.items()
            if not name.startswith("__")
        }
        records = tf.data.TFRecordDataset(
            str(Path(export, "assets.extra/tf_serving_warmup_requests"))
        )
        self.warm_up = [PredictionLog.FromString(r.numpy()).predict_log.request for r in records]
        for request in self.warm_up:
            inputs = {key: tf.make_ndarray(proto) for key, proto in request.inputs.items()}
            self.predict(request.model_spec.signature_name, **inputs)

    def predict(self, name, **inputs):
        signature = self.signatures[name]
        feeds = {signature.inputs[key].name: value for key, value in inputs.items()}
        outputs = self.session.run({key: o.name for key, o in signature.outputs.items()}, feeds)
        return {key: value.tolist() for key, value in outputs.items()}

    def send_request(self, request):
        """Takes a signature's name and its one input. Returns the outputs or the error."""
        name, value = request
        (key,) = self.signatures[name].inputs
        try:
            return self.predict(name, **{key: value})
        except tf.errors.InvalidArgumentError as error:
            return {"error": error.message}

    def generate_features(self, count):
        sizes = self.signatures["from_features"].inputs["features"].tensor_shape.dim
        return np.random.default_rng(count).normal(size=[count, *(s.size for s in sizes[1:])])


def build_string_array(contents):
    return np.array(contents, object)  # As plain bytes, NumPy would strip their trailing zeros.


def convert_image(contents, image_format):
    Image.open(io.BytesIO(contents)).convert("RGB").save(file := io.BytesIO(), image_format)
    return file.getvalue()


def build_mixed_requests(served, images):
    """Returns requests that run the encoder, and requests that do not."""
    files = [
        *images[:2],
        *(convert_image(images[2], image_format) for image_format in ("PNG", "WEBP", "GIF", "BMP")),
    ]
    encoder_requests = [("serving_default", build_string_array([file])) for file in files]
    encoder_requests += [
        ("n_best", build_string_array(images[:2])),
        ("serving_default", build_string_array(images[1:4])),
    ]
    cheap_requests = [("from_features", served.generate_features(count)) for count in (0, 1, 2, 3)]
    cheap_requests += [
        ("n_best", build_string_array([])),
        ("serving_default", build_string_array([images[0], b"a text"])),
    ]
    return encoder_requests, [
        *cheap_requests,
        ("serving_default", build_string_array([images[0][:200]])),
    ]


def count_changed_responses(served, requests, weights=None, count=REQUEST_COUNT):
    """Counts the responses to concurrent requests that differ from the serial responses."""
    expected = list(map(served.send_request, requests))
    indices = random.Random(0).choices(range(len(requests)), weights, k=count)

    def is_changed(index):
        return served.send_request(requests[index]) != expected[index]

    with ThreadPoolExecutor(THREAD_COUNT) as threads:
        return sum(threads.map(is_changed, indices))
