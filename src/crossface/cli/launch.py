"""Running `train`, `evaluate` or `check` under Hydra, once or as a sweep."""

import os
import shutil
from argparse import ArgumentParser
from contextlib import chdir
from pathlib import Path
from typing import Any
from unittest.mock import patch

from hydra import version
from hydra._internal.utils import _run_hydra, get_args_parser

from crossface.cli.task import JobFailedError, Task, current_sweep
from crossface.config.composition import CONFIG_MODULE, HYDRA_VERSION, call_hydra, select_primary_config
from crossface.config.overrides import get_override_paths, quote_paths
from crossface.config.stored import get_restart_command
from crossface.errors import CrossfaceError
from crossface.runs.directory import RESULTS_FILE, SWEEP_INDEX_DIRECTORY, get_run_directory
from crossface.runtime.launchers import is_distributed_launch


def launch(command: str, arguments: list[str]) -> None:
    """Run `command` with `arguments`, which are Hydra's flags and overrides in any order."""
    # `hydra.main` cannot parse flags between overrides, and Python 3.14 rejects its parser's lazy help text.
    with patch.object(ArgumentParser, "_check_help"):
        parser = get_args_parser()
    options = parser.parse_intermixed_args(arguments)
    overrides, is_sweep = list(options.overrides), options.multirun or "hydra.mode=MULTIRUN" in options.overrides
    if is_sweep and is_distributed_launch():
        raise CrossfaceError(
            "Each process of this launch would run the whole sweep. Start it once: trainer.devices=N gives each job N "
            "GPUs of this machine, and hydra/launcher=submitit_slurm gives each several nodes."
        )
    if (resumed := get_override_paths(overrides, "resume")) and command != "train":
        raise CrossfaceError("resume= is for training. To use a run's model, give weights=RUN.")
    if resumed and not is_sweep and (restart := get_restart_command(get_run_directory(resumed[0]), overrides)):
        with chdir(restart[0]):
            return launch(command, restart[1])

    config_name, applied = select_primary_config(overrides, is_sweep)
    flags = [f"--config-dir={options.config_dir}"] if options.config_dir else []
    task, failure = Task(command, overrides, flags), None

    def run_hydra() -> None:
        options.overrides = quote_paths(applied, is_sweep)  # Hydra appends to the list
        with patch.dict(os.environ, HYDRA_FULL_ERROR="1"):  # raise errors instead of printing their tracebacks
            _run_hydra(options, parser, task.run, f"pkg://{CONFIG_MODULE}", config_name)

    version.setbase(HYDRA_VERSION)
    current_sweep.set(None)
    try:
        call_hydra(run_hydra, overrides)
    except JobFailedError as error:
        failure = error
    if task.failure:
        raise task.failure
    return _finish_sweep(*sweep, failure) if (sweep := current_sweep.get()) else None


def _finish_sweep(directory: Path, report_config: dict[str, Any], failure: JobFailedError | None) -> None:
    """Write the sweep's report, and raise CrossfaceError if a job has failed."""
    from crossface.pipelines.report import read_runs, write_report  # imports torch

    shutil.rmtree(directory / SWEEP_INDEX_DIRECTORY, ignore_errors=True)
    runs = read_runs(directory) if any(directory.rglob(RESULTS_FILE)) else []
    if runs and report_config["enabled"]:
        print(f"\nThe sweep's report: {write_report(directory, {'protocol': report_config['protocol']})}")
    if failure:
        names = [run.directory.name for run in runs if "reason" in run.results]
        lines = [f"Job {name} failed. Its {RESULTS_FILE} has the reason." for name in names]
        raise CrossfaceError("\n".join(lines) or str(failure))
