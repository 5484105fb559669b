"""Accessories and camera faults that are drawn on a face image, so that two strangers are unusual in the same way.

Each function takes an RGB image, its (5, 2) landmarks, whether it is thermal, and a generator that varies the result.
"""

from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SUPERSAMPLING = 4


def fill_polygons(image: Image.Image, landmarks: np.ndarray, polygons: list[np.ndarray], level: float) -> Image.Image:
    """Fill complex `polygons` with the gray `level`. The eyes are at -0.5 and 0.5, and the mouth is at 1j."""
    left_eye, right_eye, _, *mouth = landmarks @ [1, 1j]
    center, mask = (left_eye + right_eye) / 2, Image.new("L", tuple(SUPERSAMPLING * side for side in image.size))
    for polygon in polygons:
        points = SUPERSAMPLING * (
            center + polygon.real * (right_eye - left_eye) + polygon.imag * (np.mean(mouth) - center)
        )
        ImageDraw.Draw(mask).polygon(list(zip(points.real, points.imag, strict=True)), fill=255)
    return Image.composite(Image.new("RGB", image.size, (int(level),) * 3), image, mask.reduce(SUPERSAMPLING))


def build_ellipse(center: complex, width: float, height: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 40)
    return center + width * np.cos(angles) + 1j * height * np.sin(angles)


def draw_sunglasses(image: Image.Image, landmarks: np.ndarray, is_thermal: bool, rng: np.random.Generator):
    width, height = rng.uniform(0.36, 0.46), rng.uniform(0.22, 0.32)
    lenses = [build_ellipse(side + 0.03j, width, height) for side in (-0.5, 0.5)]
    return fill_polygons(
        image, landmarks, [*lenses, build_ellipse(-0.08j, 1.05, 0.04)], rng.uniform(10, 35) + 60 * is_thermal
    )


def draw_mask(image: Image.Image, landmarks: np.ndarray, is_thermal: bool, rng: np.random.Generator):
    top, width = rng.uniform(0.25, 0.4), rng.uniform(0.85, 1.0)
    half = np.array([top * 1j, width + (top + 0.15) * 1j, 0.9 * width + 1.2j, 0.35 + 1.65j])
    level = rng.uniform(120, 180) if is_thermal else rng.uniform(170, 230)
    return fill_polygons(image, landmarks, [np.r_[half, -half[::-1].conj()]], level)


def draw_hood(image: Image.Image, landmarks: np.ndarray, is_thermal: bool, rng: np.random.Generator):
    opening = build_ellipse(0.5j, rng.uniform(0.95, 1.1), rng.uniform(1.05, 1.2))
    return fill_polygons(image, landmarks, [np.r_[opening, build_ellipse(0.2j, 1.7, 2.1)]], rng.uniform(40, 110))


def blur_image(image: Image.Image, landmarks: np.ndarray, is_thermal: bool, rng: np.random.Generator):
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.8, 1.4) * image.width / 112))


def compress_image(image: Image.Image, landmarks: np.ndarray, is_thermal: bool, rng: np.random.Generator):
    image.save(stream := BytesIO(), "JPEG", quality=int(rng.integers(20, 40)))
    return Image.open(stream).convert("RGB")


def light_from_side(image: Image.Image, landmarks: np.ndarray, is_thermal: bool, rng: np.random.Generator):
    gains = np.linspace(rng.uniform(0.3, 0.5), 1.2, image.width)[:, None]
    return image if is_thermal else Image.fromarray((np.asarray(image) * gains).clip(0, 255).astype(np.uint8))


DISGUISES = {
    "sunglasses": draw_sunglasses,
    "mask": draw_mask,
    "hood": draw_hood,
    "blur": blur_image,
    "jpeg": compress_image,
    "side light": light_from_side,
}
