"""Traces a range of training steps for TensorBoard's profiler."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tensorflow as tf

from tfcap.storage.atomic_write import write_file_atomically
from tfcap.training.trace_labels import label_trace_ops

log = logging.getLogger(__name__)

Trace = tf.profiler.experimental.Trace


class StepProfiler:
    """Numbers the steps of this process from 1, and traces those in `traced_steps`."""

    def __init__(self, log_directory: Path, traced_steps: range) -> None:
        self._log_directory, self._traced_steps = log_directory, traced_steps
        self._step, self._tracing = 1, ExitStack()
        self._has_started = False

    def trace_steps[Item](self, inputs: Iterator[Item]) -> Iterator[Item]:
        """Yields `inputs`, each inside a trace event that includes the wait for it."""
        while True:
            if self._step in self._traced_steps and not self._has_started:
                self._has_started = True
                self._tracing.enter_context(_record_trace(self._log_directory))
            with Trace("train", step_num=self._step, _r=1):  # `_r` marks a step.
                with Trace("input"):
                    item = next(inputs, None)
                if item is None:
                    return
                yield item
            self._step += 1
            if self._step == self._traced_steps.stop:
                self._tracing.close()

    def close(self) -> None:
        self._tracing.close()
        if self._traced_steps and not self._has_started:
            log.warning("There is no profile, as training took only %d steps.", self._step - 1)


@contextmanager
def _record_trace(log_directory: Path) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as staging_directory:
        with tf.profiler.experimental.Profile(staging_directory):
            yield
            tf.test.experimental.sync_devices()
        for file in Path(staging_directory).rglob("*.xplane.pb"):
            destination = log_directory / file.relative_to(staging_directory)
            write_file_atomically(destination, label_trace_ops(file.read_bytes()))
    log.info("Wrote a profile to %s.", log_directory)
