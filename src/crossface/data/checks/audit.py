"""Dataset checks that need many images. `crossface check` and every run apply them."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from crossface.data.cache.crops import Crops
from crossface.data.checks.duplicates import label_duplicates
from crossface.data.clips import get_frame_indices
from crossface.data.decoding.frame_sampling import decode_sample_image
from crossface.data.faces.alignment import CropConfig
from crossface.data.faces.face_checks import Face, find_shared_faults
from crossface.data.faces.framing import find_detected_rows
from crossface.data.problems import report_error, report_warning
from crossface.data.samples import GEOMETRY, Dataset, Rows
from crossface.data.spectra import is_cross_spectral
from crossface.runtime.files import get_file_signature

SAMPLE_SIZE = 32  # images of each split and spectrum that stand for its camera


def audit_dataset(dataset: Dataset, crops: Crops, config: CropConfig, uncropped_rows: Rows | None = None) -> None:
    """Check `dataset`, and report each problem through `report_error` or `report_warning`.

    Args:
        dataset: The dataset to check.
        crops: Its cached crops. Only the images of rows that have one are checked.
        config: The config of `crops`.
        uncropped_rows: Further rows, whose files are checked for existence and for identical copies.

    Raises:
        CrossfaceError: On the first error, unless called within `collect_problems`.
    """
    for split in ("test", "val"):
        dataset.get_protocols(split)
    table = dataset.table
    subjects, splits = is_cross_spectral(table, "subject"), is_cross_spectral(table, "split")
    report_warning("Subjects are not in both visible and infrared images", subjects.index[~subjects])
    report_warning("Splits do not have both visible and infrared images", splits.index[~splits])
    if not len(rows := crops.rows):
        return
    table = table.iloc[rows].assign(file=lambda rows: dataset.resolve_paths(rows["path"]))
    for _, group in table.groupby(["split", "spectrum"]):
        sample = group.sample(min(len(group), SAMPLE_SIZE), random_state=0).sort_index()
        _report_shared_faults(sample, dataset, crops, config)
    if uncropped_rows is not None and len(uncropped_rows):
        uncropped = dataset.table.iloc[uncropped_rows].assign(file=lambda rows: dataset.resolve_paths(rows["path"]))
        exists = np.array([bool(get_file_signature(file)) for file in uncropped["file"]])
        report_error("Images are missing", uncropped["file"][~exists], "Check data.root and their paths.")
        table = pd.concat([table, uncropped[exists]])
    _report_duplicates(table.assign(component=label_duplicates(table, crops)))


def _report_shared_faults(sample: pd.DataFrame, dataset: Dataset, crops: Crops, config: CropConfig) -> None:
    """Report a fault that most rows of `sample`, from one split and spectrum, show too faintly to be rejected alone."""
    files, (split, spectrum) = sample["file"].tolist(), sample[["split", "spectrum"]].iloc[0]
    geometry, rows = sample[GEOMETRY].to_numpy(float), np.asarray(sample.index)
    faces = list(map(Face, geometry, crops[rows], find_detected_rows(sample), strict=True))
    frame_indices = get_frame_indices(sample)

    def read_image(index: int) -> Image.Image:
        return decode_sample_image(Path(files[index]), frame_indices[index], spectrum)

    for (description, hint), indices in find_shared_faults(faces, read_image, spectrum, config, dataset.camera).items():
        examples = [files[index] for index in indices]
        report_error(f"{description}, in a sample of the {split} split's {spectrum} images", examples, hint)


def _report_duplicates(table: pd.DataFrame) -> None:
    """Report the rows of `table` that have the same `component`, and so are one image."""
    duplicates = table[table.duplicated("component", keep=False)]
    if duplicates.empty:
        return
    groups = duplicates.assign(subject=duplicates["subject"].mask(duplicates["subject"] == "")).groupby(
        "component", sort=False
    )
    names, differs = groups["file"].agg(" = ".join), groups[["split", "subject", "spectrum", "role"]].nunique() > 1
    hint = "Keep one of each."
    report_error("The same image is in more than one split", names[differs["split"]], hint)
    has_conflict = differs.any(axis=1)
    report_error(
        "The same image has more than one subject, spectrum or role", names[has_conflict & ~differs["split"]], hint
    )
    report_warning("Images are listed more than once, under different names", names[~has_conflict], hint)
