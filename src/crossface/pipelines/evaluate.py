"""An evaluation from start to end, for `crossface evaluate` and `crossface.evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from crossface.config.job_spec import JobSpec
from crossface.evaluation.protocols import get_protocol_rows
from crossface.pipelines.job import open_job
from crossface.pipelines.network import is_worker
from crossface.pipelines.result import RunResult
from crossface.pipelines.scoring import score_and_report, score_validation


def evaluate(config: Mapping[Any, Any], output_directory: str | Path | None = None) -> RunResult:
    """Score the model of `config.weights`, or the fusion of several, as `crossface evaluate` does.

    Args:
        config: From `crossface.load_config`. It is not modified.
        output_directory: The run directory. By default `hydra.run.dir`, which is `runs/<date>/<time>`.

    Returns:
        The run's `metrics`, `model` and `run_directory`.

    Raises:
        CrossfaceError: Wherever the command would exit with a message.
    """
    return run_evaluation(JobSpec.from_config(config, output_directory))


def run_evaluation(spec: JobSpec) -> RunResult:
    """Run the evaluation job `spec`. A sweep's job also scores the validation split, by which the sweep ranks it."""
    if is_worker(spec):
        return RunResult(spec.run_directory)
    with open_job("evaluate", spec) as job:
        uses_validation = spec.sweep_id or job.config.evaluation.split == "val"
        rows = get_protocol_rows(job.protocols + job.validation_protocols if uses_validation else job.protocols)
        scorer = job.create_scorer(job.initial_models, job.cache_audited_crops(rows, job.initial_models[0].crop))
        if uses_validation:
            score_validation(job, scorer)
        return score_and_report(job, scorer)
