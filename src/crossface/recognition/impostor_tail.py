"""An estimate of the upper tail of impostor scores, by which pairs of views are calibrated against each other."""

from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

TAIL_DEVIATIONS = NormalDist().inv_cdf(0.99)
MIN_PAIR_COUNT = 50


def estimate_tail(impostor_scores: NDArray[np.floating]) -> float:
    """Return the score that 1% of `impostor_scores` would exceed, or NaN if there are fewer than `MIN_PAIR_COUNT`.

    It comes from their mean and deviation, which need far fewer pairs than a percentile.
    """
    if len(impostor_scores) < MIN_PAIR_COUNT:
        return np.nan
    return float(impostor_scores.mean() + TAIL_DEVIATIONS * impostor_scores.std())
