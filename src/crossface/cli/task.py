"""The function that Hydra calls for each job, in this process or in a launcher's."""

import logging
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig

from crossface.cli.console import log_to_console
from crossface.config.job_spec import JobSpec, resolve_config
from crossface.config.overrides import get_swept_keys
from crossface.errors import CrossfaceError
from crossface.runs.directory import write_command
from crossface.runs.recorder import record_run
from crossface.runtime.gc import reduce_gc_frequency
from crossface.runtime.launchers import is_distributed_launch

log = logging.getLogger(__name__)

# The directory and the `report` section of the sweep that this process has started.
current_sweep: ContextVar[tuple[Path, dict[str, Any]] | None] = ContextVar("current_sweep", default=None)


class SweepCallback(Callback):
    """Sets `current_sweep`: Hydra gives the launching process the sweep's directory in no other way."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        current_sweep.set((Path(config.hydra.sweep.dir).absolute(), dict(config.report)))


class JobFailedError(CrossfaceError):
    """A sweep's job has failed. Hydra runs the other jobs, and then raises the first of these."""


@dataclass
class Task:
    """One command line: its `command`, its `overrides`, and the `flags` that a restart must repeat."""

    command: str
    overrides: list[str]
    flags: list[str]
    sweep_id: str = field(default_factory=lambda: uuid4().hex)
    failure: Exception | None = None  # of a single run; Hydra would print a second message for it

    def run(self, config: DictConfig) -> float | None:
        """Run the job of `config`, and return its `objective_metric`. Raises JobFailedError in a sweep."""
        state = HydraConfig.get()
        if state.mode != RunMode.MULTIRUN:
            try:
                return self._run_job(config, self.overrides)
            except Exception as error:
                self.failure = error
                return None
        reduce_gc_frequency()  # this may be a launcher's process
        with log_to_console():
            log.info("\nJob %s: %s", state.job.num, " ".join(state.overrides.task))
            try:
                return self._run_job(config, list(state.overrides.task))
            except Exception as error:
                log.error("error: %s", str(error), exc_info=not isinstance(error, CrossfaceError))
        raise JobFailedError(f"Job {state.job.num} failed.")  # outside `except`, it holds no reference to the network

    def _run_job(self, config: DictConfig, overrides: list[str]) -> float | None:
        state = HydraConfig.get()
        directory = Path(state.runtime.output_dir)
        try:
            spec = JobSpec(resolve_config(config), overrides, directory)
        except CrossfaceError:
            with record_run(directory, overrides):
                raise
        if self.command == "check":
            from crossface.cli.check import run_check

            run_check(spec)
            return None
        if self.command == "train" and not is_distributed_launch():
            write_command(directory, overrides, self.flags)

        # These take seconds to import, and a run that is stopped meanwhile resumes from `write_command`.
        from crossface.cli.results import print_run
        from crossface.pipelines.evaluate import run_evaluation
        from crossface.pipelines.sweep import SweepContext, run_sweep_job
        from crossface.pipelines.train import run_training
        from crossface.runtime.hardware import configure_allocator

        configure_allocator()
        if state.mode == RunMode.MULTIRUN:
            is_optimized = not state.sweeper._target_.endswith(".BasicSweeper")
            spec = replace(spec, sweep_id=self.sweep_id, needs_objective=is_optimized)
            sweep = SweepContext(Path(state.sweep.dir).absolute(), get_swept_keys(self.overrides), state.job.num)
            result = run_sweep_job(self.command, spec, sweep)
        else:
            result = run_training(spec) if self.command == "train" else run_evaluation(spec)
        print_run(result)
        return result.objective
