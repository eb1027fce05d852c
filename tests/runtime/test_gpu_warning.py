import pytest
import tensorflow as tf

from tfcap.runtime import devices


@pytest.mark.parametrize(
    ("device_file", "visible_devices", "gpus", "expects_warning"),
    [
        ("nvidia0", "0", [], True),
        ("nvidia0", "", [], False),
        ("nvidia0", "0", ["GPU:0"], False),
        ("nvidiactl", "0", [], False),
    ],
)
def test_unusable_gpu_is_reported(
    tmp_path, monkeypatch, caplog, device_file, visible_devices, gpus, expects_warning
):
    (tmp_path / device_file).touch()
    monkeypatch.setattr(devices, "DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: gpus)
    devices.warn_if_gpu_is_unusable()
    assert ("TensorFlow cannot use it" in caplog.text) == expects_warning
