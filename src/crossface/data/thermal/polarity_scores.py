"""A small perceptron that scores a gray face as white-hot, as black-hot and as a photograph.

It runs in NumPy, as `face_scores` does. `experiments/fit_polarity_scores.py` fits its weights.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from crossface.data.layer_files import load_layers

INPUT_SIDE, LAYER_SIZES = 20, (96, 48, 3)
WHITE_HOT, BLACK_HOT, PHOTOGRAPH = 0, 1, 2  # the outputs

Values = NDArray[np.float32]


def compute_features(levels: Values) -> Values:
    """Return the (INPUT_SIDE**2,) standardized pixels of (height, width) finite `levels`, without their outliers."""
    ordered = np.sort(levels, axis=None)
    low, high = ordered[levels.size // 50], ordered[-1 - levels.size // 50]
    scaled = (levels.clip(low, high) - low) / ((high - low) or 1)
    pixels = cv2.resize(scaled, (INPUT_SIDE, INPUT_SIDE), interpolation=cv2.INTER_AREA).ravel()
    return np.asarray((pixels - pixels.mean()) / (pixels.std() + 0.01), np.float32)


def score_polarity(levels: Values) -> Values:
    """Return the (3,) logits of a face region's (height, width) `levels`. They are 0 if those are flat or missing."""
    if not (is_valid := np.isfinite(levels)).all():
        levels = np.where(is_valid, levels, np.median(levels[is_valid]) if is_valid.any() else np.float32(0))
    if not (values := compute_features(levels)).any():
        return np.zeros(LAYER_SIZES[-1], np.float32)
    for index, (weight, bias) in enumerate(load_layers("crossface.data.thermal", "polarity_scores.npz")):
        values = (np.maximum(values, 0) if index else values) @ weight + bias
    return values
