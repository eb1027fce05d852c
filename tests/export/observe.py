"""Prints as JSON what the tests check of an export in the server's session.

Usage: observe.py EXPORT INVALID_DIRECTORY [IMAGE...]
"""

import json
import re
import resource
import sys
from importlib.util import find_spec
from pathlib import Path

import tensorflow as tf
from session import (
    ServingSession,
    build_mixed_requests,
    build_string_array,
    count_changed_responses,
)

CONCURRENT_REQUEST_COUNT = 500  # The serving benchmark sends more.


def describe_tensors(signature):
    return {
        key: [tf.as_dtype(info.dtype).name, *(dim.size for dim in info.tensor_shape.dim)]
        for key, info in sorted({**signature.inputs, **signature.outputs}.items())
    }


def observe_graph(served):
    functions = served.graph.graph_def.library.function
    nodes = [*served.graph.graph_def.node, *(node for f in functions for node in f.node_def)]
    is_saver = re.compile("__inference__traced_(save|restore)").match  # It reads on the CPU.
    serving = [node for f in functions if not is_saver(f.signature.name) for node in f.node_def]
    return {
        "version": tf.__version__,
        "packages": [name for name in ("tfcap", "tensorflow_text") if find_spec(name)],
        "signatures": {name: describe_tensors(value) for name, value in served.signatures.items()},
        "warmed_up": [request.model_spec.signature_name for request in served.warm_up],
        "ops": sorted({node.op for node in nodes}),
        "devices": sorted({node.device for node in serving} - {""}),
        "saver_devices": sorted({node.device for node in nodes} - {""}),
        "types": sorted({tf.as_dtype(n.attr["T"].type).name for n in nodes if n.op == "MatMul"}),
        "needs_xla": any(item.attr["_XlaMustCompile"].b for item in [*functions, *nodes]),
        "from_features": served.send_request(("from_features", served.generate_features(3))),
    }


def observe_images(served, invalid_files, images):
    def get_peak_bytes():
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    before = get_peak_bytes()
    errors = {
        f.name: served.send_request(("n_best", build_string_array([f.read_bytes()])))
        for f in invalid_files
    }
    growth = get_peak_bytes() - before
    encoder_requests, cheap_requests = build_mixed_requests(served, images)
    # The encoder is slow and stateless, so few requests run it.
    weights = [1] * len(encoder_requests) + [30] * len(cheap_requests)
    return {
        "errors": errors,
        "memory_growth": growth,
        "serving_default": served.send_request(("serving_default", build_string_array(images))),
        "n_best": served.send_request(("n_best", build_string_array(images[:2]))),
        "empty": [
            served.send_request((name, build_string_array([])))
            for name in ("serving_default", "n_best")
        ],
        "changed_responses": count_changed_responses(
            served, encoder_requests + cheap_requests, weights, CONCURRENT_REQUEST_COUNT
        ),
    }


if __name__ == "__main__":
    export, invalid_files, *images = map(Path, sys.argv[1:])
    report = observe_graph(model := ServingSession(export))
    if images:
        report |= observe_images(model, invalid_files.iterdir(), [p.read_bytes() for p in images])
    print(json.dumps(report, default=bytes.decode))
