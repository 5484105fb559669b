"""One job of a sweep: its W&B group and name, resuming after a requeue, and copying an equivalent job.

A launcher may give each job its own process or node, so jobs share state through the sweep directory alone.
"""

import gc
import hashlib
import logging
import shutil
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from crossface.config.job_spec import JobSpec
from crossface.config.overrides import get_override_key
from crossface.config.schema import validate_config
from crossface.config.unused import serialize_effective_config
from crossface.errors import CrossfaceError
from crossface.pipelines.evaluate import run_evaluation
from crossface.pipelines.job import open_job
from crossface.pipelines.result import RunResult
from crossface.pipelines.train import run_training
from crossface.runs.directory import (
    CONFIG_FILE,
    LOCK_FILE,
    RESULTS_FILE,
    SWEEP_INDEX_DIRECTORY,
    is_finished,
    read_config,
    read_results,
)
from crossface.runtime.launchers import is_distributed_launch
from crossface.training.loggers.wandb_config import redact_config

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepContext:
    """A sweep's `directory`, which all jobs can read, the `keys` that differ between jobs, and this `job_number`."""

    directory: Path
    keys: set[str]
    job_number: int


def run_sweep_job(command: str, spec: JobSpec, sweep: SweepContext) -> RunResult:
    """Run one job of a sweep.

    Args:
        command: "train" or "evaluate".
        spec: The job, with its `sweep_id`.
        sweep: The sweep that it belongs to.

    Raises:
        CrossfaceError: The job failed.
    """
    gc.collect()  # the previous job's Trainer and module form a reference cycle
    torch.cuda.empty_cache()
    values: dict[str, Any] = spec.values | {"strict": False}  # an unused key may matter in another job
    if values["data"]["name"] == "demo":  # `data.root` is for the sweep's other data
        values["data"] = {key: value for key, value in values["data"].items() if key != "root"}
    spec = replace(spec, values=values)
    index_file = _get_index_file(spec, sweep.directory) if command == "train" and not is_distributed_launch() else None
    if is_requeued := _is_requeued(spec):
        if is_finished(spec.run_directory):
            return RunResult(spec.run_directory, None, read_results(spec.run_directory), values["objective_metric"])
        log.info("This job was requeued, so it resumes.")

    with FileLock(index_file.with_suffix(".lock")) if index_file else nullcontext():
        resume = str(spec.run_directory) if is_requeued and command == "train" else values["resume"]
        spec = replace(spec, values=values | {"resume": resume, "logger": _build_logger_config(spec, sweep)})
        if index_file and index_file.is_file():
            return _copy_run(Path(index_file.read_text(encoding="utf-8")), spec)
        result = run_training(spec) if command == "train" else run_evaluation(spec)
        if index_file:
            index_file.write_text(str(spec.run_directory), encoding="utf-8")
        return result


def _is_requeued(spec: JobSpec) -> bool:
    """Return whether this job of this launch has started before, as when submitit resubmits it at its time limit."""
    directory = spec.run_directory
    return (directory / CONFIG_FILE).is_file() and read_config(directory)["provenance"].get("sweep_id") == spec.sweep_id


def _get_index_file(spec: JobSpec, sweep_directory: Path) -> Path | None:
    """Return the file that names the finished job with the same effective config, or None for an invalid config."""
    try:
        effective_config = serialize_effective_config(validate_config(spec.values))
    except CrossfaceError:
        return None
    digest = hashlib.sha256(f"{spec.sweep_id}{effective_config}".encode()).hexdigest()
    return sweep_directory / SWEEP_INDEX_DIRECTORY / digest[:16]


def _copy_run(source: Path, spec: JobSpec) -> RunResult:
    log.info("This job differs from job %s only in keys that have no effect, so that job is copied.", source.name)
    with open_job("train", replace(spec, values=spec.values | {"logger": {"kind": "none"}})) as job:
        own_files = shutil.ignore_patterns(CONFIG_FILE, RESULTS_FILE, LOCK_FILE, "wandb", "tensorboard")
        shutil.copytree(source, job.run_directory, ignore=own_files, dirs_exist_ok=True)
        job.recorder.add(**read_results(source), same_as=source.name)
        return RunResult(job.run_directory, None, job.recorder.results, job.config.objective_metric)


def _build_logger_config(spec: JobSpec, sweep: SweepContext) -> dict[str, Any]:
    """Return the `logger` section with a W&B group for the sweep, and a name from the swept values that may be sent."""
    if (logger := spec.values["logger"])["kind"] != "wandb":
        return logger
    sendable_config = redact_config(spec.values)
    overrides = [
        override
        for override in spec.overrides
        if get_override_key(override) in sweep.keys and _is_sendable(override, sendable_config)
    ]
    return logger | {
        "group": logger["group"] or "sweep-" + hashlib.sha256(bytes(sweep.directory)).hexdigest()[:8],
        "name": logger["name"] or " ".join([str(sweep.job_number), *overrides]),
    }


def _is_sendable(override: str, sendable_config: dict[str, Any]) -> bool:
    """Return whether `override` sets a scalar of `sendable_config`, or names a config group's choice."""
    node: Any = sendable_config
    for key in get_override_key(override).split("."):
        if not isinstance(node, dict) or key not in node:
            return False
        node = node[key]
    return override.partition("=")[2].isidentifier() or not isinstance(node, dict | list)
