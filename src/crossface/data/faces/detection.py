"""Face detection in whole frames, with YuNet (Wu et al., 2023) through OpenCV."""

import threading
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crossface.data import hub
from crossface.data.faces.alignment import Floats
from crossface.data.faces.framing import select_turn
from crossface.data.spectra import VISIBLE
from crossface.data.thermal.intensity import (
    DEFAULT_CAMERA,
    NORMALIZATION_PERCENTILES,
    Camera,
    Percentiles,
    convert_to_intensity,
    convert_to_rgb,
    normalize_intensity,
)
from crossface.errors import CrossfaceError
from crossface.runtime.files import get_file_signature

HUB_REPOSITORY, WEIGHTS_FILENAME = "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"
# YuNet detects faces of 10 to 300 px, and thermal ones best at 30 to 100 px, so a frame's longer side is resized to:
PYRAMID_SIDES = (640, 320, 128, 96, 64)
# Pyramid levels up to this side are cheap: they are never skipped, and are also mirrored, which stabilizes the box.
MAX_MIRRORED_SIDE = 128
MAX_UPSCALE = 2
MIN_VOTE_SCORE = 0.2  # minimum score for a box to contribute to a face's position
MIN_FACE_SCORE = 0.45  # minimum score for a box to count as a face
MIN_OVERLAP = 0.5  # intersection over box area, from which two boxes belong to the same face
SCORE, TURN = 4, 5  # the columns after a face's box
FEATURE_X, VIEW_AREA = 5, 6  # those after the score of a single detection


def get_detector_weights(file: Path | None) -> Path:
    """Return the path of the YuNet weights.

    Args:
        file: An ONNX file (`data.detector`), or None to download OpenCV's from the Hugging Face Hub.

    Raises:
        CrossfaceError: If `file` is not a YuNet model, or the download fails.
    """
    if file is None:
        return hub.download_file(HUB_REPOSITORY, WEIGHTS_FILENAME, "Download it elsewhere, and add data.detector=FILE.")
    try:
        _detect_boxes(np.zeros((64, 64, 3), np.uint8), file)
    except (cv2.error, OSError) as error:
        raise CrossfaceError(
            f"{file} is not a YuNet model. Give data.detector a copy of {WEIGHTS_FILENAME}."
        ) from error
    return file


def find_faces(image: Image.Image, spectrum: str, weights: Path, camera: Camera = DEFAULT_CAMERA) -> Floats:
    """Detect the faces in a frame.

    YuNet was trained on photographs. It detects infrared faces in grayscale only, and often better in the negative,
    where the eyes are dark. Its infrared landmarks are too coarse to align a face, so every spectrum gets boxes, which
    `correct_boxes` adapts to a model's alignment.

    Args:
        image: The decoded frame.
        spectrum: `visible`, `thermal` or `nir`.
        weights: A YuNet ONNX file, from `get_detector_weights`.
        camera: Palette and polarity of thermal images.

    Returns:
        (faces, 5) rows in descending order of score: a square box as x1, y1, x2, y2 in pixels, and its turn.

    Raises:
        ImageError: If a thermal image has an unknown palette.
    """
    faces = find_scored_faces(convert_frame(image, spectrum, camera), spectrum == VISIBLE, weights)
    boxes = faces[:, :4].round(1)
    turns = [select_turn(box, turn, spectrum, image.size) for box, turn in zip(boxes, faces[:, TURN], strict=True)]
    return np.column_stack([boxes, turns])


def find_scored_faces(image: Image.Image, is_visible: bool, weights: Path, max_side: int = PYRAMID_SIDES[0]) -> Floats:
    """Return (faces, 6) rows for a result of `convert_frame`: a square box around the face, its `SCORE` and `TURN`.

    The score is at most 1. The turn is the horizontal offset of YuNet's five landmarks from the center of the box, as a
    fraction of its side: about 0.15 for a three-quarter view that faces the image's right.
    `max_side` is the largest pyramid level to search. A smaller one is faster, and misses small faces.
    """
    detections, resized = [], image
    for side in PYRAMID_SIDES:
        if ((zoom := side / max(image.size)) > MAX_UPSCALE and side > MAX_MIRRORED_SIDE) or side > max_side:
            continue
        size = np.maximum(np.round(np.multiply(image.size, zoom)), 1).astype(int)
        resized = (image if zoom > 1 / MAX_UPSCALE else resized).resize(
            size.tolist(), Image.Resampling.BILINEAR, None, 2
        )
        pixels = np.asarray(resized.convert("RGB"))[..., ::-1]
        scale = np.array([*image.size / size, *image.size / size, 1, image.width / size[0], 1])
        for variant in [pixels] if is_visible else [pixels, 255 - pixels]:
            detections.append(_detect_boxes(variant, weights) * scale)
            if side <= MAX_MIRRORED_SIDE:
                mirrored = _detect_boxes(variant[:, ::-1], weights) * scale
                mirrored[:, [0, 2, FEATURE_X]] = image.width - mirrored[:, [2, 0, FEATURE_X]]
                detections.append(mirrored)
    faces = _merge_boxes(np.concatenate(detections))
    boxes = _convert_to_squares(faces[:, :4])
    turns = (faces[:, FEATURE_X] - (boxes[:, 0] + boxes[:, 2]) / 2) / (boxes[:, 2] - boxes[:, 0])
    return np.column_stack([boxes, faces[:, SCORE], turns])


