"""Face alignment: warp an image to a fixed-size crop, from its landmarks, its box or neither."""

from collections.abc import Iterator
from typing import Any, Literal, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, model_validator

from crossface.data.decoding.images import ImageError
from crossface.data.faces.head_pose import LANDMARK_TEMPLATE, LANDMARK_WEIGHTS, fit_yaws, project_landmarks
from crossface.data.faces.spectrum_checks import check_spectrum
from crossface.data.samples import GEOMETRY, LANDMARKS
from crossface.data.spectra import VISIBLE
from crossface.data.thermal.intensity import (
    DEFAULT_CAMERA,
    Box,
    Camera,
    convert_to_intensity,
    convert_to_rgb,
    normalize_intensity,
)
from crossface.validation import ConfigModel

# `LANDMARK_TEMPLATE` in the 112 px crops of ArcFace and its successors, with pixel centers at integers as in OpenCV.
ARCFACE_SIZE = 112
ARCFACE_TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
FILL_VALUES = {"F": np.nan, "L": 0, "RGB": 0}
NO_GEOMETRY = np.full(len(GEOMETRY), np.nan)
MIN_INSIDE_FRACTION = 0.5
FACE_MARGIN = 0.12  # of the region whose spectrum and polarity are checked, whatever `crop.margin` is

Alignment = Literal["default", "pose", "arcface"]
Floats = NDArray[np.float64]


class CropConfig(ConfigModel):
    """The `crop` section, as `conf/recipe/adaptive.yaml` describes it."""

    size: int = Field(ge=32, le=1024)
    width: int | None = Field(None, ge=32)  # number of center columns to keep; None keeps `size`
    margin: float = Field(ge=-0.25, le=1)
    grey: bool
    # Omitted at its default from `model_dump` and `repr`, which model fingerprints and crop cache keys hash.
    alignment: Alignment = Field(default="default", exclude_if=lambda value: value == "default")

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        yield from self.model_dump().items()

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        if self.shape[1] > self.size:
            raise ValueError(f"width={self.width} may be at most the size (size={self.size}, the crop height)")
        return self

    @property
    def shape(self) -> tuple[int, int]:
        """The crop's (height, width) in pixels."""
        return self.size, self.width or self.size


def crop_face(
    image: Image.Image,
    spectrum: str,
    config: CropConfig,
    geometry: Floats = NO_GEOMETRY,
    camera: Camera = DEFAULT_CAMERA,
) -> NDArray[np.uint8]:
    """Align and crop the face in `image`.

    An infrared image is converted to one intensity channel, which is normalized over the crop's own range. Pixels
    outside the image are black, or with `alignment=pose` repeat its edge.

    Args:
        image: The decoded image, after EXIF rotation.
        spectrum: `visible`, `thermal` or `nir`.
        config: Size, margin and color mode of the crop.
        geometry: (14,) values of the `GEOMETRY` columns, NaN where absent. Landmarks take precedence over the box. With
            neither, `image` is treated as a face crop.
        camera: Palette and polarity of thermal images.

    Returns:
        A (height, width, 3) uint8 array.

    Raises:
        ImageError: If less than half of the face is inside `image`, or its pixels contradict `spectrum` or `camera`.
    """
    if _compute_inside_fraction(geometry, image.size) < MIN_INSIDE_FRACTION:
        raise ImageError(
            f"The face lies mostly outside the {image.width} x {image.height} image",
            "Give its box or landmarks in pixels of the upright image, or leave it out.",
        )
    height, width = config.shape
    crop_to_square = np.array([[1, 0, (height - width) / 2], [0, 1, 0], [0, 0, height]])
    affine = compute_square_transform(geometry, image.size, config) @ crop_to_square / height

    # An affine warp has no anti-aliasing, so first downsample by an integer factor to about the crop's resolution.
    reduction = np.linalg.norm(affine[:, :2], axis=1).clip(1, image.size).astype(int)
    corners = affine @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]] / reduction[:, None]
    max_corner = np.subtract(image.size, 1) // reduction
    top_left = (np.floor(corners.min(axis=1)) - 2).clip(0, max_corner).astype(int) * reduction
    bottom_right = ((np.ceil(corners.max(axis=1)) + 2) * reduction).clip(top_left + 1, image.size).astype(int)
    box = int(top_left[0]), int(top_left[1]), int(bottom_right[0]), int(bottom_right[1])
    face_box = _compute_face_box(geometry, image.size, config)
    check_spectrum(image, spectrum, camera, face_box)
    if spectrum == VISIBLE:
        region = convert_to_rgb(image, box).convert("L" if config.grey else "RGB")
    else:
        region = Image.fromarray(convert_to_intensity(image, spectrum, camera, box, face_box))
    region_affine = (affine - np.outer(top_left, [0, 0, 1])) / reduction[:, None]
    region, coefficients = region.reduce(tuple(reduction.tolist())), region_affine.ravel().tolist()
    if config.alignment == "pose":  # a turned head's crop often leaves the image, and a black edge would be a feature
        region_affine[:, 2] += region_affine[:, :2].sum(axis=1) / 2 - 0.5  # OpenCV has pixel centers at integers
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warped = Image.fromarray(
            cv2.warpAffine(np.asarray(region), region_affine, (width, height), None, flags, cv2.BORDER_REPLICATE)
        )
    else:
        method, resampling = Image.Transform.AFFINE, Image.Resampling.BILINEAR
        warped = region.transform((width, height), method, coefficients, resampling, fillcolor=FILL_VALUES[region.mode])
    if spectrum != VISIBLE:
        warped = Image.fromarray(normalize_intensity(np.asarray(warped)))
    return np.asarray(warped.convert("RGB"))


