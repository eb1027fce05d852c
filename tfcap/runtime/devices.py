"""Inspects the machine's CPU, and explains why a GPU that it has is not used."""

import logging
import os
from importlib.util import find_spec
from pathlib import Path

import tensorflow as tf

log = logging.getLogger(__name__)

DEVICE_DIRECTORY = Path("/dev")


def read_cpu_flags() -> set[str]:
    cpu_info = Path("/proc/cpuinfo")
    return set(cpu_info.read_text().split()) if cpu_info.exists() else set()


def warn_if_gpu_is_unusable() -> None:
    has_device_file = any(DEVICE_DIRECTORY.glob("nvidia[0-9]*"))
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not has_device_file or is_hidden or tf.config.list_physical_devices("GPU"):
        return
    log.warning(
        "This machine has an NVIDIA GPU, but TensorFlow cannot use it, so the CPU is used. %s",
        "Check the driver with nvidia-smi; TF_CPP_MIN_LOG_LEVEL=0 prints TensorFlow's reason."
        if find_spec("nvidia")
        else "The CUDA libraries are missing: install tfcap with its `gpu` extra.",
    )
