"""Fitting of a `CohortProfile` to calibration templates, and to perturbed copies of some of them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from crossface.recognition.calibration.perturbations import PERTURBATIONS, perturb_crops
from crossface.recognition.decisions.cohort_profile import (
    AXES_DTYPE,
    AXES_PER_DETECTOR,
    GROUP_AXIS_COUNT,
    CohortProfile,
    Matrix,
    SpectrumProfile,
    compute_lengths,
    compute_responses,
    project_templates,
)
from crossface.recognition.model import Model

MAX_SAMPLE_SIZE = 1024  # templates that the axes are fitted to
COPIES_PER_PERTURBATION = 32  # in each spectrum
FOLD_COUNT = 5
RIDGE = 0.01  # times the templates' total variance; a detector ignores the directions in which they vary more

type Indices = NDArray[np.intp]


@dataclass(frozen=True)
class PerturbedTemplates:
    """The (copies, template_size) `vectors` of perturbed images, the `rows` of their originals, and their `kinds`."""

    vectors: Matrix
    rows: Indices
    kinds: Indices


def embed_perturbed_copies(
    model: Model, crops: Mapping[int, NDArray[np.uint8]], spectra: NDArray[np.str_]
) -> PerturbedTemplates:
    """Embed random copies of `crops`, which are given by row, under each perturbation. `spectra` has every row's."""
    rng, available, parts = np.random.default_rng(0), np.array(sorted(crops)), []
    kinds = np.tile(np.arange(len(PERTURBATIONS)), COPIES_PER_PERTURBATION)
    for spectrum in np.unique(spectra[available]):
        rows = np.resize(rng.permutation(available[spectra[available] == spectrum]), len(kinds))
        copies = perturb_crops(np.stack([crops[row] for row in rows.tolist()]), kinds, rng)
        parts.append((np.asarray(model.compute_templates(copies, spectrum)), rows, kinds))
    return PerturbedTemplates(*map(np.concatenate, zip(*parts, strict=True)))


def fit_cohort_profile(
    vectors: Matrix, spectra: NDArray[np.str_], subjects: Indices, copies: PerturbedTemplates, measures: Matrix
) -> tuple[CohortProfile, Matrix]:
    """Fit the profile of the calibration images.

    Args:
        vectors: Their (images, template_size) templates.
        spectra: The spectrum of each.
        subjects: The subject index of each.
        copies: Perturbed copies of some of them.
        measures: Their (images, measures) `CalibratedModel.measure_templates`.

    Returns:
        The profile, and the images' (images, axes) centered coordinates. Each image's are from axes that were fitted
        without its subject, so they are spread like those of a new subject.
    """
    names, spectrum_indices = np.unique(spectra, return_inverse=True)
    units = vectors / compute_lengths(vectors)[:, None]
    unit_means, means = (np.stack([rows[spectra == name].mean(0) for name in names]) for rows in (units, vectors))
    sample = np.random.default_rng(0).permutation(len(units))[:MAX_SAMPLE_SIZE]
    centered, originals = (units[rows] - unit_means[spectrum_indices[rows]] for rows in (sample, copies.rows))
    changes = copies.vectors / compute_lengths(copies.vectors)[:, None] - unit_means[spectrum_indices[copies.rows]]
    changes -= originals * (np.vecdot(changes, originals) / compute_lengths(originals) ** 2)[:, None]
    gram = centered @ centered.T
    # Impostor pairs alone select the group axes, or each would describe one subject.
    group_weights = _compute_principal_weights(gram * (subjects[sample, None] != subjects[sample]), GROUP_AXIS_COUNT)[1]
    group_weights /= compute_lengths(group_weights.T @ centered)
    group_axes = group_weights.T @ centered

    def fit_axes(excluded_fold: int | None) -> Matrix:
        is_used, is_copy_used = (subjects[rows] % FOLD_COUNT != excluded_fold for rows in (sample, copies.rows))
        kind_changes = [changes[is_copy_used & (copies.kinds == kind)] for kind in range(len(PERTURBATIONS))]
        detectors = _fit_detectors(kind_changes, centered[is_used], gram[np.ix_(is_used, is_used)])
        return np.concatenate([detectors, group_axes])

    def compute_offsets(axes: Matrix) -> Matrix:
        return np.hstack([unit_means @ axes[:-GROUP_AXIS_COUNT].T, means @ group_axes.T])

    axes = fit_axes(None)
    coordinates = np.empty((len(vectors), len(axes)), np.float32)
    for fold in np.unique(subjects % FOLD_COUNT).tolist():
        rows, fold_axes = np.flatnonzero(subjects % FOLD_COUNT == fold), fit_axes(fold)
        coordinates[rows] = (
            project_templates(vectors[rows], fold_axes) - compute_offsets(fold_axes)[spectrum_indices[rows]]
        )
    for subject in np.unique(subjects[sample]):  # all images must share the group axes, so only its own terms go
        rows, is_own = np.flatnonzero(subjects == subject), subjects[sample] == subject
        own_terms = (vectors[rows] - means[spectrum_indices[rows]]) @ centered[is_own].T @ group_weights[is_own]
        coordinates[rows, -GROUP_AXIS_COUNT:] -= own_terms

    values, profiles = np.hstack([compute_responses(coordinates), measures]), {}
    for name, offsets in zip(names, compute_offsets(axes), strict=True):
        medians, upper_values = np.quantile(values[spectra == name], [0.5, 0.84], axis=0)
        deviations = np.maximum(upper_values - medians, 1e-3 * np.abs(medians) + 1e-9)  # a measure may be constant
        profiles[str(name)] = SpectrumProfile(
            offsets=offsets.tolist(), medians=medians.tolist(), deviations=deviations.tolist()
        )
    profile = CohortProfile(detector_count=len(PERTURBATIONS), axes=axes.astype(AXES_DTYPE).tobytes(), spectra=profiles)
    return profile, coordinates


def _fit_detectors(kind_changes: list[Matrix], centered: Matrix, gram: Matrix) -> Matrix:
    """Return each kind's principal axes, less what the `centered` templates, with that `gram` matrix, can explain."""
    parts = []
    for changes in kind_changes:
        variances, weights = _compute_principal_weights(changes @ changes.T, AXES_PER_DETECTOR)
        parts.append(weights.T @ changes / np.sqrt(variances[-1]))
    axes, ridge = np.concatenate(parts), max(RIDGE * np.trace(gram), 1e-12) * np.eye(len(gram), dtype=np.float32)
    return np.asarray(axes - np.linalg.solve(gram + ridge, centered @ axes.T).T @ centered, np.float32)


def _compute_principal_weights(gram: Matrix, count: int) -> tuple[Matrix, Matrix]:
    """Return the `count` largest eigenvalues of `gram` in ascending order, and their eigenvectors as columns."""
    values, vectors = np.linalg.eigh(gram)
    return values[-count:].clip(min=1e-12), vectors[:, -count:]
