"""`crossface check`: what a dataset holds and all that is wrong with it, without training."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossface.config.job_spec import JobSpec
from crossface.data import Dataset, load_dataset
from crossface.data.cache.crops import cache_crops
from crossface.data.checks.audit import audit_dataset
from crossface.data.checks.screening import drop_doubtful_rows
from crossface.data.faces.alignment import CropConfig
from crossface.data.problems import Problems, collect_problems
from crossface.errors import CrossfaceError
from crossface.plugins import import_plugins
from crossface.reporting.contact_sheet import write_contact_sheet
from crossface.reporting.dataset_summary import write_samples, write_subjects
from crossface.validation import wrap_validation_errors

PROBLEMS_FILE, SAMPLES_FILE, SUBJECTS_FILE = "problems.csv", "samples.csv", "people.csv"
CONTACT_SHEET_FILE = "contact_sheet.png"


@dataclass(frozen=True)
class CheckResult:
    """The `problems` that were found, with the `dataset` or the error that ended the check early."""

    problems: Problems
    dataset: Dataset | CrossfaceError


def check_dataset(spec: JobSpec) -> CheckResult:
    """Read and crop every image of the data of `spec`, and write its tables and a contact sheet to its directory.

    Raises:
        CrossfaceError: The directory is not empty, or the crop config is invalid.
    """
    if (directory := spec.run_directory).is_dir() and any(directory.iterdir()):
        raise CrossfaceError(f"{directory} is not empty. Give the check its own hydra.run.dir.")
    import_plugins(spec.values["plugins"])
    crop = _get_crop_config(spec.values)
    with collect_problems() as problems:
        try:
            dataset = load_dataset(spec.values["data"])
            dataset = drop_doubtful_rows(dataset, np.arange(len(dataset.table)), crop)
            crops = cache_crops(dataset, np.arange(len(dataset.table)), crop)
            audit_dataset(dataset, crops, crop)
        except CrossfaceError as error:
            return CheckResult(problems, error)
    write_samples(directory / SAMPLES_FILE, dataset)
    write_subjects(directory / SUBJECTS_FILE, dataset)
    if len(crops.rows):
        write_contact_sheet(directory / CONTACT_SHEET_FILE, dataset, crops)
    return CheckResult(problems, dataset)


def _get_crop_config(values: Mapping[str, Any]) -> CropConfig:
    """The model of `weights=` has its own."""
    if not (runs := values["weights"]):
        with wrap_validation_errors("crop"):
            return CropConfig(**values["crop"])
    from crossface.recognition.model_file import load_model  # torch takes seconds to import

    return load_model(runs if isinstance(runs, str) else runs[0], "cpu").crop
