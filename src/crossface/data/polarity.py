"""Whether a thermal face is white-hot or black-hot, for `data.black_hot=null`.

Skin is at the warm end of a face region's range, since hair, glasses, clothes and the usual background are colder. All
thresholds are fractions of that range.
"""

import numpy as np
from numpy.typing import NDArray

from crossface.data.face_levels import FaceLevels, get_middle, measure_face_levels
from crossface.data.images import ImageError

MAX_BLACK_HOT_LEVEL, MIN_WHITE_HOT_LEVEL = 0.25, 0.4  # of the face's center; between them it is ambiguous
MAX_BLACK_HOT_QUARTILE = 0.16  # black-hot skin extends to the dark end; skin before a hot background does not
MIN_CONTRAST = 0.05  # by which a black-hot face is darker than its surroundings
MAX_HAIR_DEPTH = 0.06  # hair that is darker than the face by more than this is cold, so the background is hot
MIN_PHOTOGRAPH_DETAIL = 0.22
# Face regions in degrees Celsius, kelvins and centikelvins. Temperatures have no black-hot encoding.
TEMPERATURE_RANGES = ((10, 100), (283, 373), (28_300, 37_300))


def detect_black_hot(levels: NDArray[np.float32], is_high_bit_depth: bool) -> bool:
    """Return whether a thermal face is black-hot. A region with no sign of that is taken as white-hot.

    Args:
        levels: (64, 64) levels of `sample_face`, NaN where they are missing.
        is_high_bit_depth: Whether the levels have over 8 bits, so that they may be temperatures.

    Raises:
        ImageError: If the face is dark, and is not clearly black-hot.
    """
    levels = np.where(np.isinf(levels), np.float32("nan"), levels)
    if get_middle(levels).mean() > levels.mean() + levels.std() / 2:  # the usual case, at a fraction of the cost
        return False
    if (face := measure_face_levels(levels)) is None or face.contrast > 3 * MIN_CONTRAST:
        return False
    is_temperature = is_high_bit_depth and any(low < face.low and face.high < high for low, high in TEMPERATURE_RANGES)
    if _is_clearly_black_hot(face) and not is_temperature:
        return True
    is_loose_crop = face.core < MAX_BLACK_HOT_LEVEL and face.corner > 0.9
    if face.center < MIN_WHITE_HOT_LEVEL or is_loose_crop or (_resembles_photograph(face) and not is_temperature):
        raise ImageError(
            "The face is dark for a thermal image, so it may be black-hot, before a hot background, or a photograph",
            "Check its spectrum. If it is thermal, set data.black_hot=true or data.black_hot=false.",
        )
    return False


def _is_clearly_black_hot(face: FaceLevels) -> bool:
    return (
        face.center <= MAX_BLACK_HOT_LEVEL
        and face.center_quartile <= MAX_BLACK_HOT_QUARTILE
        and face.contrast < -MIN_CONTRAST
        and face.center_low - face.outside_low <= MAX_HAIR_DEPTH
    )


def _resembles_photograph(face: FaceLevels) -> bool:
    """Return whether `face` has thin dark features, and a background that is brighter than the skin."""
    return face.corner_high > 0.95 and face.contrast < -2 * MIN_CONTRAST and face.dark_detail > MIN_PHOTOGRAPH_DETAIL
