"""Garbage collector thresholds. Collections during library imports can double the start-up time."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

GC_THRESHOLD = 50_000  # allocations between two collections


@contextmanager
def suspend_gc() -> Iterator[None]:
    """Raise the collector's threshold within the block, for code that runs in a user's process."""
    previous_thresholds = gc.get_threshold()
    gc.set_threshold(GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*previous_thresholds)


@cache
def reduce_gc_frequency() -> None:
    """Raise the collector's threshold for the rest of a crossface process, and skip the collection at exit."""
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    if "triton" not in sys.modules:  # its nanobind extension prints every uncollected object as a leak
        gc.freeze()
