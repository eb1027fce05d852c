"""The devices and worker processes of one command. A single process is a cluster of one."""

import json
import logging
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import count, pairwise
from typing import Any

import numpy as np
import safetensors.numpy
import tensorflow as tf

from tfcap.errors import UserError
from tfcap.process.signals import defer_signals, stop_request
from tfcap.runtime.tf_config import Membership
from tfcap.storage.snapshots import Arrays

log = logging.getLogger(__name__)

FIRST_MESSAGE_KEY = 2**30  # far from those that tf.distribute gives its own collectives
LOST_WORKER_ERRORS = (
    *(tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError),
    *(tf.errors.DeadlineExceededError, tf.errors.FailedPreconditionError),
)


class Cluster:
    """Every process must call the same methods in the same order."""

    def __init__(
        self, strategy: tf.distribute.Strategy | None = None, rank: int = 0, size: int = 1
    ) -> None:
        """Without a strategy, it has all local GPUs, or else the CPU."""
        self.strategy = strategy or _get_local_strategy()
        self.rank, self.size, self.is_chief = rank, size, rank == 0
        self.devices: Sequence[str] = self.strategy.extended.worker_devices  # this process's
        self.device_count = size * len(self.devices)
        self._message_keys = count(FIRST_MESSAGE_KEY)

    def sum_over_devices(self, local: Sequence[Any]) -> Sequence[Any]:
        """Takes a nest of tensors from each local device, and gives each the sum of all."""
        values = self.strategy.experimental_distribute_values_from_function(
            lambda context: local[context.replica_id_in_sync_group % len(local)]
        )
        sums = self.strategy.run(
            lambda value: tf.distribute.get_replica_context().all_reduce("SUM", value), (values,)
        )
        return self.strategy.experimental_local_results(sums)

    def run_on_chief(self, function: Callable[[], Any]) -> Any:
        """Calls `function` on the chief. All get its result, through JSON, or its `UserError`."""
        if self.size == 1:
            return function()
        try:
            outcome = {"result": function()} if self.is_chief else None
        except UserError as error:
            outcome = {"error": str(error)}
        received = json.loads(self._gather_bytes(json.dumps(outcome).encode())[0])
        if "error" in received:
            raise UserError(received["error"])
        return received["result"]

    def gather(self, arrays: Arrays) -> list[Arrays]:
        """Returns the arrays of all processes, the chief's first."""
        if self.size == 1:
            return [arrays]
        return list(map(safetensors.numpy.load, self._gather_bytes(safetensors.numpy.save(arrays))))

    def synchronize_stop(self) -> AbstractContextManager:
        """Defers a signal until `raise_if_stopped`, so that no worker is left waiting."""
        return defer_signals() if self.size > 1 else nullcontext()

    def raise_if_stopped(self) -> None:
        if self.size > 1 and (number := self._gather_integers(stop_request.signal or 0).max()):
            raise KeyboardInterrupt(int(number))

    def require_equal_device_counts(self) -> None:
        gpu_count = len(self.devices) if tf.config.list_logical_devices("GPU") else 0
        if len(set(counts := self._gather_integers(gpu_count).tolist())) > 1:
            raise UserError(
                f"The workers have {', '.join(map(str, counts))} GPUs. "
                "Give each as many as the others, with CUDA_VISIBLE_DEVICES."
            )

    def _gather_bytes(self, content: bytes) -> list[bytes]:
        """Each process fills its slice of a zeroed buffer, and the buffers are summed."""
        ends = np.cumsum([0, *self._gather_integers(len(content))])
        buffer = np.zeros(ends[-1] + -ends[-1] % 8, np.uint8)
        buffer[ends[self.rank] : ends[self.rank + 1]] = np.frombuffer(content, np.uint8)
        gathered = self._reduce_sum(buffer.view(np.int64)).tobytes()
        return [gathered[start:end] for start, end in pairwise(ends)]

    def _gather_integers(self, number: int) -> np.ndarray:
        return self._reduce_sum(number * (np.arange(self.size) == self.rank))

    def _reduce_sum(self, numbers: np.ndarray) -> np.ndarray:
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=numbers,
                group_size=self.size,
                group_key=FIRST_MESSAGE_KEY,
                instance_key=next(self._message_keys),
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
                communication_hint="ring",
            ).numpy()


@cache
def _get_local_strategy() -> tf.distribute.Strategy:
    """Is cached, because a second strategy would reuse the first one's collective keys."""
    gpus = [device.name for device in tf.config.list_logical_devices("GPU")]
    return tf.distribute.MirroredStrategy(gpus or ["CPU:0"])


@contextmanager
def join_cluster(membership: Membership | None) -> Iterator[Cluster]:
    """Waits for all workers. It must come before any other use of TensorFlow."""
    if membership is None:
        yield Cluster()
        return
    log.info(
        "This is worker %d of %d. Waiting for the others.", membership.rank + 1, membership.size
    )
    try:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
    except tf.errors.OpError as error:
        raise UserError(
            f"Cannot join the cluster as {membership.address}: {error.message.splitlines()[0]}. "
            "Check that the port is free, and that all workers have the same list in TF_CONFIG."
        ) from error
    signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))  # TensorFlow replaced it.
    try:
        cluster = Cluster(strategy, membership.rank, membership.size)
        cluster.require_equal_device_counts()
        yield cluster
    except LOST_WORKER_ERRORS as error:
        raise UserError(
            "Another worker has stopped, or cannot be reached. Start the same command again on "
            "all of them, and it resumes from what was saved."
        ) from error
