"""Novelty detection for one crop: the distance of its camera features from those of the calibration images.

A template cannot reveal another camera, which often moves it less than another face does.
"""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from crossface.recognition.camera_features import LAYOUT_SIZE, TEXTURE_SIZE, Features
from crossface.validation import ConfigModel

TEXTURE_RIDGE, LAYOUT_RIDGE = 0.1, 0.2  # added to the diagonal of the features' correlation matrix
# Added to each feature's variance. A corner cell is constant background in most crops, and hair in a few.
TEXTURE_VARIANCE_FLOOR, LAYOUT_VARIANCE_FLOOR = 1e-4, 0.5**2
FOLD_COUNT = 20
REFERENCE_QUANTILE = 0.85  # of the cross-validated distances; it becomes the distance 1
LAYOUT_TOLERANCE, LAYOUT_WEIGHT = 1.5, 0.2  # pose and hair vary the layout, so only a gross difference counts

Floats = NDArray[np.float64]


class Gaussian(ConfigModel):
    """A mean and a whitening matrix. The field names are keys in stored models."""

    mean: list[float]
    whitening: list[list[float]]

    def compute_distances(self, features: Features) -> Floats:
        """Return the Mahalanobis distance of each row of the (count, len(mean)) `features`."""
        return np.asarray(np.linalg.norm((features - np.array(self.mean)) @ np.array(self.whitening), axis=1))


class CameraProfile(ConfigModel):
    """The distribution of one spectrum's camera features. The field names are keys in stored models."""

    texture: Gaussian
    layout: Gaussian

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        for gaussian, size in ((self.texture, TEXTURE_SIZE), (self.layout, LAYOUT_SIZE)):
            if any(len(row) != size for row in (gaussian.mean, *gaussian.whitening)) or len(gaussian.whitening) != size:
                raise ValueError(f"mean, whitening and its rows must have the length {size}")
        return self

    def compute_novelty(self, features: Features) -> Floats:
        """Return the texture distance of each row of `features`, plus a fraction of its excess layout distance."""
        layout_excess = np.maximum(self.layout.compute_distances(features[:, TEXTURE_SIZE:]) - LAYOUT_TOLERANCE, 0)
        return self.texture.compute_distances(features[:, :TEXTURE_SIZE]) + LAYOUT_WEIGHT * layout_excess


def fit_camera_profile(features: Features, subjects: NDArray[np.intp]) -> CameraProfile | None:
    """Fit a profile, and scale its distances by cross-validation over subjects, so that they suit unseen subjects.

    Args:
        features: The `compute_camera_features` of the images of one spectrum.
        subjects: (images,) subject indices.

    Returns:
        The profile, or None for a single image.
    """
    if len(features) < 2:
        return None
    groups = np.unique(subjects, return_inverse=True)[1]
    folds = (groups if groups.any() else np.arange(len(groups))) % FOLD_COUNT
    return CameraProfile(
        texture=_fit_scaled_gaussian(features[:, :TEXTURE_SIZE], folds, TEXTURE_RIDGE, TEXTURE_VARIANCE_FLOOR),
        layout=_fit_scaled_gaussian(features[:, TEXTURE_SIZE:], folds, LAYOUT_RIDGE, LAYOUT_VARIANCE_FLOOR),
    )


def _fit_scaled_gaussian(features: Features, folds: NDArray[np.intp], ridge: float, variance_floor: float) -> Gaussian:
    distances = [
        _fit_gaussian(features[folds != fold], ridge, variance_floor).compute_distances(features[folds == fold])
        for fold in np.unique(folds)
    ]
    unit_distance = max(float(np.quantile(np.concatenate(distances), REFERENCE_QUANTILE)), 1.0)
    return _fit_gaussian(features, ridge, variance_floor, unit_distance)


def _fit_gaussian(features: Features, ridge: float, variance_floor: float, unit_distance: float = 1.0) -> Gaussian:
    mean, scales = features.mean(axis=0, dtype=float), np.sqrt(features.var(axis=0, dtype=float) + variance_floor)
    rows = (features - mean) / scales
    factor = np.linalg.cholesky(rows.T @ rows / len(rows) + ridge * np.eye(len(mean)))
    whitening = np.linalg.inv(factor).T / scales[:, None] / unit_distance
    return Gaussian(mean=mean.round(5).tolist(), whitening=whitening.round(5).tolist())
