"""Copy a model with the embedding means of a new camera, and with thresholds fitted to its labeled images."""

import logging
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from crossface.data.decoding.video_formats import is_video
from crossface.data.image_selection import ImageSelection, build_image_table
from crossface.data.spectra import VISIBLE
from crossface.errors import CrossfaceError, format_examples
from crossface.evaluation.protocols import split_batches
from crossface.pipelines.inference.face_reader import FaceReader
from crossface.pipelines.overlap import get_training_table_hash
from crossface.recognition.calibration.threshold_fit import MAX_CROP_COUNT, calibrate_decisions, select_calibration_rows
from crossface.recognition.decisions.thresholds import Threshold
from crossface.recognition.model import Model
from crossface.recognition.model_file import FILE_NAME, save_model
from crossface.recognition.templates import Templates
from crossface.recognition.training_data import TrainingRecord, find_training_rows, hash_crop_batch, record_mean_data
from crossface.runs.directory import CONFIG_FILE, get_run_directory, read_config

log = logging.getLogger(__name__)

# Per spectrum. The mean of a smaller sample describes its subjects more than the camera.
MIN_IMAGE_COUNT, MIN_SUBJECT_COUNT = 10, 5


@dataclass(frozen=True)
class CalibrationResult:
    """The outcome of `calibrate_model`.

    Attributes:
        model_file: The new model file.
        recentered_spectra: The spectra whose means were refitted.
        thresholds: By probe spectrum, the threshold against one visible image at the default false-accept rate.
    """

    model_file: Path
    recentered_spectra: list[str]
    thresholds: dict[str, Threshold]


def calibrate_model(
    reader: FaceReader, weights: Path, selection: ImageSelection, output_path: Path, keep_statistics: bool = False
) -> CalibrationResult:
    """Write a calibrated copy of a model. The original's thresholds are not copied.

    The copy records the images and subjects of its means, so that it is never evaluated on them.

    Args:
        reader: Has the model, which is modified, and the camera that the new model stores.
        weights: The run directory or the file of that model.
        selection: The new camera's images. Paths provide labels only if `selection.name_by` or `selection.subject`
            is set. Test rows are skipped unless `selection.split` is "test".
        output_path: A `.safetensors` file, or the directory in which to create one.
        keep_statistics: Fit only the thresholds, so that the model's galleries stay valid.

    Returns:
        The new model's file, and a summary of what was fitted.

    Raises:
        CrossfaceError: The output file exists, the selection is invalid or has only test rows, a spectrum has too few
            images or subjects for a mean, or `keep_statistics` is set and there is no labeled held-out subject.
    """
    model_file = output_path if output_path.suffix == ".safetensors" else output_path / FILE_NAME
    if model_file.exists():
        raise CrossfaceError(f"{model_file} exists, and galleries or results may depend on it. Give --out a new path.")
    table, all_files = _build_calibration_table(selection)
    model, reader = reader.model, replace(reader, pool_frames=False)
    labeled_rows = select_calibration_rows(_select_held_out_rows(table, model, weights))
    mean_rows = table.iloc[:0] if keep_statistics else _select_mean_rows(table)
    means, records = ({}, []) if keep_statistics else _fit_means(reader, mean_rows, all_files)
    if means:
        reader.model = model = model.recenter(means)
    model.camera, model.impostor_distributions, model.cohort = reader.camera, [], None
    if len(labeled_rows):
        _calibrate_held_out_rows(reader, labeled_rows, mean_rows)
    if keep_statistics and not model.impostor_distributions:
        raise CrossfaceError(
            "--keep-statistics needs two or more labeled subjects that the model was not trained on, and that did not "
            "give its means. Give images of other subjects, with a manifest or --name-by."
        )
    model.training_data = [*model.training_data, *records]
    save_model(model, model_file)
    probe_spectra = sorted(set(table["spectrum"]) - {VISIBLE}) or [VISIBLE]
    thresholds = {spectrum: model.threshold(probe=spectrum) for spectrum in probe_spectra}
    return CalibrationResult(model_file, list(means), thresholds)


def _build_calibration_table(selection: ImageSelection) -> tuple[pd.DataFrame, pd.Series]:
    """Return the rows to calibrate on, and the files of all selected rows."""
    table = build_image_table(selection)
    if not selection.name_by:
        table["subject"] = table["subject"].mask(table["named_by"].isin(["folder", "file"]), "")
    if selection.split == "test":
        return table, table["file"]
    if (is_test := table["split"] == "test").all():
        raise CrossfaceError(
            f"All {len(table):,} rows have split=test. Add --split test if you report no metric on them."
        )
    return table[~is_test], table["file"]


