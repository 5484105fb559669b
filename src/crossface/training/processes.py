"""Starting a run's worker processes on this node, unless torchrun or srun has.

Lightning would start them by repeating the command line, which would run a whole sweep or script again in each.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import cloudpickle
import torch
import torch.distributed as dist
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy

from crossface.errors import CrossfaceError
from crossface.plugins import list_user_factories

log = logging.getLogger(__name__)

EXIT_TIMEOUT = 60  # seconds for a process to exit by itself


@contextmanager
def start_workers(trainer: Trainer, run_worker: Callable[[], object]) -> Iterator[None]:
    """Call `run_worker` in a new process for each further device of `trainer`, with this process's plug-ins.

    The workers end with the block. If one fails, this process gets SIGTERM.

    Raises:
        CrossfaceError: `run_worker`, which holds the user's callbacks, or a plug-in cannot be pickled.
    """
    strategy = trainer.strategy
    if not isinstance(strategy, DDPStrategy) or strategy.cluster_environment is None:
        yield
        return
    cluster, workers = strategy.cluster_environment, []
    with ExitStack() as stack:
        stack.callback(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
        stack.enter_context(patch.dict(os.environ))  # Lightning adds variables, which the next job must not inherit
        if not cluster.creates_processes_externally:
            try:
                message = cloudpickle.dumps((list_user_factories(), run_worker))
            except Exception as error:  # an object's own `__reduce__` may raise anything
                raise CrossfaceError(
                    f"With trainer.devices={trainer.num_devices}, callbacks and plug-ins must be picklable: {error}"
                ) from error
            thread_count = max(torch.get_num_threads() // trainer.num_devices, 1)
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(thread_count)
            os.environ.update(MASTER_ADDR=cluster.main_address, MASTER_PORT=str(cluster.main_port), LOCAL_RANK="0")
            for local_rank in range(1, trainer.num_devices):
                workers.append(stack.enter_context(_start_worker(message, local_rank, thread_count)))
        yield
        for worker in workers:
            worker.wait(EXIT_TIMEOUT)


@contextmanager
def _start_worker(message: bytes, local_rank: int, thread_count: int) -> Iterator[subprocess.Popen[bytes]]:
    """Its standard input stays open, so that it notices this process's exit. Its own session shields it from Ctrl-C."""
    command, is_ending = [sys.executable, "-P", "-m", "crossface.runtime.worker"], threading.Event()
    environment = os.environ | {
        "LOCAL_RANK": str(local_rank),
        "OMP_NUM_THREADS": str(thread_count),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True) as worker:

        def monitor_worker() -> None:
            if worker.wait() and not is_ending.wait(2):  # NCCL would wait for the worker until its timeout
                log.error("error: The process of local rank %d exited with status %d.", local_rank, worker.returncode)
                os.kill(os.getpid(), signal.SIGTERM)
                if not is_ending.wait(EXIT_TIMEOUT):
                    os._exit(1)

        threading.Thread(target=monitor_worker, daemon=True).start()
        try:
            assert worker.stdin is not None
            cloudpickle.dump(message, worker.stdin)
            worker.stdin.flush()
            yield worker
        finally:
            is_ending.set()
            worker.kill()
