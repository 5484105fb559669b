"""Whether a crop holds a usable face, judged from its pixels.

Each fault has a margin: the logits by which its explanation beats that of an upright, well-framed face. One image
needs a wide margin to be rejected. A fault that most images of a batch share needs less, as their errors average out.
"""

from collections.abc import Callable
from contextlib import suppress

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crossface.data.alignment import NO_GEOMETRY, CropConfig, Floats, crop_face
from crossface.data.detection import convert_frame
from crossface.data.face_scores import FRAMING, PRESENCE, WINDOW_MARGIN, WINDOW_SIDE, normalize_contrast, score_windows
from crossface.data.geometry import BOX_HINT, MIN_FACE_SIDE, normalize_geometry
from crossface.data.images import ImageError
from crossface.data.intensity import DEFAULT_CAMERA, Camera
from crossface.data.samples import LANDMARKS
from crossface.data.spectra import VISIBLE

WINDOW = CropConfig(size=2 * WINDOW_SIDE, width=None, margin=WINDOW_MARGIN, grey=True)
SURE_LOGIT = 1  # from here an output needs no other explanation, so an ordinary crop costs one pass of the network
MIN_BATCH_SIZE = 4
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
# By fault, the margin that rejects one image, and the median margin that rejects a large batch.
MARGINS = {BOX_FORMAT: (9, 3), SIDEWAYS: (7, 2), UPSIDE_DOWN: (8, 3), NO_FACE: (7, 3)}
# Infrared faces have faint features, and their outline is almost the same upside down.
INFRARED_MARGINS = MARGINS | {SIDEWAYS: (8, 2), UPSIDE_DOWN: (12, 4)}


def extract_face(
    image: Image.Image,
    spectrum: str,
    config: CropConfig,
    geometry: Floats = NO_GEOMETRY,
    camera: Camera = DEFAULT_CAMERA,
) -> NDArray[np.uint8]:
    """Return the (height, width, 3) crop of `crop_face`, whose arguments these are, if it holds a usable face.

    Raises:
        ImageError: If `normalize_geometry` or `crop_face` does, or `find_face_errors` finds one for this image alone.
    """
    geometry = np.array(normalize_geometry(geometry.tolist()))
    crop = crop_face(image, spectrum, config, geometry, camera)
    if errors := find_face_errors(crop[None], geometry[None], lambda _: image, spectrum, config, camera):
        raise errors[0]
    return crop


