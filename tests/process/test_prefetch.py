import threading
from itertools import count

import pytest

from tfcap.process.prefetch import prefetch_items


def test_items_and_errors_keep_their_order():
    def generate_items():
        yield from range(10)
        raise OSError("damaged")

    ready = prefetch_items(generate_items())
    assert [next(ready) for _ in range(10)] == list(range(10))
    with pytest.raises(OSError, match="damaged"):
        next(ready)


def test_closing_early_leaves_no_thread():
    before, ready = set(threading.enumerate()), prefetch_items(count())
    assert next(ready) == 0
    ready.close()
    assert set(threading.enumerate()) <= before
