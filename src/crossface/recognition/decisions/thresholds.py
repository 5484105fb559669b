"""Decision thresholds for a target false accept rate and a gallery of a given size."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import comb, isfinite
from numbers import Real
from statistics import NormalDist
from typing import Annotated, Literal, Never, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from crossface.errors import CrossfaceError
from crossface.recognition.decisions.novelty import CameraProfile
from crossface.recognition.decisions.traits import MarginScales
from crossface.validation import ConfigModel

FAR = 0.01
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

    A score here is less its pair's margin. `people` is the number of calibration subjects. The field
    names are keys in stored models.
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
    margin_scales: MarginScales | None = None  # None, and `scores` without margins, in format 6 and earlier

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if any(len(row) != len(self.scores) for row in (*self.rates, self.missed or self.scores)):
            raise ValueError(f"missed and every row of rates must have the length of scores ({len(self.scores)})")
        return self

    def interpolate_score(self, rate: float) -> float:
        """Return the score that the fraction `rate` of single-image impostor comparisons exceed."""
        return float(np.interp(-rate, np.negative(self.rates[0]), self.scores))

    def get_margin_scales(self) -> MarginScales:
        """Return `margin_scales`, or else a deviation that is estimated from the median and the 90th percentile."""
        spread = self.interpolate_score(0.1) - self.interpolate_score(0.5)
        return self.margin_scales or MarginScales(deviation=spread / NormalDist().inv_cdf(0.9))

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
    """A match must exceed `score`; None means that no decision is possible. `basis` explains either case."""

    score: float | None
    basis: str

    @classmethod
    def from_score(cls, score: float, basis: str) -> Self:
        """Return the threshold at `score`, which is NaN if no decision is possible."""
        return cls(None if np.isnan(score) else float(score), basis)

    def accepts(self, score: float) -> bool | None:
        """Return whether `score` is a match, or None if there is no threshold."""
        return None if self.score is None else bool(score > self.score)

    def prevent_decisions(self) -> Threshold:
        """Return this threshold with a `BaseScore`."""
        return self if self.score is None else replace(self, score=BaseScore(self.score))


class BaseScore(float):
    """The threshold before a pair's margin is added. Alone it holds no rate, so comparing a score with it raises."""

    __array_ufunc__ = None  # NumPy then leaves a comparison to this class

    def _reject_comparison(self, other: object) -> Never:
        raise CrossfaceError(
            "A score alone cannot be decided, since its threshold depends on both images. Use "
            "model.verify(probes, references, far=...).accepted, or a gallery's candidates."
        )

    __lt__ = __le__ = __gt__ = __ge__ = _reject_comparison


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
    select_far(far)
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
            variants[spectrum] = item.pooled[sides] if sides else item
        thresholds.append(_solve_threshold(variants, far, probe, composition))
    strictest = max(thresholds, key=lambda item: np.inf if item.score is None else item.score)
    return strictest if strictest.score is None else replace(strictest, basis=f"With video: {strictest.basis}")


def select_far(far: float | None, threshold: float | None = None) -> float:
    """Return `far`, or `FAR` for None.

    Raises:
        CrossfaceError: If `far` is not in (0, 1), or is given together with a fixed `threshold`.
    """
    if far is None:
        return FAR
    if threshold is not None:
        raise CrossfaceError(f"Give either far or threshold (got far={far!r} and threshold={threshold!r}).")
    if not (isinstance(far, Real) and 0 < far < 1):
        raise CrossfaceError(f"far, the false-accept rate, is a fraction between 0 and 1, such as 0.01 (got {far!r}).")
    return far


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
        f"The base threshold is {score:.4f}, for a false-accept rate of {far:g}, "
        f"from {subject_count:,} calibration people."
    )
    if len(used) == 1 and used[0].missed:
        basis += f" It rejects {np.interp(score, used[0].scores, used[0].missed):.1%} of their genuine pairs."
    if used[0].margin_scales is None:
        basis += " It may not hold for covered faces until you run `crossface calibrate --keep-statistics`."
    return Threshold(score, basis)


def _compute_min_far(subject_count: int, pair_count: int, enrolled_count: int) -> float:
    """Return the lowest FAR that accepts 4 to 10 subject pairs. More frames of a pair add no independent evidence."""
    return 1 - max(1 - min(max(subject_count / 10, 4), 10) / pair_count, 0) ** enrolled_count
