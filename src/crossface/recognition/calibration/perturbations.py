"""Random changes of a crop that keep its subject: covers, light, optics and framing."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

type Pixels = NDArray[np.float32]  # (height, width, 3), from 0 to 255
type Floats = NDArray[np.float64]


def perturb_crops(crops: NDArray[np.uint8], kinds: NDArray[np.intp], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Return the (count, height, width, 3) `crops`, each changed by the one of `PERTURBATIONS` that `kinds` indexes."""
    images = (PERTURBATIONS[kind](crop.astype(np.float32), rng) for crop, kind in zip(crops, kinds, strict=True))
    return np.stack([image.round().clip(0, 255) for image in images]).astype(np.uint8)


def _compute_coordinates(image: Pixels) -> tuple[Pixels, Pixels]:
    """Return x and y from the center, in units of half the height. They broadcast with `image`."""
    height, width = image.shape[:2]
    x, y = ((2 * np.arange(side, dtype=np.float32) + 1 - side) / height for side in (width, height))
    return x[:, None], y[:, None, None]


def _draw_blob(x: Pixels, y: Pixels, semi_axes: Floats, rng: np.random.Generator) -> Pixels:
    """Return the soft mask of a shape between an ellipse and a rectangle, whose `semi_axes` are in x and y."""
    (width, height), exponent = semi_axes.tolist(), rng.uniform(2, 5)
    radii = (np.abs(x / width) ** exponent + np.abs(y / height) ** exponent) ** (1 / exponent)
    return np.clip(0.5 + 50 * min(width, height) * (1 - radii), 0, 1)


def _cover_eyes(image: Pixels, rng: np.random.Generator, is_hollow: bool = False) -> Pixels:
    x, y = _compute_coordinates(image)
    x, y = np.abs(x - rng.normal(0, 0.08)) - rng.uniform(0.2, 0.28), y - rng.uniform(-0.16, -0.02)
    semi_axes, rim = rng.uniform([0.17, 0.11], [0.25, 0.2]), rng.uniform(0.02, 0.04)
    mask = _draw_blob(x, y, semi_axes, rng) * (1 - is_hollow * _draw_blob(x, y, semi_axes - rim, rng))
    return image + mask * (rng.uniform(0, 50 if is_hollow else 100) - image)


def _cover_mouth(image: Pixels, rng: np.random.Generator) -> Pixels:
    x, y = _compute_coordinates(image)
    mask = _draw_blob(x - rng.normal(0, 0.08), y - rng.uniform(0.4, 0.6), rng.uniform([0.35, 0.25], [0.6, 0.45]), rng)
    return image + mask * (rng.uniform(0, 255) - image)


def _cover_patch(image: Pixels, rng: np.random.Generator) -> Pixels:
    x, y = _compute_coordinates(image)
    mask = _draw_blob(x - rng.normal(0, 0.3), y - rng.uniform(-0.9, 0.9), rng.uniform([0.3, 0.15], [0.9, 0.45]), rng)
    return image + mask * (rng.uniform(0, 255) - image)


def _cover_surroundings(image: Pixels, rng: np.random.Generator) -> Pixels:
    x, y = _compute_coordinates(image)
    opening = _draw_blob(x - rng.normal(0, 0.05), y - rng.uniform(0, 0.2), rng.uniform([0.45, 0.55], [0.8, 0.95]), rng)
    return image + (1 - opening) * (rng.uniform(0, 255) - image)


def _shade_side(image: Pixels, rng: np.random.Generator) -> Pixels:
    x, y = _compute_coordinates(image)
    return image * np.exp(rng.choice([-1, 1]) * rng.uniform(0.3, 0.8) * x + rng.normal(0, 0.2) * y - 0.15)


def _change_exposure(image: Pixels, rng: np.random.Generator) -> Pixels:
    return 255 * np.exp(rng.normal(0, 0.4)) * (image / 255) ** np.exp(rng.normal(0, 0.4))


def _change_sharpness(image: Pixels, rng: np.random.Generator) -> Pixels:
    blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.006, 0.02) * len(image))
    return image + rng.choice([1, 1, -1.5]) * (blurred - image)


def _add_noise(image: Pixels, rng: np.random.Generator) -> Pixels:
    noisy = (image + rng.normal(0, rng.uniform(0, 8), (*image.shape[:2], 1))).clip(0, 255).astype(np.uint8)
    encoded = cv2.imencode(".jpg", noisy, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(15, 100))])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR), np.float32)


def _change_framing(image: Pixels, rng: np.random.Generator) -> Pixels:
    height, width = image.shape[:2]
    center = rng.normal([width / 2, height / 2], height / 4)
    matrix = cv2.getRotationMatrix2D(center.tolist(), 0, np.exp(rng.normal(0, 0.15)))
    return np.asarray(cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE), np.float32)


PERTURBATIONS: tuple[Callable[[Pixels, np.random.Generator], Pixels], ...] = (
    _cover_eyes,
    partial(_cover_eyes, is_hollow=True),
    _cover_mouth,
    _cover_patch,
    _cover_surroundings,
    _shade_side,
    _change_exposure,
    _change_sharpness,
    _add_noise,
    _change_framing,
)
