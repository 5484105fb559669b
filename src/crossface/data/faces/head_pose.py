"""A head's yaw from its five landmarks, and where a head of that yaw has them."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from crossface.data.samples import LANDMARKS

# Eyes, nose tip and mouth corners of an average frontal face, in a unit square from the hair to the chin.
LANDMARK_TEMPLATE = np.array([[0.33, 0.44], [0.67, 0.44], [0.5, 0.64], [0.37, 0.79], [0.63, 0.79]])
LANDMARK_DEPTHS = np.array([0.2, 0.2, 0.36, 0.22, 0.22])  # in front of the axis that stays at the square's center
LANDMARK_WEIGHTS = np.array([1, 1, 0.5, 0.7, 0.7])  # noses differ in length, and mouths move
MAX_YAW, NOSE = 70, 2
TRIAL_YAWS = np.array(sorted(range(-MAX_YAW, MAX_YAW + 1, 2), key=abs), float)
MIN_LANDMARK_COUNT = 3  # with the nose among them
BATCH_SIZE = 4096

Floats = NDArray[np.float64]


def project_landmarks(yaws: Floats) -> Floats:
    """Return the (..., 5, 2) landmarks in the unit square for `yaws` in degrees, positive to the right."""
    angles = np.radians(yaws)[..., None]
    x = 0.5 + (LANDMARK_TEMPLATE[:, 0] - 0.5) * np.cos(angles) + LANDMARK_DEPTHS * np.sin(angles)
    return np.stack(np.broadcast_arrays(x, LANDMARK_TEMPLATE[:, 1]), axis=-1)


def fit_yaws(landmarks: Floats) -> Floats:
    """Return the yaw at which an average head best fits each of the (faces, 5, 2) `landmarks`, up to a similarity.

    Absent landmarks are NaN. So is the yaw of a face without its nose and two other points.
    """
    points = landmarks @ [1, 1j]
    is_present = ~np.isnan(points)
    weights = is_present * LANDMARK_WEIGHTS
    weights /= weights.sum(1, keepdims=True).clip(min=1e-9)
    points = np.nan_to_num(points)
    centered = points - (weights * points).sum(1, keepdims=True)
    variances = weights @ np.abs(_TRIAL_POINTS.T) ** 2 - np.abs(weights @ _TRIAL_POINTS.T) ** 2
    explained = np.abs((weights * centered) @ _TRIAL_POINTS.T.conj()) ** 2 / variances.clip(min=1e-12)
    is_determined = is_present[:, NOSE] & (is_present.sum(1) >= MIN_LANDMARK_COUNT)
    return np.where(is_determined, TRIAL_YAWS[explained.argmax(1)], np.nan)


def estimate_yaws(table: pd.DataFrame) -> Floats:
    """Return `fit_yaws` for each row of a sample `table`."""
    landmarks = table.reindex(columns=list(LANDMARKS)).to_numpy(float).reshape(-1, len(LANDMARK_TEMPLATE), 2)
    return np.concatenate([fit_yaws(batch) for batch in np.array_split(landmarks, len(table) // BATCH_SIZE + 1)])


_TRIAL_POINTS = project_landmarks(TRIAL_YAWS) @ [1, 1j]
