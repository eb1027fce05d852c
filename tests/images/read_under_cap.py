"""Reads images under a memory limit, and prints each one's mean color or error as JSON.

Usage: read_under_cap.py header|graph|both MEGABYTES IMAGE...
"""

import json
import os
import resource
import sys
from pathlib import Path

import tfcap.images.dicom  # imported before the limit applies
import tfcap.images.tiff  # noqa: F401
from tfcap.images.files import ImageError, check_header, read_image_bytes

route, megabytes, *images = sys.argv[1:]
read_image, expected_errors = check_header, (ImageError,)
if route != "header":
    import tensorflow as tf

    from tests.image_files import draw_scene, encode_image
    from tfcap.encoders.pixels import decode_pixels

    # Each thread reserves address space.
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.set_visible_devices([], "GPU")
    decode = tf.function(
        lambda file: decode_pixels(file, 224), [tf.TensorSpec([], tf.string)], autograph=False
    )
    decode(encode_image(draw_scene(0)))
    expected_errors += (tf.errors.InvalidArgumentError,)

    def read_image(path):
        file = read_image_bytes(path) if route == "both" else path.read_bytes()
        return decode(file).numpy().mean((0, 1)).round().tolist()


used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + int(megabytes) * 10**6,) * 2)
results = {}
for path in map(Path, images):
    try:
        results[path.name] = read_image(path)
    except expected_errors as error:
        results[path.name] = str(error)
print(json.dumps(results))
