"""Whether a crop holds a usable face, judged from its pixels.

Each fault has a margin: the logits by which its explanation beats that of an upright, well-framed face. An image is
judged alone, and needs a wide margin to be rejected. A dataset's audit needs less for a fault that most of a camera's
images share, as their errors average out.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crossface.data.decoding.image_errors import DoubtfulImageError, ImageError
from crossface.data.faces.alignment import CropConfig, Floats, build_box_geometry, crop_face
from crossface.data.faces.detection import convert_frame
from crossface.data.faces.face_scores import (
    FRAMING,
    PRESENCE,
    WINDOW_MARGIN,
    WINDOW_SIDE,
    normalize_contrast,
    score_face,
    score_windows,
)
from crossface.data.faces.geometry import BOX_HINT, MIN_FACE_SIDE
from crossface.data.samples import LANDMARKS
from crossface.data.spectra import VISIBLE
from crossface.data.thermal.intensity import Camera

WINDOW = CropConfig(size=2 * WINDOW_SIDE, width=None, margin=WINDOW_MARGIN, grey=True)
SURE_LOGIT = 1  # from here an output needs no other explanation, so an ordinary crop costs one pass of the network
MIN_SAMPLE_SIZE = 4
MIN_STRUCTURE_LEVELS, MIN_STRUCTURE_FRACTION = 0.5, 0.1
MAX_FRAME_FACE_FRACTION, MAX_FRAME_WINDOW_COUNT, MIN_FRAME_LOGIT = 0.65, 12, 3

# Each fault's description and hint.
BLANK = "The crop is blank, or holds only noise", "Check the image and its box or landmarks, or leave it out."
WHOLE_FRAME = (
    "The image is a whole frame with a small face, not a face crop",
    "Give the face's box or landmarks, or detect it: data.detect=true in a run, and no --cropped in a command.",
)
BOX_FORMAT = "The box frames the face only if it is read in another format, such as x, y, width, height", BOX_HINT
ROTATION_HINT = "Rotate the image upright, or give five landmarks in pixels of the image as it is displayed."
SIDEWAYS = "The face lies on its side", ROTATION_HINT
UPSIDE_DOWN = "The face is upside down", ROTATION_HINT
NO_FACE = (
    "The crop shows no face",
    "Check that its box or landmarks are in pixels of this image, at this size, or leave it out. For a face that is "
    "there, give five landmarks, or train with data.check_faces=false.",
)
# By fault, the margin that rejects one image, and the median margin that rejects a large sample.
MARGINS = {BOX_FORMAT: (9, 3), SIDEWAYS: (7, 2), UPSIDE_DOWN: (8, 3), NO_FACE: (7, 3)}
# Infrared faces have faint features, and their outline is almost the same upside down.
INFRARED_MARGINS = MARGINS | {SIDEWAYS: (8, 2), UPSIDE_DOWN: (12, 4)}


type Fault = tuple[str, str]


class Face(NamedTuple):
    """A face's (14,) `geometry`, its (height, width, 3) `crop`, and whether its box `is_detected` and not given."""

    geometry: Floats
    crop: NDArray[np.uint8]
    is_detected: bool = False


def extract_face(
    image: Image.Image, spectrum: str, config: CropConfig, geometry: Floats, camera: Camera, is_detected: bool = False
) -> Face:
    """Return the `Face` of `crop_face`, whose arguments these are, if it is usable.

    Raises:
        ImageError: If `crop_face` does, or `find_face_error` finds one.
    """
    face = Face(geometry, crop_face(image, spectrum, config, geometry, camera), is_detected)
    if error := find_face_error(face, image, spectrum, config, camera):
        raise error
    return face


