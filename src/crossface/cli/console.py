"""The logging and SIGTERM handling of a command's process."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def log_to_console() -> Iterator[None]:
    """Within the block, log INFO and above to standard error, and exit with status 143 on SIGTERM."""
    log = logging.getLogger("crossface")
    with ExitStack() as stack:
        if not log.handlers:
            log.setLevel(logging.INFO)
            log.addHandler(handler := logging.StreamHandler())
            stack.callback(log.removeHandler, handler)
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        yield
