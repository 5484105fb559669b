"""The brightness of a face's center and surroundings, from which its spectrum is inferred."""

from typing import Any, NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

FACE_MARGIN = 0.12  # the margin of the region that is measured, whatever `crop.margin` is
GRID_SIZE = 32
_Y, _X = (np.mgrid[:GRID_SIZE, :GRID_SIZE] + 0.5) * 2 / GRID_SIZE - 1
IS_CENTER = np.hypot(_X / 0.55, (_Y - 0.1) / 0.65) < 1  # from the brows to the mouth
IS_CORNER = np.hypot(_X, _Y) > 1
DETAIL_KERNEL = np.ones((5, 5), np.uint8)  # wider than an eye is high

Box = tuple[int, int, int, int]


class FaceLevels(NamedTuple):
    """Statistics of a face region. All but `low` and `high` are fractions of the range between those two.

    Attributes:
        low: The region's 1st percentile.
        high: The region's 99th percentile.
        center: The median of the face's center, which is mostly skin.
        center_low: The 3rd percentile of the center.
        contrast: The mean of the center, less that of the corners, which are mostly background.
        dark_detail: The depth of the center's thin dark features, such as the eyes in a photograph.
    """

    low: float
    high: float
    center: float
    center_low: float
    contrast: float
    dark_detail: float


def sample_face(frame: Image.Image, face_box: Box) -> Image.Image:
    """Return a square grid of the pixels of `frame` within `face_box` (x1, y1, x2, y2), without interpolation."""
    return frame.resize((2 * GRID_SIZE, 2 * GRID_SIZE), Image.Resampling.NEAREST, face_box)


def get_middle[Pixels: NDArray[Any]](pixels: Pixels) -> Pixels:
    """Return the middle half of the rows and columns of the (64, 64[, 3]) `pixels` of `sample_face`."""
    return cast(Pixels, pixels[GRID_SIZE // 2 : -GRID_SIZE // 2, GRID_SIZE // 2 : -GRID_SIZE // 2])


def measure_face_levels(levels: NDArray[np.float32]) -> FaceLevels | None:
    """Measure the (64, 64) `levels` of `sample_face`. Return None if they are constant, or the face is mostly NaN."""
    grid = cv2.resize(cv2.medianBlur(levels, 3) if np.isfinite(levels).all() else levels, (GRID_SIZE, GRID_SIZE))
    is_valid = np.isfinite(grid)
    if (is_valid & IS_CENTER).sum() < IS_CENTER.sum() / 2:
        return None

    def compute_quantiles(values: NDArray[Any], mask: NDArray[np.bool_], *fractions: float) -> list[float]:
        ordered = np.sort(values[mask & is_valid] if (mask & is_valid).any() else values[is_valid])
        return [float(ordered[int(fraction * len(ordered))]) for fraction in fractions]

    low, high = compute_quantiles(grid, is_valid, 0.01, 0.99)
    if low == high:
        return None
    grid = (grid.clip(low, high) - low) / (high - low)
    center_low, center = compute_quantiles(grid, IS_CENTER, 0.03, 0.5)
    grid[~is_valid] = center
    corners = grid[IS_CORNER & is_valid]
    background = corners.mean() if len(corners) else compute_quantiles(grid, ~IS_CENTER, 0.5)[0]
    detail = np.asarray(cv2.morphologyEx(grid, cv2.MORPH_BLACKHAT, DETAIL_KERNEL), np.float32)
    return FaceLevels(
        low=low,
        high=high,
        center=center,
        center_low=center_low,
        contrast=float(grid[IS_CENTER].mean() - background),
        dark_detail=compute_quantiles(detail, IS_CENTER, 0.95)[0],
    )
