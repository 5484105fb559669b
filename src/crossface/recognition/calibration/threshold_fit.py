"""Fitting of all that a model's decisions need to the labeled images of subjects whom it was not trained on."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from math import comb

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from crossface.evaluation.metrics import count_above
from crossface.evaluation.pooling import pool_templates
from crossface.recognition.calibration.cohort_fit import (
    Indices,
    PerturbedTemplates,
    embed_perturbed_copies,
    fit_cohort_profile,
)
from crossface.recognition.calibration.margin_fit import fit_margin_scales
from crossface.recognition.decisions.cohort_profile import Matrix, compute_lengths
from crossface.recognition.decisions.novelty import CameraProfile, fit_camera_profile
from crossface.recognition.decisions.policy import compute_traits
from crossface.recognition.decisions.thresholds import (
    MIN_POOLED_IMAGE_COUNT,
    POOLED_SIDES,
    Floats,
    ImpostorDistribution,
)
from crossface.recognition.decisions.traits import MarginScales, Traits, compute_margins
from crossface.recognition.model import Model
from crossface.recognition.templates import Templates

MAX_IMAGES_PER_SPECTRUM, MAX_IMAGES_PER_SUBJECT = 10_000, 16  # both within one spectrum
MAX_CROP_COUNT = 1024  # that a caller need keep for `calibrate_decisions`
MIN_COHORT_SIZE = 10  # subjects; the axes of fewer would describe single ones
MAX_SAMPLE_SIZE = 1024  # images of each side, for the margins' scales
GROUP_MARGIN_FRACTION = 0.7  # that counts here, since the groups fit these subjects better than they will fit others
BLOCK_SIZE = 512  # probes
GRID_SIZE = 64


def select_calibration_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return the labeled rows of `table` to calibrate on, in order. The caps favor more subjects over more frames."""
    rows = table[table["subject"] != ""].sample(frac=1, random_state=0)
    rows = rows.assign(frame_index=rows.groupby(["spectrum", "subject"]).cumcount()).sort_values(
        "frame_index", kind="stable"
    )
    return table.loc[
        rows[rows["frame_index"] < MAX_IMAGES_PER_SUBJECT]
        .groupby("spectrum")
        .head(MAX_IMAGES_PER_SPECTRUM)
        .index.sort_values()
    ]


def calibrate_decisions(
    model: Model,
    templates: Templates,
    subjects: pd.Series,
    crops: Mapping[int, NDArray[np.uint8]],
    mean_subject_count: int = 0,
) -> None:
    """Set the `cohort` and the `impostor_distributions` of `model`, which are empty with fewer than two subjects.

    Args:
        model: The model that gave `templates`.
        templates: The (images, template_size) templates of single images.
        subjects: The subject of each row.
        crops: The crops of a random sample of the rows, by row index.
        mean_subject_count: If these subjects also gave the model's means, the number of all who did.
    """
    has_cohort = subjects.nunique() >= MIN_COHORT_SIZE and crops
    copies = embed_perturbed_copies(model, crops, templates.spectra) if has_cohort else None
    fit_decisions(model, templates, subjects.factorize()[0], copies, mean_subject_count)


def fit_decisions(
    model: Model,
    templates: Templates,
    subjects: Indices,
    copies: PerturbedTemplates | None,
    mean_subject_count: int = 0,
) -> None:
    """As `calibrate_decisions`, given the subject indices and the perturbed `copies`, or None for no cohort."""
    vectors, spectra, rng = np.asarray(templates), templates.spectra, np.random.default_rng(0)
    order = np.lexsort((rng.random(len(subjects)), subjects))
    rows_by_spectrum = {str(name): order[spectra[order] == name] for name in np.unique(spectra)}
    model.cohort, coordinates, sides = None, None, []
    if copies:
        parts = [model.measure_templates(vectors[rows], name) for name, rows in rows_by_spectrum.items()]
        measures = np.concatenate(parts)[np.concatenate(list(rows_by_spectrum.values())).argsort()]
        model.cohort, coordinates = fit_cohort_profile(vectors, spectra, subjects, copies, measures)
    for name, rows in rows_by_spectrum.items():
        side = templates[rows]
        profile = fit_camera_profile(side.facts["camera_features"], subjects[rows])
        traits = compute_traits(model, side, name, profile, None if coordinates is None else coordinates[rows])
        sides.append(_Side(name, np.asarray(side), subjects[rows], traits, profile))
    model.impostor_distributions = _fit_distributions(sides, mean_subject_count)


@dataclass(frozen=True, eq=False)
class _Side:
    """The (count, template_size) `vectors` of one `spectrum`, with their ascending `subjects`."""

    spectrum: str
    vectors: Matrix
    subjects: Indices
    traits: Traits
    profile: CameraProfile | None = None


