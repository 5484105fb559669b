"""Cohort normalization, applied to the template so that a score stays an inner product."""

from torch import Tensor

COHORT_EXPONENT = -0.25  # -0.5 would equalize the spread of impostor scores across faces; this is half of it


def compute_cohort_scales[Spreads: (Tensor, float)](spreads: Spreads) -> Spreads:
    """Return template scale factors that down-weight faces prone to false accepts.

    Args:
        spreads: For each face, the mean squared score against the training images, as a multiple of that of a random
            direction. A float, or a tensor of any shape.

    Returns:
        `(1 + spreads) ** COHORT_EXPONENT`, with the type and shape of `spreads`.
    """
    return (1 + spreads) ** COHORT_EXPONENT