def build_box_geometry(box: Floats) -> Floats:
    """Return the (14,) `GEOMETRY` values of a face that has a (4,) `box` and no landmarks."""
    return np.concatenate([NO_GEOMETRY[: len(LANDMARKS)], box])


def _compute_inside_fraction(geometry: Floats, image_size: tuple[int, int]) -> float:
    """Return the fraction of the landmarks, or else of the box's area, within `image_size`; 1 if both are absent."""
    points, box = geometry[: len(LANDMARKS)].reshape(-1, 2), geometry[len(LANDMARKS) :]
    if len(points := points[~np.isnan(points).any(axis=1)]):
        return float(((points >= 0) & (points <= image_size)).all(axis=1).mean())
    return 1 if np.isnan(box).any() else compute_box_inside_fraction(box, image_size)


def compute_box_inside_fraction(box: Floats, image_size: tuple[int, int]) -> float:
    """Return the fraction of the area of the (4,) `box` that is within `image_size`."""
    return float(np.prod((box[2:].clip(0, image_size) - box[:2].clip(0, image_size)) / (box[2:] - box[:2])))


def _compute_face_box(geometry: Floats, image_size: tuple[int, int], config: CropConfig) -> Box:
    """Return the axis-aligned box of the face with `FACE_MARGIN`, clipped to `image_size`."""
    config = config.model_copy(update={"margin": FACE_MARGIN, "alignment": "default"})
    transform = compute_square_transform(geometry, image_size, config)
    center, radius = transform @ [0.5, 0.5, 1], np.linalg.norm(transform[:, :2], axis=0) / 2
    top_left = np.floor(center - radius).clip(0, np.subtract(image_size, 1))
    x1, y1, x2, y2 = map(int, [*top_left, *np.ceil(center + radius).clip(top_left + 1, image_size)])
    return x1, y1, x2, y2


def compute_square_transform(geometry: Floats, image_size: tuple[int, int], config: CropConfig) -> Floats:
    """Return the (2, 3) affine matrix from the unit square, whose center columns are the crop, to image pixels."""
    points, box = geometry[: len(LANDMARKS)].reshape(-1, 2), geometry[len(LANDMARKS) :]
    is_present = ~np.isnan(points).any(axis=1)
    if config.alignment == "arcface" and (is_present.any() or not np.isnan(box).any()):
        # A box stands for the landmarks of an average face within it.
        points = points + 0.5 if is_present.any() else box[:2] + LANDMARK_TEMPLATE * (box[2:] - box[:2])
        is_present = ~np.isnan(points).any(axis=1)
        # ArcFace minimizes the error in the crop and not in the image, which gives a turned face another scale.
        image_to_square = _fit_similarity(points[is_present], (ARCFACE_TEMPLATE[is_present] + 0.5) / ARCFACE_SIZE)
        transform = np.linalg.inv(np.vstack([image_to_square, [0, 0, 1]]))[:2]
    elif config.alignment == "pose" and is_present.any():
        template = project_landmarks(np.nan_to_num(fit_yaws(points[None])))[0]
        transform = _fit_similarity(template[is_present], points[is_present], LANDMARK_WEIGHTS[is_present])
    elif is_present.any():
        transform = _fit_similarity(LANDMARK_TEMPLATE[is_present], points[is_present])
    elif not np.isnan(box).any():
        transform = np.column_stack([np.diag(box[2:] - box[:2]), box[:2]])
    else:  # the image is already a crop, with an aspect ratio between the square's and `config.shape`'s
        span = np.clip(image_size[1], image_size[0], image_size[0] * config.size / config.shape[1])
        return np.array([[span, 0, (image_size[0] - span) / 2], [0, image_size[1], 0]], dtype=float)
    margin = config.margin
    return transform @ np.array([[1 + 2 * margin, 0, -margin], [0, 1 + 2 * margin, -margin], [0, 0, 1]])


def _fit_similarity(source_points: Floats, target_points: Floats, weights: Floats | None = None) -> Floats:
    """Return the (2, 3) least-squares similarity transform between two (points, 2) arrays, with (points,) `weights`."""
    source, target = source_points @ [1, 1j], target_points @ [1, 1j]  # in complex coordinates, a linear regression
    weights = np.ones(len(source)) if weights is None else weights
    source_mean, target_mean = ((weights * points).sum() / weights.sum() for points in (source, target))
    centered = source - source_mean
    scaled_rotation = np.vdot(weights * centered, target - target_mean) / np.vdot(weights * centered, centered).real
    translation = target_mean - scaled_rotation * source_mean
    return np.array(
        [
            [scaled_rotation.real, -scaled_rotation.imag, translation.real],
            [scaled_rotation.imag, scaled_rotation.real, translation.imag],
        ]
    )
