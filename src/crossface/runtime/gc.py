"""Garbage collector thresholds. Collections during library imports can double the start-up time."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

GC_THRESHOLD = 50_000  # allocations between two collections
STDERR_DESCRIPTOR = 2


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
    gc.freeze()
    if "triton" in sys.modules:  # timm imports it, and its nanobind extension prints each uncollected object as a leak
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), STDERR_DESCRIPTOR)
