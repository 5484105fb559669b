"""What every train and evaluate job opens first: its run directory, data, models, stored config and logger."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from crossface.config.job_spec import JobSpec
from crossface.config.schema import RunConfig, validate_config
from crossface.config.unused import SUBSPACE_GROUPS, reject_unused_overrides
from crossface.data import Dataset, Protocol, load_dataset
from crossface.data.cache.crops import Crops, cache_crops
from crossface.data.checks.audit import audit_dataset
from crossface.data.checks.screening import drop_doubtful_rows
from crossface.data.faces.alignment import CropConfig
from crossface.data.samples import Rows
from crossface.errors import CrossfaceError
from crossface.evaluation.groups import check_columns
from crossface.evaluation.protocols import Comparison, get_protocol_rows, select_primary_protocol
from crossface.evaluation.score_files import write_table
from crossface.networks.regions import RegionsConfig
from crossface.pipelines.overlap import reject_training_overlap
from crossface.pipelines.report import describe_run
from crossface.pipelines.weights import get_model_config, load_weights
from crossface.plugins import import_plugins
from crossface.recognition.model import Model
from crossface.recognition.scorer import Scorer
from crossface.recognition.subspace_model import METHODS
from crossface.reporting.pages.run_page import RunPage
from crossface.runs.directory import LEFT_OUT_FILE, is_finished, read_config, write_config
from crossface.runs.provenance import describe_software
from crossface.runs.recorder import ResultRecorder, record_run
from crossface.training.loggers.factory import Logger, open_logger


@dataclass(frozen=True)
class Job:
    """The inputs and outputs of one job.

    Attributes:
        run_directory: Where the job writes.
        config: The validated config.
        stored_config: The contents of `config.yaml`, in which the models of `weights=` have set their own keys.
        dataset: The loaded data.
        protocols: The protocols of `evaluation.split`.
        initial_models: The models of `weights=`.
        logger: The open experiment logger.
        recorder: Collects `results.json`.
    """

    run_directory: Path
    config: RunConfig
    stored_config: dict[str, Any]
    dataset: Dataset
    protocols: list[Protocol]
    initial_models: list[Model]
    logger: Logger | None
    recorder: ResultRecorder

    @property
    def validation_protocols(self) -> list[Protocol]:
        """The first validation protocol, or none."""
        return self.dataset.get_protocols("val")[:1]

    @property
    def validation_subject_count(self) -> int:
        """The number of subjects in `validation_protocols`."""
        return self.dataset.table["subject"].iloc[get_protocol_rows(self.validation_protocols)].nunique()

    def cache_training_crops(self, rows: Rows, crop: CropConfig, uncropped_rows: Rows | None = None) -> Crops:
        """Crop and audit `rows` and all that will be scored, so that bad data stops the job before it trains.

        Of `uncropped_rows`, only the files are audited.
        """
        scored_rows = get_protocol_rows(self.validation_protocols + self.protocols)
        return self.cache_audited_crops(np.r_[rows, scored_rows], crop, uncropped_rows)

    def cache_audited_crops(self, rows: Rows, crop: CropConfig, uncropped_rows: Rows | None = None) -> Crops:
        """Return the crops of `rows`, or raise `CrossfaceError` at the first error that `audit_dataset` finds."""
        crops = cache_crops(self.dataset, rows, crop)
        audit_dataset(self.dataset, crops, crop, uncropped_rows)
        return crops

    def compare_protocols(self, scorer: Scorer, protocols: list[Protocol]) -> Iterator[Comparison]:
        """Score `protocols` with `scorer`, under `evaluation.pooling` and `evaluation.unit`."""
        return scorer.compare(protocols, self.config.evaluation.pooling, self.config.evaluation.unit)

    def create_scorer(self, models: list[Model], crops: Crops | None = None) -> Scorer:
        """Return a scorer of `models`, fused if there are several. `crops` are those of the first, if it has any."""
        return Scorer(self.dataset, models, self.config.evaluation.shares, {models[0].crop: crops} if crops else {})


@contextmanager
def open_job(command: str, spec: JobSpec) -> Iterator[Job]:
    """Validate `spec`, lock its directory, load its data and models, store its config and open its logger.

    On exit, `results.json` records the status. A failed job also gets a report that gives the reason.

    Args:
        command: "train" or "evaluate".
        spec: The job.

    Raises:
        CrossfaceError: The config, the data or a model is invalid, or the directory holds another run.
    """
    directory = spec.run_directory
    if command == "evaluate" and spec.values.get("resume"):
        raise CrossfaceError("resume= is for training. To evaluate a run, use weights=RUN.")
    with record_run(directory, spec.overrides, is_resumed=bool(spec.values.get("resume"))) as recorder:
        config = validate_config(spec.values)
        import_plugins(config.plugins)
        models, values = load_weights(config, command), config.model_dump(mode="json")
        values |= get_model_config(values, models, spec.overrides, command)
        regions = RegionsConfig(**values["regions"])  # those of `weights=` decide what has an effect
        reject_unused_overrides(config.model_copy(update={"regions": regions}), spec.overrides, command)
        dataset = load_dataset(config.data)
        recorder.add(split=config.evaluation.split)
        protocols = _select_protocols(dataset, config, command)
        if spec.needs_objective and not dataset.get_protocols("val"):
            raise CrossfaceError(f"objective_metric={config.objective_metric} needs images whose split is val.")

        uses_validation = command == "train" or bool(spec.sweep_id)
        dataset = screen_dataset(dataset, config, models, command, uses_validation)
        protocols = dataset.get_protocols(config.evaluation.split)
        if command == "evaluate" or config.method == "mpa":  # otherwise the model only supplies labels
            rows = get_protocol_rows(protocols + dataset.get_protocols("val")[:1] if uses_validation else protocols)
            for model, run in zip(models, config.weight_paths, strict=True):
                reject_training_overlap(model, run, dataset, rows)

        if values["method"] not in METHODS:
            values = {key: value for key, value in values.items() if key not in SUBSPACE_GROUPS}
        stored_config = values | {"provenance": _build_provenance(command, spec, dataset)}
        write_config(directory, stored_config)
        if dataset.failed_protocols:
            recorder.add(failed_protocols=dataset.failed_protocols)
        if (left_out := dataset.left_out) is not None:
            recorder.add(left_out=left_out["split"].value_counts().to_dict())
            write_table(directory / LEFT_OUT_FILE, left_out[["path", "spectrum", "subject", "split", "reason"]])

        with open_logger(config.logger, directory, stored_config["provenance"]["run_id"], values) as logger:
            try:
                yield Job(directory, config, stored_config, dataset, protocols, models, logger, recorder)
            except CrossfaceError as error:
                if config.report.enabled and not is_finished(directory):
                    results = recorder.results | {"reason": str(error)}
                    RunPage(config.report).write(directory, results, describe_run(stored_config, results, []))
                raise


def screen_dataset(
    dataset: Dataset, config: RunConfig, models: list[Model], command: str, uses_validation: bool = True
) -> Dataset:
    """Return `dataset` after `drop_doubtful_rows` of the rows that a job will crop, in each of its crop configs.

    With `selection.lazy_crops`, a training split of more than `selection.max_images` is too costly to screen.
    """
    crops = [model.crop for model in models]
    if command == "train" and (not models or config.method != "mpa"):
        crops.append(config.crop)
    for crop in dict.fromkeys(crops):
        protocols = dataset.get_protocols(config.evaluation.split)
        protocols += dataset.get_protocols("val")[:1] if uses_validation else []
        rows, training_rows = get_protocol_rows(protocols), dataset.get_split_rows("train")
        is_lazy = config.method == "mpa" and config.selection.lazy_crops
        if command == "train" and not (is_lazy and len(training_rows) > (config.selection.max_images or np.inf)):
            rows = np.r_[training_rows, rows]
        dataset = drop_doubtful_rows(dataset, rows, crop)
    return dataset


def _select_protocols(dataset: Dataset, config: RunConfig, command: str) -> list[Protocol]:
    """Return the protocols of `evaluation.split`, after checking the `report` keys that refer to them."""
    protocols = dataset.get_protocols(split := config.evaluation.split)
    if not protocols and (command == "evaluate" or split != "test"):
        raise CrossfaceError(f"The data has no {split} images to evaluate. Give some that split, and a subject.")
    if by_name := {protocol.name: protocol for protocol in protocols}:
        probes = by_name[select_primary_protocol(by_name, config.report.protocol)].probes
        check_columns(dataset.table.iloc[probes], config.report.by or [])
    return protocols


def _build_provenance(command: str, spec: JobSpec, dataset: Dataset) -> dict[str, Any]:
    """A resumed run keeps its id and its first overrides, and must have the same data."""
    table_hash = dataset.compute_fingerprint()
    provenance: dict[str, Any] = {"command": command, "overrides": spec.overrides, "run_id": uuid4().hex[:12]}
    if spec.sweep_id:
        provenance["sweep_id"] = spec.sweep_id
    if spec.values["resume"]:
        provenance = read_config(spec.run_directory)["provenance"]
        if provenance["sample_table_sha256"] != table_hash:
            raise CrossfaceError(
                f"The data has changed since {spec.run_directory} began. Restore it, or start a new run."
            )
    return provenance | describe_software() | {"sample_table_sha256": table_hash}
