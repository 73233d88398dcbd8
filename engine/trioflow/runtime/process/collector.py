"""The pace of Python's garbage collector while an engine is open."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

ALLOCATIONS_PER_COLLECTION = 50_000
_PYTHONS_DEFAULTS = (700, 2_000)


@contextmanager
def collecting_less_often() -> Iterator[None]:
    """At Python's pace, thousands of live instances are searched again and again, and hold no garbage.

    The threshold is the whole process's, so one that the program has chosen is left alone.
    """
    before = gc.get_threshold()[0]
    if before in _PYTHONS_DEFAULTS:
        gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == ALLOCATIONS_PER_COLLECTION:
            gc.set_threshold(before)
