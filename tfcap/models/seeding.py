"""Seeds the initial weights of a model without changing the process's random state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def seed_initializers(seed: int) -> Iterator[None]:
    """A Keras initializer without a seed draws one from Python's global generator."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
