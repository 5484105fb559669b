"""Decision thresholds for a target false accept rate and a gallery of a given size."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import comb, isfinite
from numbers import Real
from statistics import NormalDist
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field, model_validator

from crossface.errors import CrossfaceError
from crossface.evaluation.metrics import count_above
from crossface.evaluation.pooling import pool_templates
from crossface.recognition.camera_features import Features
from crossface.recognition.novelty import CameraProfile, fit_camera_profile
from crossface.validation import ConfigModel

FAR = 0.01
MAX_IMAGES_PER_SPECTRUM, MAX_IMAGES_PER_SUBJECT = 10_000, 16  # both within one spectrum
GRID_SIZE = 64
MIN_POOLED_IMAGE_COUNT = 3  # of the median subject; fewer do not show what pooling does to the scores

Floats = NDArray[np.float64]
GalleryComposition = Mapping[tuple[str, int], int]  # (spectrum, images per subject) -> subject count
PooledSides = Literal["probe", "gallery", "both"]
POOLED_SIDES: dict[tuple[bool, bool], PooledSides] = {
    (True, False): "probe",
    (False, True): "gallery",
    (True, True): "both",
}
Fraction = Annotated[float, Field(ge=0, le=1)]


class ImpostorDistribution(ConfigModel):
    """The fraction of impostor comparisons above each of the ascending `scores`, for one pair of spectra.

    `people` is the number of calibration subjects. The field names are keys in stored models.
    """

    probe: str
    gallery: str
    people: int
    pairs: int = Field(ge=1)  # pairs of distinct subjects
    scores: list[float] = Field(min_length=1)
    rates: list[list[Fraction]] = Field(min_length=1)  # row k: against the best of 2**k images of a subject
    missed: list[Fraction]  # FRR at each score; empty if there were no genuine pairs
    profile: CameraProfile | None = None  # of the probe images; None in models of format 4
    pooled: dict[PooledSides, ImpostorDistribution] = Field(default_factory=dict)  # with one template per subject there

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if any(len(row) != len(self.scores) for row in (*self.rates, self.missed or self.scores)):
            raise ValueError(f"missed and every row of rates must have the length of scores ({len(self.scores)})")
        return self

    def interpolate_score(self, rate: float) -> float:
        """Return the score that the fraction `rate` of single-image impostor comparisons exceed."""
        return float(np.interp(-rate, np.negative(self.rates[0]), self.scores))

    def estimate_deviation(self) -> float:
        """Return the standard deviation of a normal distribution with the same median and 90th percentile."""
        return (self.interpolate_score(0.1) - self.interpolate_score(0.5)) / NormalDist().inv_cdf(0.9)

    def compute_far(self, scores: Floats, image_count: int) -> Floats:
        """Return the FAR at each of `scores` against one subject who has `image_count` enrolled images.

        Beyond the largest measured image count, the rate grows in proportion to `image_count`. A sample tends to lack
        the most similar impostors, so one extra pair is assumed to exceed every score.
        """
        level, log_rates = np.log2(image_count), np.log(np.add(self.rates, 1 / self.pairs))
        lower_level = min(int(level), len(log_rates) - 1)
        step = log_rates[lower_level + 1] - log_rates[lower_level] if lower_level + 1 < len(log_rates) else np.log(2)
        return np.exp(np.interp(scores, self.scores, log_rates[lower_level] + (level - lower_level) * step)).clip(
            max=1 - 1e-12
        )


@dataclass(frozen=True)
class Threshold:
    """A match must exceed `score`; None means that no decision is possible. `basis` explains either case.

    `resolve`, if set, maps a score to the threshold for the images that it came from, which `accepts` then applies.
    """

    score: float | None
    basis: str
    resolve: Callable[[float], Threshold] | None = field(default=None, repr=False, compare=False)

    def accepts(self, score: float) -> bool | None:
        """Return whether `score` is a match, or None if there is no threshold or it does not hold for the images."""
        if self.resolve is not None:
            return self.resolve(score).accepts(score)
        return None if self.score is None else bool(score > self.score)


def compute_threshold(
    distributions: Sequence[ImpostorDistribution],
    far: float,
    probe: str,
    composition: GalleryComposition,
    is_probe_pooled: bool = False,
    pooled_spectra: Collection[str] = (),
) -> Threshold:
    """Compute the score that an unenrolled probe exceeds, against any enrolled subject, with probability `far`.

    Args:
        distributions: The model's impostor distributions.
        far: Target false accept rate, as a fraction.
        probe: Spectrum of the probe.
        composition: Number of enrolled subjects by (spectrum, image count).
        is_probe_pooled: Whether the probe is pooled from a video's frames.
        pooled_spectra: The spectra in which some enrolled template is pooled.

    Returns:
        A threshold, whose `score` is None if a pair of spectra has no distribution or too few subjects for `far`. A
        video lies between one image and a subject's pooled images, so it gets the higher of their thresholds.

    Raises:
        CrossfaceError: If `far` is not in (0, 1).
    """
    if not 0 < far < 1:
        raise CrossfaceError(f"far, the false-accept rate, is a fraction between 0 and 1, such as 0.01 (got {far!r}).")
    spectra = {spectrum for spectrum, _ in composition}
    by_gallery = {item.gallery: item for item in distributions if item.probe == probe and item.gallery in spectra}
    threshold = _solve_threshold(by_gallery, far, probe, composition)
    if threshold.score is None or not (is_probe_pooled or pooled_spectra):
        return threshold
    thresholds = []
    for pools_probe, pools_gallery in product({False, is_probe_pooled}, {False, bool(pooled_spectra)}):
        variants = {}
        for spectrum, item in by_gallery.items():
            sides = POOLED_SIDES.get((pools_probe, pools_gallery and spectrum in pooled_spectra))
            if sides and sides not in item.pooled:
                return Threshold(
                    None,
                    f"No decision: the model has no thresholds for {spectrum if sides == 'gallery' else probe} videos. "
                    "Run `crossface calibrate --keep-statistics` on labelled videos, or on at least "
                    f"{MIN_POOLED_IMAGE_COUNT} images of each person and spectrum.",
                )
            variants[spectrum] = item.pooled[sides].model_copy(update={"profile": item.profile}) if sides else item
        thresholds.append(_solve_threshold(variants, far, probe, composition))
    strictest = max(thresholds, key=lambda item: np.inf if item.score is None else item.score)
    return strictest if strictest.score is None else replace(strictest, basis=f"With video: {strictest.basis}")


def build_fixed_threshold(score: float) -> Threshold:
    """Return the threshold at a caller's `score`. It states no rate, so it applies to any image.

    Raises:
        CrossfaceError: If `score` is not a finite number.
    """
    if isinstance(score, bool) or not isinstance(score, Real) or not isfinite(score):
        raise CrossfaceError(f"threshold must be a finite score, such as 0.05 (got {score!r}).")
    return Threshold(float(score), f"The threshold is {float(score):g}, as given. Its false-accept rate is unknown.")


def _solve_threshold(
    by_gallery: Mapping[str, ImpostorDistribution], far: float, probe: str, composition: GalleryComposition
) -> Threshold:
    if missing := sorted({spectrum for spectrum, _ in composition} - set(by_gallery)):
        return Threshold(
            None,
            f"No decision: the model has no thresholds for {probe} against {missing[0]} images. Train with "
            "validation people, or run `crossface calibrate` on labelled images, or give a threshold.",
        )
    used = [by_gallery[spectrum] for spectrum in {spectrum for spectrum, _ in composition}]
    scores = np.unique(np.concatenate([distribution.scores for distribution in used]))
    log_reject_probability = sum(
        subject_count * np.log1p(-by_gallery[spectrum].compute_far(scores, image_count))
        for (spectrum, image_count), subject_count in composition.items()
    )
    fars = -np.expm1(np.asarray(log_reject_probability))
    subject_count = min(distribution.people for distribution in used)
    enrolled_count = sum(composition.values())
    limits = [_compute_min_far(distribution.people, distribution.pairs, enrolled_count) for distribution in used]
    if far < (min_far := max(fars[-1], *limits)):
        required_count = bisect_left(
            range(10**9), True, subject_count + 1, key=lambda n: _compute_min_far(n, comb(n, 2), enrolled_count) <= far
        )
        return Threshold(
            None,
            f"No decision: the model's {subject_count:,} calibration people are too few "
            + f"for a false-accept rate of {far:g}"
            + f" among {enrolled_count:,} people" * (enrolled_count > 1)
            + f". They support {1.05 * min_far:.2g} and more" * bool(min_far < 0.5)
            + f". Run `crossface calibrate` on at least {required_count:,} labelled people.",
        )
    score = float(np.interp(-np.log(far), -np.log(fars), scores))
    basis = (
        f"The threshold is {score:.4f}, for a false-accept rate of {far:g}, from {subject_count:,} calibration people."
    )
    if len(used) == 1 and used[0].missed:
        basis += f" It rejects {np.interp(score, used[0].scores, used[0].missed):.1%} of their genuine pairs."
    if used[0].profile is None:
        basis += " This model has no camera profile; `crossface calibrate --keep-statistics` adds one."
    return Threshold(score, basis)


def _compute_min_far(subject_count: int, pair_count: int, enrolled_count: int) -> float:
    """Return the lowest FAR that accepts 4 to 10 subject pairs. More frames of a pair add no independent evidence."""
    return 1 - max(1 - min(max(subject_count / 10, 4), 10) / pair_count, 0) ** enrolled_count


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


def fit_impostor_distributions(
    templates: NDArray[np.float32], table: pd.DataFrame, features: Features | None = None
) -> list[ImpostorDistribution]:
    """Fit one distribution for each ordered pair of spectra that has impostor pairs.

    Each has `pooled` variants for its sides on which most subjects have `MIN_POOLED_IMAGE_COUNT` images or more.

    Args:
        templates: (images, template_size) array.
        table: The `subject` and `spectrum` of each row of `templates`.
        features: The `compute_camera_features` of each row. Without them, probes cannot be checked for novelty.

    Returns:
        The distributions; empty with fewer than two subjects.
    """
    subjects, rng = table["subject"].factorize()[0], np.random.default_rng(0)
    rows_by_spectrum = {
        str(name): np.asarray(rows)[np.lexsort((rng.random(len(rows)), subjects[rows]))]
        for name, rows in table.groupby("spectrum").indices.items()
    }
    profiles = {
        name: None if features is None else fit_camera_profile(features[rows], subjects[rows])
        for name, rows in rows_by_spectrum.items()
    }
    images = {name: _Side(name, templates[rows], subjects[rows]) for name, rows in rows_by_spectrum.items()}
    pooled = {name: _pool_subjects(side) for name, side in images.items()}
    distributions = []
    for probe, gallery in product(images, repeat=2):
        if (distribution := _fit_distribution(images[probe], images[gallery])) is None:
            continue
        variants = {}
        for (pools_probe, pools_gallery), sides in POOLED_SIDES.items():
            first, second = (pooled if pools_probe else images)[probe], (pooled if pools_gallery else images)[gallery]
            if first and second and (variant := _fit_distribution(first, second)):
                # Within one spectrum, a pooled template contains the genuine image that it is compared with.
                variants[sides] = variant.model_copy(update={"missed": []} if probe == gallery else {})
        distributions.append(distribution.model_copy(update={"profile": profiles[probe], "pooled": variants}))
    return distributions


@dataclass(frozen=True)
class _Side:
    """The (count, template_size) `templates` of one `spectrum`, with their ascending `subjects`."""

    spectrum: str
    templates: NDArray[np.float32]
    subjects: NDArray[np.intp]


def _pool_subjects(side: _Side) -> _Side | None:
    subjects, starts, counts = np.unique(side.subjects, return_index=True, return_counts=True)
    if np.median(counts) < MIN_POOLED_IMAGE_COUNT:
        return None
    return _Side(side.spectrum, np.stack(list(map(pool_templates, np.split(side.templates, starts[1:])))), subjects)


def _fit_distribution(probes: _Side, gallery: _Side) -> ImpostorDistribution | None:
    scores = probes.templates @ gallery.templates.T
    same = probes.subjects[:, None] == gallery.subjects
    genuine = np.sort(scores[same & ~np.eye(len(same), dtype=bool) if probes is gallery else same])
    scores[same] = -np.inf
    if not len(impostor := np.sort(scores[~same])):
        return None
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