def _select_mean_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Exclude the `val` rows if the others suffice, so that their subjects stay held out."""
    rows = table[table["split"] != "val"]
    subject_counts = _fill_missing_subjects(rows).groupby(rows["spectrum"]).agg(["size", "nunique"])
    is_sufficient = subject_counts.reindex(table["spectrum"].unique()) >= [MIN_IMAGE_COUNT, MIN_SUBJECT_COUNT]
    return rows if is_sufficient.all(axis=None) else table


def _select_held_out_rows(table: pd.DataFrame, model: Model, weights: Path) -> pd.DataFrame:
    """Exclude the subjects that `model` was fitted to, whose impostor scores are too low. Prefer `val` rows."""
    is_training = find_training_rows(model.training_data, table)
    if root := _find_training_root(weights):
        is_in_root = _is_in_directory(table["file"], root)
        if any(record.purpose == "training" for record in model.training_data):
            table_hash = get_training_table_hash(weights, root)
            is_training[is_in_root] |= find_training_rows(model.training_data, table[is_in_root], table_hash=table_hash)
        else:  # format 4 and earlier
            is_training |= is_in_root & (table["split"] == "train").to_numpy()
    rows = _drop_training_subjects(table, is_training)
    return rows[is_validation] if (is_validation := rows["split"] == "val").any() else rows


def _find_training_root(weights: Path) -> Path | None:
    run_directory = get_run_directory(weights)
    data_config = read_config(run_directory)["data"] if (run_directory / CONFIG_FILE).is_file() else {}
    # data.root may name a manifest file.
    return get_run_directory(Path(root)).resolve() if (root := data_config.get("root")) else None


def _is_in_directory(files: pd.Series, directory: Path) -> NDArray[np.bool_]:
    return np.array([Path(file).resolve().is_relative_to(directory) for file in files], bool)


def _drop_training_subjects(table: pd.DataFrame, is_training: NDArray[np.bool_]) -> pd.DataFrame:
    subjects = sorted(set(table["subject"][is_training]) - {""})
    if subjects:
        log.info(
            "Thresholds exclude the subjects that the model was trained on or that gave its means: %s.",
            format_examples(subjects),
        )
    return table[~is_training & ~table["subject"].isin(subjects)]


def _calibrate_held_out_rows(reader: FaceReader, table: pd.DataFrame, mean_rows: pd.DataFrame) -> None:
    """Fit the decisions of the reader's model to `table`, less the subjects whose crop it was trained on.

    `mean_rows` are those that have just given its means.
    """
    face_tables, parts, masks, rng = [], [], [], np.random.default_rng(0)
    for chunk in reader.iter_chunks(table, "Embedding"):
        # Only a sample of the crops stays in memory. All frames of a video count as its one row of `table`.
        crop_count = math.ceil(MAX_CROP_COUNT * chunk.faces.index.nunique() / len(table))
        sampled_crops = np.full(len(chunk.faces), None)
        for index in rng.permutation(len(chunk.faces))[:crop_count]:
            sampled_crops[index] = chunk.crops[index].copy()
        face_tables.append(chunk.faces.assign(crop=sampled_crops))
        parts.append(reader.embed_chunk(chunk))
        masks.append(find_training_rows(reader.model.training_data, chunk.faces.reset_index(), crops=chunk.crops))
    faces = _drop_training_subjects(pd.concat(face_tables, ignore_index=True), np.concatenate(masks))
    if len(faces := select_calibration_rows(faces)):  # a video has become several rows
        templates = cast(Templates, np.concatenate(parts))[faces.index.to_numpy()]
        crops_by_row = {row: crop for row, crop in enumerate(faces["crop"]) if crop is not None}
        has_overlap = faces["subject"].isin(mean_rows["subject"]).any()
        mean_subject_count = _fill_missing_subjects(mean_rows).groupby(mean_rows["spectrum"]).nunique().min()
        calibrate_decisions(
            reader.model, templates, faces["subject"], crops_by_row, mean_subject_count if has_overlap else 0
        )


def _fit_means(
    reader: FaceReader, table: pd.DataFrame, all_files: pd.Series
) -> tuple[dict[str, torch.Tensor], list[TrainingRecord]]:
    """Return each spectrum's mean uncentered embedding, with an equal weight for every subject, and their record."""
    if not any(map(is_video, table["file"])):  # otherwise the frames and subjects are not yet known
        _check_sample_size(table)
    subjects = _fill_missing_subjects(table)
    weights = 1 / subjects.groupby([table["spectrum"], subjects]).transform("size")
    sums: dict[str, Any] = defaultdict(float)
    face_tables, crop_hashes = [], []
    for chunk in reader.iter_chunks(table, "Measuring"):
        crop_hashes.append(hash_crop_batch(chunk.crops))
        frame_counts = chunk.faces.groupby([chunk.faces.index, "clip_index"])["file"].transform("size").to_numpy()
        face_weights = weights[chunk.faces.index].to_numpy() / frame_counts
        face_tables.append(chunk.faces.assign(weight=face_weights))
        for batch, spectrum in split_batches(chunk.faces["spectrum"], reader.model.batch_size):
            batch_weights = torch.tensor(face_weights[batch])
            sums[spectrum] += batch_weights @ reader.model.embed_uncentered(chunk.crops[batch], spectrum).double()
    _check_sample_size(faces := pd.concat(face_tables, ignore_index=True))
    weight_sums = faces.groupby("spectrum")["weight"].sum()
    means = {spectrum: (total / weight_sums[spectrum]).float() for spectrum, total in sorted(sums.items())}
    return means, [record_mean_data(faces, np.concatenate(crop_hashes), all_files[~all_files.isin(faces["file"])])]


def _fill_missing_subjects(table: pd.DataFrame) -> pd.Series:
    """Return the subject column, in which each unlabeled image or clip counts as a subject of its own."""
    keys = table["file"] + "#" + table["clip_index"].astype(str) if "clip_index" in table else table["file"]
    return table["subject"].mask(table["subject"] == "", keys)


def _check_sample_size(table: pd.DataFrame) -> None:
    for spectrum, rows in table.groupby("spectrum") if len(table) else [("usable", table)]:
        subject_count = _fill_missing_subjects(rows).nunique()
        if len(rows) < MIN_IMAGE_COUNT or subject_count < MIN_SUBJECT_COUNT:
            raise CrossfaceError(
                f"A spectrum's mean needs at least {MIN_IMAGE_COUNT} images of {MIN_SUBJECT_COUNT} subjects (got "
                f"{len(rows)} {spectrum} images of at most {subject_count}). Add images, or use --keep-statistics."
            )