def find_face_error(
    face: Face, image: Image.Image, spectrum: str, config: CropConfig, camera: Camera
) -> DoubtfulImageError | None:
    """Return an error if a crop is blank, rotated, a whole frame, cut by a box in another format, or not of a face.

    Args:
        face: A result of `crop_face`, with its geometry. With landmarks, only a blank crop is an error.
        image: The image that it was cut from.
        spectrum: The spectrum of `image`.
        config: The config of the crop.
        camera: Palette and polarity of a thermal image.
    """
    gray = _cut_window(face, config)
    if not camera.check_faces:
        return DoubtfulImageError(*BLANK) if _is_blank(gray) else None
    window = normalize_contrast(gray)
    presence, framing = score_windows(window[None])[0, 0, 0]
    if presence < SURE_LOGIT and _is_blank(gray):
        return DoubtfulImageError(*BLANK)
    if not np.isnan(face.geometry[0]):
        return None
    if presence < -SURE_LOGIT and np.isnan(face.geometry).all():
        with suppress(ImageError):
            if has_small_face(convert_frame(image, spectrum, camera)):
                return DoubtfulImageError(*WHOLE_FRAME)
    margins = _measure_presence_margins(window, presence)
    margins |= _measure_box_margin(face, lambda: image, spectrum, config, camera, framing, max_framing=0)
    for fault, (image_margin, _) in _get_margin_limits(spectrum).items():
        if margins.get(fault, -np.inf) > image_margin:
            return DoubtfulImageError(*fault)
    return None


def find_shared_faults(
    faces: Sequence[Face], read_image: Callable[[int], Image.Image], spectrum: str, config: CropConfig, camera: Camera
) -> dict[Fault, list[int]]:
    """Find the faults that most of a sample of one camera's `faces` share. These overrule landmarks.

    The arguments are those of `find_face_error`, but `read_image` returns the image of the face at an index. It is
    called only where a box is in doubt.

    Returns:
        By fault, the indices of the faces that do not clearly lack it.
    """
    if not camera.check_faces or len(faces) < MIN_SAMPLE_SIZE:
        return {}
    windows = np.array([normalize_contrast(_cut_window(face, config)) for face in faces])
    logits = score_windows(windows)[:, 0, 0]
    max_framing = np.inf if np.median(logits[:, FRAMING]) < 3 * SURE_LOGIT else 0
    face_margins = [
        _measure_presence_margins(window, presence)
        | _measure_box_margin(face, partial(read_image, index), spectrum, config, camera, framing, max_framing)
        for index, (face, window, (presence, framing)) in enumerate(zip(faces, windows, logits, strict=True))
    ]
    faults = {}
    for fault, (image_margin, sample_margin) in _get_margin_limits(spectrum).items():
        margins = np.array([item.get(fault, -np.inf) for item in face_margins])
        if np.median(margins) > sample_margin + (image_margin - sample_margin) / np.sqrt(len(faces)):
            faults[fault] = np.flatnonzero(margins > -sample_margin).tolist()
    return faults


def _get_margin_limits(spectrum: str) -> dict[Fault, tuple[int, int]]:
    return MARGINS if spectrum == VISIBLE else INFRARED_MARGINS


def _measure_presence_margins(window: NDArray[np.float32], presence: float) -> dict[Fault, float]:
    """Return the margins of `NO_FACE` and of the likelier rotation, or none if the `presence` logit is sure."""
    if presence >= SURE_LOGIT:
        return {}
    left, inverted, right = score_windows(np.array([np.rot90(window, turns) for turns in (1, 2, 3)]))[:, 0, 0, PRESENCE]
    return {
        UPSIDE_DOWN if inverted > max(left, right) else SIDEWAYS: _compute_margin(max(left, inverted, right), presence),
        NO_FACE: -max(presence, left, inverted, right),
    }


def _measure_box_margin(
    face: Face,
    read_image: Callable[[], Image.Image],
    spectrum: str,
    config: CropConfig,
    camera: Camera,
    framing: float,
    max_framing: float,
) -> dict[Fault, float]:
    """Return the margin of `BOX_FORMAT` for a face that a given box frames with a logit below `max_framing`."""
    landmarks, box = np.split(face.geometry, [len(LANDMARKS)])
    if face.is_detected or np.isnan(box).any() or not np.isnan(landmarks[0]) or framing >= max_framing:
        return {}
    image = read_image()
    if config.margin < WINDOW_MARGIN:  # a tighter crop looks badly framed whatever its box
        framing = score_face(crop_face(image, spectrum, WINDOW, face.geometry, camera)[..., 0])[FRAMING]
        if framing >= max_framing:
            return {}
    return {BOX_FORMAT: _compute_margin(_score_other_box_formats(image, box, spectrum, camera), framing)}


