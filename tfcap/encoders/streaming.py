"""Streams images in batches through a graph that takes their bytes. Each image fails separately."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import batched
from typing import Any

import tensorflow as tf

from tfcap.encoders.pixels import decode_image
from tfcap.images.files import ImageLike, read_image_bytes, snapshot_image
from tfcap.images.limits import ImageError
from tfcap.images.samples import PREPROCESSING_VERSION

type BatchFunction[Result] = Callable[[tf.Tensor], Iterable[Result]]

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 8, 64
CONCURRENT_BATCHES = 2  # one is read and decoded while the other is encoded


def get_batch_size() -> int:
    return GPU_BATCH_SIZE if tf.config.list_physical_devices("GPU") else CPU_BATCH_SIZE


def map_images[Result](
    function: BatchFunction[Result],
    images: Iterable[ImageLike],
    preprocessing_version: int = PREPROCESSING_VERSION,
) -> Iterator[Result | ImageError]:
    """Yields each image's result in order, or the reason why it cannot be read."""
    read_bytes = partial(read_image_bytes, preprocessing_version=preprocessing_version)

    def map_batch(batch: Sequence[Any]) -> list[Result | ImageError]:
        return _apply_to_batch(function, [_apply_to_item(read_bytes, image) for image in batch])

    # An iterator may reuse one object for all images, so each is copied before the next is taken.
    snapshots = (_apply_to_item(snapshot_image, image) for image in images)
    pending: deque[Future[list[Result | ImageError]]] = deque()
    with ThreadPoolExecutor(CONCURRENT_BATCHES) as executor:
        for batch in batched(snapshots, get_batch_size(), strict=False):
            pending.append(executor.submit(map_batch, batch))
            if len(pending) == CONCURRENT_BATCHES:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


def _apply_to_item[Result](function: Callable[[Any], Result], item: Any) -> Result | ImageError:
    try:
        return item if isinstance(item, ImageError) else function(item)
    except ImageError as error:
        return error


def _apply_to_batch[Result](
    function: BatchFunction[Result], items: list[bytes | ImageError]
) -> list[Result | ImageError]:
    files = [item for item in items if isinstance(item, bytes)]
    try:
        results = iter(function(tf.constant(files)) if files else ())
        return [item if isinstance(item, ImageError) else next(results) for item in items]
    except tf.errors.InvalidArgumentError:
        checked_items = [_apply_to_item(_require_decodable, item) for item in items]
        if checked_items == items:  # The error is not an image's.
            raise
        return _apply_to_batch(function, checked_items)
    except tf.errors.ResourceExhaustedError:
        if (half := len(items) // 2) == 0:
            raise
        return _apply_to_batch(function, items[:half]) + _apply_to_batch(function, items[half:])


def _require_decodable(contents: bytes) -> bytes:
    """Runs the decoder alone, eagerly. All preprocessing versions accept the same files."""
    try:
        decode_image(tf.constant(contents), PREPROCESSING_VERSION, tf.shape)
    except tf.errors.InvalidArgumentError as error:
        raise ImageError("damaged or cut off") from error
    return contents
