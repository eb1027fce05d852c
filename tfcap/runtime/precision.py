"""Chooses the dtype of matrix products. Weights and the loss are float32 regardless."""

import tensorflow as tf

from tfcap.runtime.devices import read_cpu_flags

FIRST_GPU_WITH_BFLOAT16 = (8, 0)
CPU_FLAGS_FOR_BFLOAT16 = {"avx512_bf16", "amx_bf16"}


def choose_precision(requested: str = "auto") -> str:
    if requested != "auto":
        return requested
    if gpus := tf.config.list_physical_devices("GPU"):
        details = tf.config.experimental.get_device_details(gpus[0])
        is_recent = details.get("compute_capability", (0, 0)) >= FIRST_GPU_WITH_BFLOAT16
        return "bfloat16" if is_recent else "float16"
    # Without these instructions bfloat16 is emulated, and slower than float32.
    return "bfloat16" if CPU_FLAGS_FOR_BFLOAT16 & read_cpu_flags() else "float32"


def choose_unscaled_precision(requested: str) -> str:
    """For inference, where float16 has no loss scale and could overflow."""
    return "bfloat16" if choose_precision(requested) == "bfloat16" else "float32"


def get_keras_policy(precision: str) -> str:
    return precision if precision == "float32" else f"mixed_{precision}"