def has_small_face(image: Image.Image) -> bool:
    """Return whether an 8-bit `image` clearly shows a face of at most `MAX_FRAME_FACE_FRACTION` of its shorter side."""
    side = MAX_FRAME_FACE_FRACTION * min(image.size)
    min_side = max(WINDOW_SIDE / 2, max(image.size) / MAX_FRAME_WINDOW_COUNT)
    gray = np.asarray(image.convert("L").reduce(max(int(min_side / WINDOW_SIDE), 1)))
    while side >= min_side:
        width, height = (round(length * WINDOW_SIDE / side) for length in image.size)
        if score_windows(normalize_contrast(gray, (width, height))[None]).min(axis=-1).max() > MIN_FRAME_LOGIT:
            return True
        side /= 1.3
    return False


def _compute_margin(alternative: float, given: float) -> float:
    """An alternative that is no face itself explains nothing, however low the `given` logit is."""
    return float(min(alternative - given, 2 * alternative))


def _cut_window(face: Face, config: CropConfig) -> NDArray[np.uint8]:
    """Return the crop of `face` in grayscale, square, and with a margin of at most `WINDOW_MARGIN`."""
    margin = WINDOW_MARGIN if np.isnan(face.geometry).all() else config.margin
    gray, padding = cv2.cvtColor(face.crop, cv2.COLOR_RGB2GRAY), (config.size - config.shape[1]) // 2
    gray = cv2.copyMakeBorder(gray, 0, 0, padding, padding, cv2.BORDER_REPLICATE)
    border = max(round(config.size * (margin - WINDOW_MARGIN) / (1 + 2 * margin)), 0)
    return np.asarray(gray[border : gray.shape[0] - border, border : gray.shape[1] - border], np.uint8)


def _is_blank(gray: NDArray[np.uint8]) -> bool:
    """Return whether `gray` is a smooth surface plus noise. Zeros, which pad a crop beyond its image, are ignored."""
    pixels = cv2.resize(gray, (48, 48), interpolation=cv2.INTER_NEAREST).astype(np.float32)
    if (is_valid := pixels > 0).mean() < 0.05:
        return True
    y, x = np.array(np.nonzero(is_valid), np.float32) / 24 - 1
    terms, residuals = np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y]), np.zeros_like(pixels)
    residuals[is_valid] = pixels[is_valid] - terms @ np.linalg.lstsq(terms, pixels[is_valid])[0]
    structure = np.square(residuals.reshape(8, 6, 8, 6).mean(axis=(1, 3))).mean()
    noise_level = MIN_STRUCTURE_FRACTION * np.square(residuals).mean()
    return bool(structure < max(noise_level, MIN_STRUCTURE_LEVELS**2, 0.002 * pixels[is_valid].var()))


def _score_other_box_formats(image: Image.Image, box: Floats, spectrum: str, camera: Camera) -> float:
    """Return the best framing logit of `box` as a corner and a size, as a center and a size, or as y1, x1, y2, x2."""
    (position, size), logits = box.reshape(2, 2), [-np.inf]
    centered = np.r_[position - size / 2, position + size / 2]
    for corners in (np.r_[position, position + size], centered, box[[1, 0, 3, 2]]):
        overhang = np.r_[-corners[:2], corners[2:] - image.size].max()
        if (side := (corners[2:] - corners[:2]).min()) >= MIN_FACE_SIDE and overhang < side / 4:
            with suppress(ImageError):  # the colors of that region may fit no palette
                crop = crop_face(image, spectrum, WINDOW, build_box_geometry(corners), camera)
                logits.append(score_face(crop[..., 0])[FRAMING])
    return max(logits)
