"""Registration of a sensor's array to the picture that a camera rendered from it, whatever the palette."""

from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

GRID_SIDE, BIN_COUNT = 48, 24
WINDOW_FRACTIONS = (0.84, 0.5)  # of the picture's sides: inside the logo and scale bar, and inside an inset
ZOOMS = np.geomspace(1, 8, 28).tolist()
REFINEMENT_STEPS = (0.04, 0.02, 0.01, 0.005)  # as fractions of the picture's sides
MAX_STEP_COUNT = 8
MAX_SOURCE_SIDE = 160
MAX_RESIDUAL_RATIO = 0.8  # of another view's residual to that of the whole, unrotated array, if it is to be preferred

Levels = NDArray[np.float32]


@dataclass(frozen=True)
class View:
    """The region of an array that a picture shows.

    Attributes:
        quarter_turn_count: The array's counterclockwise rotation.
        zoom: The magnification. At 1, the region is the largest with the picture's aspect ratio.
        x: The horizontal offset of the region's center from the array's, as a fraction of the region's width.
        y: The vertical offset, likewise.
    """

    quarter_turn_count: int = 0
    zoom: float = 1
    x: float = 0
    y: float = 0

    def resample(self, levels: Levels, size: tuple[int, int]) -> Levels:
        """Return the region of (height, width) `levels` at the picture's `size`, which is (width, height)."""
        return _warp(levels, self, size, 1, size)


def find_view(levels: Levels, picture: Image.Image) -> tuple[View, float]:
    """Find the region of (height, width) `levels` that `picture` shows.

    Returns:
        The view, and its residual: the fraction of the variance of the picture's colors that the levels do not explain.
        It is near 0 for a rendering with any palette, and near 1 for an unrelated picture.
    """
    levels = np.nan_to_num(levels, nan=float(np.nanmin(levels)))
    if (scale := MAX_SOURCE_SIDE / max(levels.shape)) < 1:
        levels = np.asarray(cv2.resize(levels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    rgb = picture.convert("RGB")
    return min((_search_views(levels, rgb, fraction) for fraction in WINDOW_FRACTIONS), key=lambda result: result[1])


def _search_views(levels: Levels, picture: Image.Image, fraction: float) -> tuple[View, float]:
    """Return `find_view` for the central `fraction` of the sides of `picture`."""
    left, top = np.multiply(picture.size, (1 - fraction) / 2).tolist()
    box = left, top, picture.width - left, picture.height - top
    colors = np.asarray(picture.resize((GRID_SIDE, GRID_SIDE), Image.Resampling.BOX, box), np.float32).reshape(-1, 3)
    colors -= colors.mean(axis=0)
    if (variance := float(np.square(colors).mean())) < 1:
        return View(), 1

    @cache
    def compute_residual(view: View) -> float:
        order = _warp(levels, view, picture.size, fraction, (GRID_SIDE, GRID_SIDE)).argsort(axis=None)
        bin_means = np.einsum("ijk->ik", colors.take(order, axis=0).reshape(BIN_COUNT, -1, 3)) * BIN_COUNT / len(order)
        return 1 - float(np.square(bin_means).mean()) / variance

    whole = min(map(View, range(4)), key=compute_residual)
    best = min([whole, *(View(zoom=zoom) for zoom in ZOOMS)], key=compute_residual)
    for step in REFINEMENT_STEPS:
        for _ in range(MAX_STEP_COUNT):
            if (neighbor := min(_list_neighbors(best, step), key=compute_residual)) == best:
                break
            best = neighbor
    view = View()
    for candidate in (whole, best):
        if compute_residual(candidate) < MAX_RESIDUAL_RATIO * compute_residual(view):
            view = candidate
    return view, compute_residual(view)


def _list_neighbors(view: View, step: float) -> list[View]:
    """Return `view`, and the views that differ from it by `step` in zoom or in one offset."""
    neighbors = [view]
    for change in (-step, step):
        neighbors += [replace(view, x=view.x + change), replace(view, y=view.y + change)]
        neighbors.append(replace(view, zoom=view.zoom * (1 + change)))
    return neighbors


def _warp(levels: Levels, view: View, picture_size: tuple[int, int], fraction: float, size: tuple[int, int]) -> Levels:
    """Sample the central `fraction` of `view` at `size`. Pixels outside `levels` repeat its border."""
    levels = np.rot90(levels, view.quarter_turn_count)
    source_size = np.array(levels.shape[::-1])
    region_size = (source_size / picture_size).min() / view.zoom * np.array(picture_size)
    scale = region_size * fraction / size
    origin = (source_size - region_size * fraction + scale - 1) / 2 + region_size * (view.x, view.y)
    matrix = np.array([[scale[0], 0, origin[0]], [0, scale[1], origin[1]]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(levels, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE))
