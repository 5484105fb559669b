"""The metrics of a caller's own score matrix, with validation of its inputs."""

from collections.abc import Hashable, Iterable, Mapping, Set
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from crossface.errors import CrossfaceError
from crossface.evaluation.metrics import Identification, Mask, Scores, Verification, summarize_metrics


def compute_metrics(
    scores: ArrayLike, probe_subjects: Iterable[Hashable], gallery_subjects: Iterable[Hashable]
) -> dict[str, Any]:
    """Compute the verification and identification metrics of a score matrix.

    Subject ids are compared as given, so `7` and `"7"` are different subjects. A pandas Series or DataFrame is read
    by position, not by label. A probe whose subject is not in the gallery adds impostor pairs, and is excluded from
    `rank1`, `cmc` and `map`.

    Args:
        scores: (probes, gallery) similarity scores: an array, a tensor on any device, or nested lists. Higher means
            more similar, so negate distances.
        probe_subjects: The subject id of each row of `scores`.
        gallery_subjects: The subject id of each column of `scores`.

    Returns:
        The same dict as a protocol's entry in `results.json`: `auc`, `eer`, `tar_at_far`, `rank1`, `map` and `cmc`
        as fractions, and the counts `genuine_pairs` and `impostor_pairs`. `tar_at_far` maps `"0.001"`, `"0.01"` and
        `"0.05"` to the TAR, or to None where there are too few impostor pairs to resolve that FAR.

    Raises:
        CrossfaceError: If the shapes do not match, a score is not a finite real number, a subject id is missing, or
            there is no genuine or no impostor pair.

    Example:
        The genuine scores 0.9 and 0.4 beat four and three of the four impostor scores, so the AUC is 7 / 8. The mates
        have ranks 1 and 2.

        >>> scores = [[0.9, 0.2, 0.1], [0.6, 0.4, 0.3]]
        >>> metrics = compute_metrics(scores, ["a", "b"], ["a", "b", "c"])
        >>> metrics["auc"], metrics["cmc"], metrics["map"]
        (0.875, [0.5, 1.0, 1.0], 0.75)
    """
    matrix, is_genuine = parse_score_matrix(scores, probe_subjects, gallery_subjects)
    return summarize_metrics(
        Verification.from_scores(matrix, is_genuine), Identification.from_scores(matrix, is_genuine), matrix.shape[1]
    )


def parse_score_matrix(
    scores: ArrayLike, probe_subjects: Iterable[Hashable], gallery_subjects: Iterable[Hashable]
) -> tuple[Scores, Mask]:
    """Validate the arguments of `compute_metrics`, which documents them and the errors.

    Returns:
        The (probes, gallery) floating-point scores, and the mask of their genuine pairs.
    """
    matrix = _convert_scores(scores)
    subject_indices: dict[Hashable, int] = {}
    probes = _index_subjects("probe_subjects", probe_subjects, subject_indices)
    gallery = _index_subjects("gallery_subjects", gallery_subjects, subject_indices)
    if matrix.shape != (expected_shape := (len(probes), len(gallery))):
        raise CrossfaceError(
            f"scores has shape {matrix.shape}, but (len(probe_subjects), len(gallery_subjects)) is {expected_shape}."
        )
    if not (is_finite := np.isfinite(matrix)).all():
        row, column = np.unravel_index(is_finite.argmin(), matrix.shape)
        raise CrossfaceError(f"scores must be finite, but scores[{row}, {column}] is {matrix[row, column]}.")
    is_genuine = probes[:, None] == gallery
    if not is_genuine.any():
        raise CrossfaceError(
            "There is no genuine pair: no id in probe_subjects is in gallery_subjects. "
            "Ids are compared as given, so 7 and '7' differ."
        )
    if is_genuine.all():
        raise CrossfaceError("There is no impostor pair: all ids in probe_subjects and gallery_subjects are equal.")
    return matrix, is_genuine


def _convert_scores(scores: Any) -> Scores:
    """Return `scores` as a floating-point array, with NaN for masked entries."""
    if hasattr(scores, "detach"):  # a tensor; an isinstance check would import torch
        scores = scores.detach().cpu()
        scores = scores.float() if scores.element_size() < 4 else scores  # NumPy has no bfloat16
    try:
        matrix = np.asarray(scores)
        if matrix.dtype.kind not in "biufO":
            raise TypeError(f"its dtype is {matrix.dtype}")
        matrix = matrix if matrix.dtype.kind == "f" else matrix.astype(np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise CrossfaceError(f"scores must be a (probes, gallery) matrix of real numbers: {error}") from error
    return np.where(scores.mask, np.nan, matrix) if np.ma.is_masked(scores) else matrix


def _index_subjects(name: str, subjects: Any, subject_indices: dict[Hashable, int]) -> NDArray[np.intp]:
    """Look up each of `subjects` in `subject_indices`, adding new ids. Errors call the argument `name`."""
    requirement = f"{name} must be a one-dimensional sequence of subject ids"
    if isinstance(subjects, str | bytes | Set | Mapping):
        raise CrossfaceError(f"{requirement}, not a {type(subjects).__name__}.")
    if getattr(subjects, "ndim", 1) != 1:
        raise CrossfaceError(f"{requirement}, but has shape {tuple(subjects.shape)}.")
    try:
        # Tensor elements hash by identity, so they become Python scalars.
        ids = [subject.tolist() if hasattr(subject, "tolist") else subject for subject in subjects]
        indices = [subject_indices.setdefault(subject, len(subject_indices)) for subject in ids]
    except TypeError as error:
        raise CrossfaceError(f"{requirement}: {error}") from error
    for position, subject in enumerate(ids):
        if pd.isna(subject):
            raise CrossfaceError(f"{name}[{position}] is {subject}. Each image needs a subject id.")
    return np.array(indices, np.intp)
