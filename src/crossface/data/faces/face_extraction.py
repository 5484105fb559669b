"""The usable faces of one image, detected or at a given position. The commands and the Python API share this."""

import logging
from pathlib import Path

import numpy as np
from PIL import Image

from crossface.data.decoding.images import ImageError
from crossface.data.faces.alignment import CropConfig, Floats, build_box_geometry
from crossface.data.faces.detection import find_faces
from crossface.data.faces.dominance import Prominence, find_dominant_face
from crossface.data.faces.face_checks import Face, extract_face
from crossface.data.faces.framing import correct_boxes
from crossface.data.thermal.intensity import Camera

log = logging.getLogger(__name__)


def extract_faces(
    image: Image.Image,
    spectrum: str,
    config: CropConfig,
    camera: Camera,
    geometry: Floats,
    weights: Path | None,
    *,
    label: object,
    crop_option: str,
    allow_multiple_faces: bool = False,
) -> list[Face]:
    """Return the usable faces of `image` from left to right, at least one. No other image affects the result.

    Args:
        image: The decoded image.
        spectrum: `visible`, `thermal` or `nir`.
        config: The config of the crops.
        camera: Palette and polarity of a thermal image.
        geometry: Without `weights`, the face's (14,) landmarks or box; all NaN for a face crop.
        weights: A YuNet file, from `get_detector_weights`, to detect the faces with; or None.
        label: The image's name in the log.
        crop_option: The caller's option that declares a face crop, for error messages.
        allow_multiple_faces: Return every detected face. Otherwise only the dominant one.

    Raises:
        ImageError: If no face is found, none of several dominates, or none is usable.
    """
    geometries = [geometry]
    if weights is not None:
        detections = find_faces(image, spectrum, weights, camera)
        if not len(detections):
            raise ImageError("No face was found", f"If the image is a face crop, add {crop_option}; or give its box.")
        boxes = correct_boxes(detections[:, :4], detections[:, 4], spectrum, config.alignment)
        boxes = boxes[boxes[:, 0].argsort()]
        if len(boxes) > 1 and not allow_multiple_faces:
            boxes = _select_dominant_box(boxes, image.width, label)[None]
        geometries = list(map(build_box_geometry, boxes))
    faces, errors = [], []
    for values in geometries:
        try:
            faces.append(extract_face(image, spectrum, config, values, camera, is_detected=weights is not None))
        except ImageError as error:
            errors.append(error)
    if not faces:
        raise errors[0]
    return faces


def _select_dominant_box(boxes: Floats, image_width: int, label: object) -> Floats:
    names = ["[{:.0f}, {:.0f}, {:.0f}, {:.0f}]".format(*box) for box in boxes]
    if (index := find_dominant_face([Prominence.from_box(box, image_width) for box in boxes])) is None:
        raise ImageError(
            f"It shows {len(boxes)} faces, and none dominates: {', '.join(names)} as x1, y1, x2, y2",
            "Crop it to one, or give that face's box.",
        )
    log.info("%s: Using the dominant one of %d faces, at %.0f, %.0f to %.0f, %.0f.", label, len(boxes), *boxes[index])
    return np.asarray(boxes[index])
