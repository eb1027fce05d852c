"""Configures TensorFlow once, for the command line and the Python API alike."""

import gc
import os
import sys
from functools import cache

from tfcap.errors import UserError


def configure_runtime() -> None:
    """Imports TensorFlow without its log. Setting TF_CPP_MIN_LOG_LEVEL shows the log."""
    require_original_process()
    if (keras := sys.modules.get("keras")) and keras.backend.backend() != "tensorflow":
        raise UserError(
            f"Keras was imported with the {keras.backend.backend()} backend. "
            "Restart Python with KERAS_BACKEND=tensorflow."
        )
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if "TF_CPP_MIN_LOG_LEVEL" not in os.environ and "tensorflow" not in sys.modules:
        _import_silently()
    import tensorflow as tf

    # TF32 rounds float32 products to 10 bits on recent GPUs, so scores would differ from a CPU's.
    tf.config.experimental.enable_tensor_float_32_execution(False)


def require_original_process() -> None:
    """TensorFlow's threads do not exist in a forked child, which would wait for them forever."""
    if os.getpid() != _get_original_process_id():
        raise UserError(
            "TensorFlow cannot run in a process that was forked after tfcap had started it. Call "
            'tfcap only after the fork, or use multiprocessing.get_context("spawn").'
        )


@cache
def _get_original_process_id() -> int:
    return os.getpid()


def _import_silently() -> None:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # C++ writes its first lines before any log level applies.
    original_stderr, was_collecting = os.dup(2), gc.isenabled()
    with open(os.devnull, "wb") as null_device:  # noqa: PTH123
        os.dup2(null_device.fileno(), 2)
    gc.disable()
    try:
        import tensorflow as tf

        tf.config.list_physical_devices()
    finally:
        gc.freeze()  # The collector would spend seconds on rescanning TensorFlow's modules.
        if was_collecting:
            gc.enable()
        os.dup2(original_stderr, 2)
        os.close(original_stderr)
