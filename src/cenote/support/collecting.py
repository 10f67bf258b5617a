"""Keeping Python's cycle collector out of the compiler's way."""

import contextlib
import gc
from collections.abc import Iterator

# New objects between two collections, where Python's own figure is 700 or 2,000.
SELDOM = 100_000


@contextlib.contextmanager
def seldom_collecting() -> Iterator[None]:
    """For importing and planning, which make many objects and next to no garbage."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < SELDOM:  # it is off, or an outer block or another thread will restore it
        yield
        return
    try:
        gc.set_threshold(SELDOM)
        yield
    finally:
        gc.set_threshold(*usual)
