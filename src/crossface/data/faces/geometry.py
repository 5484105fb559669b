"""Whether landmarks or a box can be those of a face, judged from the coordinates alone."""

import cmath
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossface.data.decoding.images import ImageError
from crossface.data.samples import LANDMARKS

MIN_FACE_SIDE = 8  # pixels
MAX_FRACTION = 2  # coordinates that are all below this are fractions of the image, which a box may overhang
MAX_BOX_ASPECT = 3
MAX_ROLL = math.radians(60)  # beyond this, a mirrored face or a pair of eyes has more than one explanation
FEATURE_FRACTION = 0.34  # the eye distance and the eye-to-mouth distance, as a fraction of the face's side

# The limits below are in units of the eye-to-mouth distance, which unlike the eye distance is stable under yaw.
MAX_PAIR_WIDTH = 2.5  # about 1 in a frontal face
MAX_PAIR_TILT = 0.75  # the offset between the two points of a pair, along the face's vertical axis
PROFILE_WIDTH = 0.2  # in a profile the two points of a pair nearly coincide, so their order is noise
NOSE_DEPTHS, MAX_NOSE_OFFSET = (-0.25, 1.15), 1.5

BOX_HINT = "A box is two corners in pixels, x1, y1, x2, y2: for a width and a height, give x2 = x1 + width and so on."
ORDER_HINT = (
    "Give x, y in pixels from the top left corner for the eyes, the nose and the mouth corners, in that order; "
    "each pair starts at the image's left."
)
FRACTION_HINT = "Multiply x by the image's width, and y by its height."


def normalize_geometry(geometry: Sequence[float]) -> list[float]:
    """Validate one image's landmarks and box, and put mirrored landmark pairs in the order of `LANDMARKS`.

    Args:
        geometry: The 14 values of the `GEOMETRY` columns, NaN where absent.

    Returns:
        The same values. If both the eyes and the mouth corners of an upright face are named for the subject's left and
        right, each pair is exchanged.

    Raises:
        ImageError: If the landmarks or the box are incomplete, are not in pixels, or cannot be those of a face.
    """
    coordinates, box = geometry[: len(LANDMARKS)], geometry[len(LANDMARKS) :]
    is_absent = list(map(math.isnan, coordinates))
    has_landmarks, has_box = not all(is_absent), not all(map(math.isnan, box))
    if any(map(math.isinf, geometry)):
        raise ImageError("A coordinate is infinite", "Give finite numbers of pixels.")
    if has_box:
        conditions = evaluate_box_conditions(*box)
        for is_met, description, hint in conditions[:1] if has_landmarks else conditions:  # landmarks leave it unused
            if not is_met:
                raise ImageError(description, hint)
    if not has_landmarks:
        return list(geometry)
    if any(is_absent[:4]) or is_absent[::2] != is_absent[1::2]:
        raise ImageError("The landmarks need both eyes, and an x and a y for each point", "Complete or remove them.")
    if not any(abs(value) >= MAX_FRACTION for value in coordinates):
        raise ImageError("The landmarks are fractions of the image, not pixels", FRACTION_HINT)
    points = _order_landmarks(*map(complex, coordinates[::2], coordinates[1::2], strict=True))
    return [*(value for point in points for value in (point.real, point.imag)), *box]


def evaluate_box_conditions[Coordinate: (float, NDArray[np.float64])](
    x1: Coordinate, y1: Coordinate, x2: Coordinate, y2: Coordinate
) -> list[tuple[Any, str, str]]:
    """Return whether a finite box, or each of an array of them, meets each condition, with its error and its hint."""
    width, height = x2 - x1, y2 - y1
    return [
        ((width > 0) & (height > 0), "The box needs two corners, with x1 < x2 and y1 < y2", BOX_HINT),
        (
            (x1 <= -MAX_FRACTION) | (y1 <= -MAX_FRACTION) | (x2 >= MAX_FRACTION) | (y2 >= MAX_FRACTION),
            "The box is in fractions of the image, not pixels",
            FRACTION_HINT,
        ),
        (
            (width >= MIN_FACE_SIDE) & (height >= MIN_FACE_SIDE),
            f"The box has a side of less than {MIN_FACE_SIDE} pixels",
            BOX_HINT,
        ),
        (
            (width <= MAX_BOX_ASPECT * height) & (height <= MAX_BOX_ASPECT * width),
            f"The box is over {MAX_BOX_ASPECT} times as long as it is wide, unlike a face",
            BOX_HINT,
        ),
    ]


