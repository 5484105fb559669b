"""A training run from start to end, for `crossface train` and `crossface.train`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crossface.config.job_spec import JobSpec
from crossface.errors import CrossfaceError
from crossface.pipelines.collapse import reject_collapse
from crossface.pipelines.job import open_job
from crossface.pipelines.network import is_worker, run_worker, train_network
from crossface.pipelines.result import RunResult
from crossface.pipelines.scoring import calibrate_thresholds, score_and_report, score_validation
from crossface.pipelines.subspaces import fit_subspaces
from crossface.recognition.model import Model
from crossface.recognition.model_file import FILE_NAME, save_model

if TYPE_CHECKING:
    from lightning.pytorch import Callback


def train(
    config: Mapping[Any, Any], output_directory: str | Path | None = None, callbacks: Iterable[Callback] = ()
) -> RunResult:
    """Train, calibrate, save and evaluate a model, as `crossface train` does.

    Args:
        config: From `crossface.load_config`. It is not modified.
        output_directory: The run directory. By default `hydra.run.dir`, which is `runs/<date>/<time>`.
        callbacks: Lightning callbacks, added to those of `config.callbacks`. They may monitor `val/eer`, `val/auc`,
            `val/rank1`, `val/map` and `val/tar_at_far_0.01`.

    Returns:
        The run's `metrics`, `model`, `epochs` and `run_directory`.

    Raises:
        CrossfaceError: Wherever the command would exit with a message.
    """
    return run_training(JobSpec.from_config(config, output_directory), list(callbacks))


def run_training(spec: JobSpec, callbacks: Sequence[Callback] = ()) -> RunResult:
    """Run the training job `spec` with the further `callbacks`. See `train`."""
    if is_worker(spec):  # torchrun or srun started this process, and rank 0 writes the run
        run_worker(spec.values, spec.run_directory, callbacks)
        return RunResult(spec.run_directory)

    # 1. Validate the config, lock the run directory, and load the sample table.
    with open_job("train", spec) as job:
        # 2. Crop the images, and fit a model to the training split.
        model: Model
        if job.config.method == "mpa":
            model, crops = train_network(job, callbacks)
        elif callbacks:
            raise CrossfaceError(f"method={job.config.method} has no epochs, so it takes no callbacks.")
        else:
            model, crops = fit_subspaces(job)

        # 3. On the validation split, check that training has not collapsed and fit the thresholds. Save the model.
        scorer = job.create_scorer([model], crops)
        score_validation(job, scorer)
        if job.config.evaluation.reject_collapse:
            reject_collapse(job.recorder.results, job.validation_subject_count, job.config.clustering.eps is not None)
        model.camera = job.dataset.camera
        calibrate_thresholds(job, scorer)
        save_model(model, job.run_directory / FILE_NAME)

        # 4. Score the protocols of `evaluation.split`, and write the report.
        return score_and_report(job, scorer)
