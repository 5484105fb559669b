"""The usual polarity of a dataset's thermal camera, from a sample of its faces."""

import logging
from contextlib import suppress
from pathlib import Path

import numpy as np

from crossface.data.checks.face_checks import WINDOW
from crossface.data.clips import get_frame_indices
from crossface.data.decoding.images import ImageError
from crossface.data.faces.alignment import crop_face
from crossface.data.faces.geometry import normalize_geometry
from crossface.data.samples import GEOMETRY, Dataset
from crossface.data.spectra import THERMAL
from crossface.data.thermal.intensity import Camera
from crossface.data.thermal.polarity_scores import BLACK_HOT, WHITE_HOT, score_polarity
from crossface.data.tracking.frame_sampling import decode_sample_image

log = logging.getLogger(__name__)

SAMPLE_COUNT = 15


def select_camera_polarity(dataset: Dataset) -> Camera:
    """Return the camera of `dataset`, with `usual_black_hot` if no polarity is stated and most faces are black-hot."""
    if dataset.camera.black_hot is not None:
        return dataset.camera
    table = dataset.table[dataset.table["spectrum"] == THERMAL]
    table = table.sample(min(len(table), SAMPLE_COUNT), random_state=0)
    white_hot_camera, margins = dataset.camera.apply_overrides(None, black_hot=False), []
    columns = dataset.resolve_paths(table["path"]), get_frame_indices(table).tolist(), table[GEOMETRY].to_numpy(float)
    for file, frame_index, geometry in zip(*columns, strict=True):
        with suppress(ImageError):  # reported when the image is cropped
            image = decode_sample_image(Path(file), frame_index, THERMAL)
            crop = crop_face(image, THERMAL, WINDOW, np.array(normalize_geometry(geometry.tolist())), white_hot_camera)
            logits = score_polarity(crop[..., 0].astype(np.float32))
            margins.append(logits[BLACK_HOT] - logits[WHITE_HOT])
    if not margins or np.median(margins) <= 0:
        return dataset.camera
    log.info("Most thermal faces are black-hot, so that is the camera's usual polarity.")
    return dataset.camera.model_copy(update={"usual_black_hot": True})
