"""Fitting of the margins that give the calibration set's groups and views the false accept rate of its other pairs."""

from itertools import product
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from crossface.recognition.decisions.cohort_profile import Matrix
from crossface.recognition.decisions.traits import MarginScales, Traits

TAIL_DEVIATIONS, MIN_PAIR_COUNT = NormalDist().inv_cdf(0.99), 50
UNKNOWN_VIEW_DEVIATIONS = 0.6  # the further gap of two images of a view that the calibration pairs lack
MAX_GROUP_GAIN = 2.0  # an axis adds its product to the score once, so much more is sampling noise

type Mask = NDArray[np.bool_]


def fit_margin_scales(scores: Matrix, is_impostor: Mask, probes: Traits, references: Traits) -> MarginScales:
    """Fit the scales to the (probes, references) `scores` of those pairs for which `is_impostor`."""
    scores = scores - probes.views @ references.views.T
    deviation = float(scores[is_impostor].std())
    return MarginScales(
        deviation=deviation,
        group_gains=_fit_group_gains(scores, is_impostor, probes.memberships, references.memberships),
        view_gaps=_fit_view_gaps(scores, is_impostor, probes.view_weights, references.view_weights, deviation),
    )


def _fit_group_gains(scores: Matrix, is_impostor: Mask, first: Matrix, second: Matrix) -> list[float]:
    """`first` and `second` are each side's memberships. A member lies one standard deviation along the group's axis."""
    limit, gains = _estimate_tail(scores[is_impostor]), []
    for sides in zip(first.T, second.T, strict=True):
        is_selected = is_impostor & np.outer(*(side > np.sqrt(2 * np.mean(side**2)) for side in sides))
        excess = _estimate_tail(scores[is_selected]) - limit
        gains.append(min(excess / float(np.outer(*sides)[is_selected].mean()), MAX_GROUP_GAIN) if excess > 0 else 0.0)
    return gains


def _fit_view_gaps(
    scores: Matrix, is_impostor: Mask, first: Matrix, second: Matrix, deviation: float
) -> list[list[float]]:
    """`first` and `second` are each side's view weights."""
    shape = first.shape[1], second.shape[1]
    cells = [scores[is_impostor & np.outer(*masks)] for masks in product(first.T > 0.5, second.T > 0.5)]
    tails, counts = np.reshape(list(map(_estimate_tail, cells)), shape), np.reshape(list(map(len, cells)), shape)
    if not (is_known := ~np.isnan(tails)).any():
        return np.zeros(shape).tolist()
    # A rare pair of views is measured too roughly to get a lower threshold than the common ones.
    reference = np.quantile(tails[is_known], 0.25, weights=counts[is_known], method="inverted_cdf")
    unknown_tails = tails[is_known].max() + UNKNOWN_VIEW_DEVIATIONS * deviation * np.eye(*shape)
    return (np.where(is_known, tails, unknown_tails) - reference).clip(min=0).tolist()


def _estimate_tail(impostor_scores: NDArray[np.floating]) -> float:
    """Return the score that 1% of `impostor_scores` would exceed, or NaN if there are fewer than `MIN_PAIR_COUNT`.

    It comes from their mean and deviation, which need far fewer pairs than a percentile.
    """
    if len(impostor_scores) < MIN_PAIR_COUNT:
        return np.nan
    return float(impostor_scores.mean() + TAIL_DEVIATIONS * impostor_scores.std())
