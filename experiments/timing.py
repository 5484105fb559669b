"""Interleaved timing of several implementations, for the benchmarks."""

import time
from collections.abc import Callable
from typing import Any

PAUSE_SECONDS = 0.2  # lets the previous implementation's threads stop busy-waiting


def time_implementations(
    implementations: dict[str, Callable[[], Any]], rounds: int = 3
) -> tuple[dict[str, float], dict[str, Any]]:
    """Return each implementation's minimum seconds over `rounds` calls, and its last result."""
    seconds, results = dict.fromkeys(implementations, float("inf")), {}
    for _ in range(rounds):
        for name, function in implementations.items():
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            results[name] = function()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds, results