def convert_frame(
    image: Image.Image, spectrum: str, camera: Camera, percentiles: Percentiles = NORMALIZATION_PERCENTILES
) -> Image.Image:
    """Return a whole frame with 8 bits per sample: RGB if it is visible, and otherwise its intensity in `percentiles`.

    Raises:
        ImageError: If a thermal image has an unknown palette.
    """
    if spectrum == VISIBLE:
        return convert_to_rgb(image)
    return Image.fromarray(normalize_intensity(convert_to_intensity(image, spectrum, camera), percentiles))


def _detect_boxes(pixels: NDArray[np.uint8], weights: Path) -> Floats:
    """Return (boxes, 7) rows for (height, width, 3) BGR `pixels`: box, score, the landmarks' mean x, and area."""
    height, width = (max(side, 64) for side in pixels.shape[:2])  # OpenCV 4 gives false positives at 32 px or less
    padded = np.zeros((height, width, 3), np.uint8)
    padded[: len(pixels), : pixels.shape[1]] = pixels
    detector = _load_detector(weights, get_file_signature(str(weights)), threading.get_ident())
    detector.setInputSize((width, height))
    faces = detector.detect(padded)[1]
    if faces is None:
        return np.empty((0, 7))
    corners, sizes, feature_x = faces[:, :2], faces[:, 2:4], faces[:, 4:14:2].mean(axis=1)
    return np.column_stack([corners, corners + sizes, faces[:, -1], feature_x, sizes.prod(axis=1)]).astype(float)


@lru_cache(256)
def _load_detector(weights: Path, file_signature: object, thread_id: int) -> cv2.FaceDetectorYN:
    """Load YuNet from `weights`. A detector is stateful, so `thread_id` is in the cache key, as is `file_signature`."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    cv2.setNumThreads(1)  # frames are already processed in parallel
    return cv2.FaceDetectorYN.create(
        "onnx", np.fromfile(weights, np.uint8), np.empty(0, np.uint8), (64, 64), MIN_VOTE_SCORE
    )


def _merge_boxes(boxes: Floats) -> Floats:
    """Merge (boxes, 7) detections into (faces, 6) ones, by non-maximum suppression with score-weighted averaging.

    `FEATURE_X` is also weighted by `VIEW_AREA`, as the landmarks of a face of few pixels stay near its box's center.
    """
    faces, boxes = [], boxes[np.argsort(-boxes[:, SCORE], kind="stable")]
    while len(boxes) and boxes[0, SCORE] >= MIN_FACE_SCORE:
        areas = (boxes[:, 2:4] - boxes[:, :2]).prod(axis=1)
        intersections = (
            (np.minimum(boxes[0, 2:4], boxes[:, 2:4]) - np.maximum(boxes[0, :2], boxes[:, :2])).clip(0).prod(axis=1)
        )
        is_match = intersections >= MIN_OVERLAP * np.maximum(areas[0], areas)
        matches, weights = boxes[is_match], boxes[is_match, SCORE] ** 2
        feature_x = np.average(matches[:, FEATURE_X], weights=weights * matches[:, VIEW_AREA])
        faces.append([*np.average(matches[:, :4], axis=0, weights=weights), boxes[0, SCORE], feature_x])
        boxes = boxes[intersections < MIN_OVERLAP * np.minimum(areas[0], areas)]
    return np.array(faces).reshape(-1, 6)


def _convert_to_squares(boxes: Floats) -> Floats:
    """Convert YuNet's narrow (faces, 4) `boxes` to the landmarks' framing: square, 4/3 of the area, shifted up 4%."""
    sides = np.sqrt(4 / 3 * (boxes[:, 2:] - boxes[:, :2]).prod(axis=1, keepdims=True))
    corners = (boxes[:, :2] + boxes[:, 2:]) / 2 - sides * [0.5, 0.54]
    return np.hstack([corners, corners + sides])
