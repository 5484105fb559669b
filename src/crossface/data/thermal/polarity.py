"""Whether a thermal face is white-hot or black-hot, for `data.black_hot=null`."""

import numpy as np
from numpy.typing import NDArray

from crossface.data.decoding.image_errors import DoubtfulImageError
from crossface.data.thermal.polarity_scores import BLACK_HOT, PHOTOGRAPH, WHITE_HOT, score_polarity

# By the logits with which a face contradicts its camera's usual polarity: up to the first it keeps that polarity, and
# above the second it overrules it. Crops of little more than skin or lenses reach the first in either polarity.
MAX_USUAL_MARGIN, MIN_REVERSAL_MARGIN = 1.5, 2.5
MIN_PHOTOGRAPH_MARGIN = 4
# Face regions in degrees Celsius, kelvins and centikelvins. Temperatures have no black-hot encoding.
TEMPERATURE_RANGES = ((10, 100), (283, 373), (28_300, 37_300))


def detect_black_hot(levels: NDArray[np.float32], is_high_bit_depth: bool, usual_black_hot: bool) -> bool:
    """Return whether a thermal face is black-hot: as is usual for its camera, unless it clearly shows the opposite.

    Args:
        levels: (64, 64) levels of `sample_face`, NaN where they are missing.
        is_high_bit_depth: Whether the levels have over 8 bits, so that they may be temperatures.
        usual_black_hot: The polarity of most of the camera's images.

    Raises:
        DoubtfulImageError: If the face is a photograph, or contradicts the usual polarity but not clearly.
    """
    is_temperature = is_high_bit_depth and _are_temperatures(levels)
    usual_black_hot, logits = usual_black_hot and not is_temperature, score_polarity(levels)
    usual, opposite = logits[[BLACK_HOT, WHITE_HOT] if usual_black_hot else [WHITE_HOT, BLACK_HOT]]
    if is_temperature or logits[PHOTOGRAPH] - max(usual, opposite) <= MIN_PHOTOGRAPH_MARGIN:
        if opposite - usual <= MAX_USUAL_MARGIN:
            return usual_black_hot
        if opposite - usual > MIN_REVERSAL_MARGIN and not is_temperature:
            return not usual_black_hot
    raise DoubtfulImageError(
        "The face's polarity is unclear, so it may be black-hot, before a hot background, or a photograph",
        "Check its spectrum. If it is thermal, set data.black_hot=true or data.black_hot=false.",
    )


def _are_temperatures(levels: NDArray[np.float32]) -> bool:
    if not (is_valid := np.isfinite(levels)).any():
        return False
    low, high = np.percentile(levels[is_valid], (1, 99))
    return any(minimum < low and high < maximum for minimum, maximum in TEMPERATURE_RANGES)
