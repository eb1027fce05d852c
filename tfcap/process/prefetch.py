"""Produces an iterator's next items in a background thread."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

BUFFER_SIZE = 4


def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """No item may be None, which marks the end."""
    with ThreadPoolExecutor(1) as executor:
        pending = deque(executor.submit(next, items, None) for _ in range(BUFFER_SIZE))
        while (item := pending.popleft().result()) is not None:
            pending.append(executor.submit(next, items, None))
            yield item