def _order_landmarks(
    left_eye: complex, right_eye: complex, nose: complex, left_mouth: complex, right_mouth: complex
) -> tuple[complex, ...]:
    """Return the five points, each x + iy or NaN, with each pair starting at the left of the upright face."""
    points = left_eye, right_eye, nose, left_mouth, right_mouth
    eye_center, eye_axis, mouth_axis = (left_eye + right_eye) / 2, right_eye - left_eye, right_mouth - left_mouth
    vertical = (left_mouth + right_mouth) / 2 - eye_center
    extent = abs(eye_axis) if cmath.isnan(vertical) else abs(vertical)
    if max(extent, abs(eye_axis)) < FEATURE_FRACTION * MIN_FACE_SIDE or not extent:
        raise ImageError(f"The landmarks span a face of less than {MIN_FACE_SIDE} pixels", ORDER_HINT)
    if cmath.isnan(vertical):
        return _order_without_mouth(points)

    # In the face's own coordinates, the eyes' center is 0 and the mouth's center is 1j.
    eyes, mouth, nose_position = (1j * vector / vertical for vector in (eye_axis, mouth_axis, nose - eye_center))
    has_face_proportions = all(
        abs(pair.real) <= MAX_PAIR_WIDTH and abs(pair.imag) <= MAX_PAIR_TILT for pair in (eyes, mouth)
    ) and (
        cmath.isnan(nose)
        or (NOSE_DEPTHS[0] <= nose_position.imag <= NOSE_DEPTHS[1] and abs(nose_position.real) <= MAX_NOSE_OFFSET)
    )
    if not has_face_proportions:
        raise ImageError("The landmarks do not have the proportions of a face", ORDER_HINT)
    if min(eyes.real, mouth.real) >= -PROFILE_WIDTH:
        return points
    if max(eyes.real, mouth.real) > PROFILE_WIDTH:
        swapped, other = ("eyes", "mouth corners") if eyes.real < 0 else ("mouth corners", "eyes")
        raise ImageError(f"The {swapped} are swapped, and the {other} are not", ORDER_HINT)
    if abs(cmath.phase(vertical / 1j)) > MAX_ROLL:
        raise ImageError(
            "The landmarks are those of a mirrored face that is not upright, as if x and y were exchanged or y "
            "increased upwards",
            ORDER_HINT,
        )
    return right_eye, left_eye, nose, right_mouth, left_mouth


def _order_without_mouth(points: tuple[complex, ...]) -> tuple[complex, ...]:
    """Without both mouth corners, the eyes must be roughly level. Only another point can show that they are swapped."""
    left_eye, right_eye, nose, left_mouth, right_mouth = points
    eye_axis, lower_points = right_eye - left_eye, [point for point in points[2:] if not cmath.isnan(point)]
    if eye_axis.real < 0 and lower_points:
        eye_axis, points = -eye_axis, (right_eye, left_eye, nose, right_mouth, left_mouth)
    is_below_eyes = all(((point - left_eye) / eye_axis).imag > 0 for point in lower_points)
    if abs(cmath.phase(eye_axis)) > MAX_ROLL or not is_below_eyes:
        raise ImageError(
            "The eyes are swapped, x and y are exchanged, or the face is not upright",
            "left_eye_x must be less than right_eye_x, as left is the image's left. A rotated face needs all five "
            "landmarks.",
        )
    return points