def find_face_errors(
    crops: NDArray[np.uint8],
    geometry: Floats,
    read_image: Callable[[int], Image.Image],
    spectrum: str,
    config: CropConfig,
    camera: Camera,
) -> dict[int, ImageError]:
    """Find the crops that are blank, rotated, whole frames, cut by a box in another format, or not of a face.

    Args:
        crops: (images, height, width, 3) results of `crop_face`, at least one.
        geometry: (images, 14) values that they were cut with.
        read_image: Returns the image at an index. It is called only where a crop is in doubt.
        spectrum: The spectrum of all the images.
        config: The config of the crops.
        camera: Palette and polarity of thermal images.

    Returns:
        The error of each unusable crop, by ascending index.
    """
    has_landmarks, has_geometry = ~np.isnan(geometry[:, 0]), ~np.isnan(geometry).all(axis=1)
    grays = [
        _cut_window(crop, config, config.margin if has else WINDOW_MARGIN)
        for crop, has in zip(crops, has_geometry, strict=True)
    ]
    if not camera.check_faces:
        return {index: ImageError(*BLANK) for index, gray in enumerate(grays) if _is_blank(gray)}
    windows = np.array([normalize_contrast(gray) for gray in grays])
    logits, faults = score_windows(windows)[:, 0, 0], {}
    margins = {fault: np.full(len(crops), -np.inf) for fault in MARGINS}
    for index in map(int, np.flatnonzero(logits[:, PRESENCE] < SURE_LOGIT)):
        presence = logits[index, PRESENCE]
        rotated_windows = np.array([np.rot90(windows[index], turns) for turns in (1, 2, 3)])
        left, inverted, right = score_windows(rotated_windows)[:, 0, 0, PRESENCE]
        if inverted > max(left, right):
            margins[UPSIDE_DOWN][index] = _compute_margin(inverted, presence)
        else:
            margins[SIDEWAYS][index] = _compute_margin(max(left, right), presence)
        margins[NO_FACE][index] = -max(presence, left, inverted, right)
        if _is_blank(grays[index]):
            faults[index] = BLANK
        elif presence < 0 and not has_geometry[index]:
            with suppress(ImageError):
                if has_small_face(convert_frame(read_image(index), spectrum, camera)):
                    faults[index] = WHOLE_FRAME
    is_batch, framings = len(crops) >= MIN_BATCH_SIZE, logits[:, FRAMING]
    are_all_doubtful = is_batch and np.median(framings) < 3 * SURE_LOGIT
    for index in map(int, np.flatnonzero(has_geometry & ~has_landmarks & (are_all_doubtful | (framings < 0)))):
        image, given = read_image(index), framings[index]
        if config.margin < WINDOW_MARGIN:  # a tighter crop looks badly framed whatever its box
            window = crop_face(image, spectrum, WINDOW, geometry[index], camera)
            given = score_windows(normalize_contrast(window[..., 0])[None])[0, 0, 0, FRAMING]
        if given >= 0 and not are_all_doubtful:
            continue
        framing = _score_other_box_formats(image, geometry[index, len(LANDMARKS) :], spectrum, camera)
        margins[BOX_FORMAT][index] = _compute_margin(framing, given)

    for fault, (image_margin, batch_margin) in (MARGINS if spectrum == VISIBLE else INFRARED_MARGINS).items():
        is_faulty = (margins[fault] > image_margin) & ~has_landmarks  # only a batch can overrule landmarks
        min_median = batch_margin + (image_margin - batch_margin) / np.sqrt(len(crops))
        if is_batch and np.median(margins[fault]) > min_median:
            is_faulty |= margins[fault] > -batch_margin  # only clear evidence exempts an image
        faults = dict.fromkeys(np.flatnonzero(is_faulty).tolist(), fault) | faults
    return {index: ImageError(*faults[index]) for index in sorted(faults)}


def has_small_face(image: Image.Image) -> bool:
    """Return whether an 8-bit `image` clearly shows a face of at most `MAX_FRAME_FACE_FRACTION` of its shorter side."""
    return _score_small_faces(image) > MIN_FRAME_LOGIT


def _score_small_faces(image: Image.Image) -> float:
    """Return the best logit over a pyramid of windows, which have at least half of `WINDOW_SIDE` pixels."""
    side, logits = MAX_FRAME_FACE_FRACTION * min(image.size), [-np.inf]
    if side < (min_side := max(WINDOW_SIDE / 2, max(image.size) / MAX_FRAME_WINDOW_COUNT)):
        return logits[0]
    gray = np.asarray(image.convert("L").reduce(max(int(min_side / WINDOW_SIDE), 1)))
    while side >= min_side:
        width, height = (round(length * WINDOW_SIDE / side) for length in image.size)
        logits.append(float(score_windows(normalize_contrast(gray, (width, height))[None]).min(axis=-1).max()))
        side /= 1.3
    return max(logits)


def _compute_margin(alternative: float, given: float) -> float:
    """An alternative that is no face itself explains nothing, however low the `given` logit is."""
    return float(min(alternative - given, 2 * alternative))


def _cut_window(crop: NDArray[np.uint8], config: CropConfig, margin: float) -> NDArray[np.uint8]:
    """Return `crop` in grayscale, square, and with at most `WINDOW_MARGIN` in place of `margin`."""
    gray, padding = cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), (config.size - config.shape[1]) // 2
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
    position, size, logits = box[:2], box[2:], [-np.inf]
    for corners in (
        np.r_[position, position + size],
        np.r_[position - size / 2, position + size / 2],
        box[[1, 0, 3, 2]],
    ):
        overhang = np.r_[-corners[:2], corners[2:] - image.size].max()
        if (side := (corners[2:] - corners[:2]).min()) >= MIN_FACE_SIDE and overhang < side / 4:
            with suppress(ImageError):  # the colors of that region may fit no palette
                crop = crop_face(image, spectrum, WINDOW, np.r_[NO_GEOMETRY[: len(LANDMARKS)], corners], camera)
                logits.append(score_windows(normalize_contrast(crop[..., 0])[None])[0, 0, 0, FRAMING])
    return max(logits)
