"""The entry point of a worker process, which runs the pickled function that its parent writes to standard input."""

import os
import pickle
import sys
import threading

from crossface.plugins import register
from crossface.runtime.gc import reduce_gc_frequency


def main() -> None:
    """Register the parent's plug-ins and call its function. Exit as soon as the parent closes standard input."""
    message = pickle.load(sys.stdin.buffer)

    def exit_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    reduce_gc_frequency()
    factories, run_worker = pickle.loads(message)  # imports torch, which takes seconds
    for kind, name, factory in factories:
        register(kind, name)(factory)
    run_worker()


if __name__ == "__main__":
    main()