def _fit_distributions(sides: list[_Side], mean_subject_count: int) -> list[ImpostorDistribution]:
    """Fit one for each ordered pair of `sides`, with `pooled` variants for the sides that `_pool_subjects` can pool."""
    pooled, distributions = {side: _pool_subjects(side) for side in sides}, []
    for probes, gallery in product(sides, repeat=2):
        if len({*probes.subjects, *gallery.subjects}) < 2:
            continue
        scales = _fit_margin_scales(probes, gallery)
        variants = {}
        for (pools_probe, pools_gallery), name in POOLED_SIDES.items():
            first, second = pooled[probes] if pools_probe else probes, pooled[gallery] if pools_gallery else gallery
            if first and second:
                # Within one spectrum, a pooled template contains the genuine image that it is compared with.
                update: dict[str, list[float]] = {"missed": []} if probes is gallery else {}
                variants[name] = _fit_distribution(first, second, scales, mean_subject_count).model_copy(update=update)
        distribution = _fit_distribution(probes, gallery, scales, mean_subject_count)
        distributions.append(distribution.model_copy(update={"profile": probes.profile, "pooled": variants}))
    return distributions


def _pool_subjects(side: _Side) -> _Side | None:
    """Return one template for each subject, with the traits that are linear in it. The others could only add margin."""
    subjects, starts, counts = np.unique(side.subjects, return_index=True, return_counts=True)
    if np.median(counts) < MIN_POOLED_IMAGE_COUNT:
        return None
    vectors = np.stack(list(map(pool_templates, np.split(side.vectors, starts[1:]))))
    scales = (compute_lengths(vectors) / compute_lengths(np.add.reduceat(side.vectors, starts)))[:, None]
    groups, views = (scales * np.add.reduceat(values, starts) for values in (side.traits.groups, side.traits.views))
    traits = Traits(0 * side.traits.excesses[starts], 0 * side.traits.novelties[starts], groups, views)
    return _Side(side.spectrum, vectors, subjects, traits)


def _fit_margin_scales(probes: _Side, gallery: _Side) -> MarginScales:
    rows, columns = (slice(None, None, len(side.subjects) // MAX_SAMPLE_SIZE + 1) for side in (probes, gallery))
    return fit_margin_scales(
        probes.vectors[rows] @ gallery.vectors[columns].T,
        probes.subjects[rows, None] != gallery.subjects[columns],
        probes.traits.select_rows(rows),
        gallery.traits.select_rows(columns),
    )


def _fit_distribution(
    probes: _Side, gallery: _Side, scales: MarginScales, mean_subject_count: int
) -> ImpostorDistribution:
    scores = probes.vectors @ gallery.vectors.T
    same = probes.subjects[:, None] == gallery.subjects
    is_genuine = same & ~np.eye(len(same), dtype=bool) if probes is gallery else same
    if mean_subject_count > 1 and same.any():
        # The mean of n subjects lowers their impostor scores by 1/n of a genuine score, and raises others' by as much.
        scores += 2 * scores[same].mean() / (mean_subject_count - 1)
    calibration_scales = scales.model_copy(
        update={"group_gains": [GROUP_MARGIN_FRACTION * gain for gain in scales.group_gains]}
    )
    for rows in (slice(start, start + BLOCK_SIZE) for start in range(0, len(scores), BLOCK_SIZE)):
        scores[rows] -= compute_margins(probes.traits.select_rows(rows), gallery.traits, calibration_scales)
    genuine = np.sort(scores[is_genuine])
    scores[same] = -np.inf
    impostor = np.sort(scores[~same])
    grid = np.unique(impostor[-np.geomspace(1, len(impostor), GRID_SIZE).round().astype(np.intp)])
    probe_subjects, gallery_subjects = set(probes.subjects), set(gallery.subjects)
    return ImpostorDistribution(
        probe=probes.spectrum,
        gallery=gallery.spectrum,
        people=len(probe_subjects | gallery_subjects),
        pairs=len(probe_subjects) * len(gallery_subjects) - comb(len(probe_subjects & gallery_subjects) + 1, 2),
        scores=grid.tolist(),
        rates=_compute_accept_rates(scores, gallery.subjects, grid).tolist(),
        missed=(1 - count_above(genuine, grid) / len(genuine)).tolist() if len(genuine) else [],
        margin_scales=scales,
    )


def _compute_accept_rates(scores: NDArray[np.float32], subjects: NDArray[np.intp], grid: NDArray[np.float32]) -> Floats:
    """Return the (levels, grid) fractions of `scores` above `grid`.

    Each level takes the maximum over pairs of a subject's columns, while more than half of the subjects remain.
    """
    rates, subject_count = [], len(np.unique(subjects))
    while 2 * len(np.unique(subjects)) > subject_count:
        sorted_scores = np.sort(scores, axis=None)
        rates.append(count_above(sorted_scores, grid) / max(count_above(sorted_scores, np.float32(-np.inf)), 1))
        frame_indices = np.arange(len(subjects)) - subjects.searchsorted(subjects)
        odd_columns = np.flatnonzero(frame_indices % 2)
        scores, subjects = np.maximum(scores[:, odd_columns - 1], scores[:, odd_columns]), subjects[odd_columns]
    return np.maximum.accumulate(rates)
