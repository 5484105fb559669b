"""Selection of the penalty for pairs of one view, from the scores of identities that a head was not fitted to."""

import numpy as np
from numpy.typing import NDArray

FAR, MAX_KIND_FAR = 0.01, 0.015  # of all pairs; and of those of one view, or of two
CANDIDATE_DEVIATIONS = np.linspace(0, 2, 21)  # in standard deviations of the impostor scores
SMOOTHING_DEVIATIONS = 0.3  # a genuine pair this near to the threshold counts in part, which steadies the choice
MIN_PAIR_COUNT = 50  # impostor pairs of either kind


def select_view_penalty(
    scores: NDArray[np.float32], is_genuine: NDArray[np.bool_], is_same_view: NDArray[np.bool_]
) -> float:
    """Return the penalty with the highest TAR at `FAR`, among those that keep both kinds of pairs to `MAX_KIND_FAR`.

    If none does, it is the one that comes closest. It is 0 with too few pairs. The arguments have one shape.
    """
    kinds = ~is_genuine & is_same_view, ~is_genuine & ~is_same_view
    if min(map(np.count_nonzero, kinds)) < MIN_PAIR_COUNT or not is_genuine.any():
        return 0.0
    deviation = max(float(scores[~is_genuine].std()), 1e-12)

    def evaluate_penalty(penalty: float) -> tuple[float, float]:
        margins = scores - penalty * is_same_view
        margins -= np.quantile(margins[~is_genuine], 1 - FAR)
        max_far = max(MAX_KIND_FAR, *(float(np.mean(margins[is_kind] > 0)) for is_kind in kinds))
        return -max_far, float(np.tanh(margins[is_genuine] / (SMOOTHING_DEVIATIONS * deviation)).mean())

    return max((deviation * CANDIDATE_DEVIATIONS).tolist(), key=evaluate_penalty)
