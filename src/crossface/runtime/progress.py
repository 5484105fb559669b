"""Progress bars in one shared style."""

import sys
import threading
from typing import Any

from tqdm import tqdm


class _ProgressBar(tqdm):  # type: ignore[type-arg]
    """tqdm with a thread lock. Its default lock starts multiprocessing's resource tracker, a second interpreter."""

    _lock = threading.RLock()


def create_progress_bar(task: str, total: int, unit: str = "images", show: bool = True) -> tqdm[Any]:
    """Return a progress bar on stderr that is cleared on close. If stderr is not a TTY, it updates every 15 seconds.

    Args:
        task: The bar's label.
        total: The expected number of items.
        unit: The plural name of an item.
        show: False disables the bar.
    """
    interval = 0.1 if sys.stderr.isatty() else 15
    return _ProgressBar(
        desc=task, total=total, unit=f" {unit}", disable=not show, leave=False, mininterval=interval, maxinterval=60
    )
