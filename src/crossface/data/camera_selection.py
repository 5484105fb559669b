"""The palette and the polarity of a dataset's thermal camera, selected once from a sample of its images."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from crossface.data.clips import FRAME
from crossface.data.decoding.frame_sampling import decode_sample_image
from crossface.data.decoding.images import ImageError, is_high_bit_depth
from crossface.data.faces.alignment import Floats, build_box_geometry, crop_face
from crossface.data.faces.detection import find_faces, get_detector_weights
from crossface.data.faces.face_checks import WINDOW
from crossface.data.faces.geometry import normalize_geometry
from crossface.data.problems import report_error
from crossface.data.samples import BOX, GEOMETRY, Dataset
from crossface.data.spectra import THERMAL
from crossface.data.thermal import palettes
from crossface.data.thermal.intensity import Camera, convert_to_rgb
from crossface.data.thermal.polarity_scores import BLACK_HOT, WHITE_HOT, score_polarity

log = logging.getLogger(__name__)

SAMPLE_COUNT = 32
MAX_FACE_COUNT = 7  # of the sample, for the polarity; each may need a detection, which is not cached
MAX_ERROR_RATIO = 1.3  # of the pooled colors' fit error to that of each image's own palette, for images of one camera


class _Sample(NamedTuple):
    file: str
    frame: Image.Image
    geometry: Floats


def select_camera(dataset: Dataset, detects_faces: bool, detector: Path | None) -> Camera:
    """Return the camera of `dataset`, with the palette and the polarity that it does not state.

    Only 8-bit images decide them: deeper ones hold counts or temperatures. `cache_crops` reports a bad image.

    Args:
        dataset: The dataset, before its videos are expanded.
        detects_faces: Whether an image with neither landmarks nor a box is a whole frame.
        detector: A YuNet ONNX file, or None to download it.

    Raises:
        CrossfaceError: If one camera's images fit different palettes and together none, or the detector is unavailable.
    """
    table, camera, samples = dataset.table[dataset.table["spectrum"] == THERMAL], dataset.camera, []
    table = table.sample(min(len(table), SAMPLE_COUNT), random_state=0).reindex(columns=["path", FRAME, *GEOMETRY])
    frame_indices = pd.to_numeric(table[FRAME], errors="coerce").fillna(-1).clip(-1, 2**31).astype(int)
    columns = dataset.resolve_paths(table["path"]), frame_indices, table[GEOMETRY].to_numpy(float)
    for file, frame_index, geometry in zip(*columns, strict=True):
        with suppress(ImageError):
            if not is_high_bit_depth(frame := decode_sample_image(Path(file), frame_index)):
                samples.append(_Sample(file, frame, np.array(normalize_geometry(geometry.tolist()))))
    if camera.palette == palettes.AUTO:
        camera = camera.apply_overrides(_select_palette(samples), None)
    if camera.black_hot is None:
        needs_detector = detects_faces and any(np.isnan(sample.geometry).all() for sample in samples)
        if _are_black_hot(samples[:MAX_FACE_COUNT], camera, get_detector_weights(detector) if needs_detector else None):
            log.info("Most thermal faces are black-hot, so the camera's images are inverted.")
            return camera.model_copy(update={"usual_black_hot": True})
    return camera


def _select_palette(samples: list[_Sample]) -> str:
    """Return the palette of the pooled colors, or `auto` if the `samples` agree or are of several cameras.

    A manufacturer's palette may lie between two built-in ones, so that noise would decide which an image fits.
    """
    colors, files_by_name = [], {}
    for file, frame, geometry in samples:
        x1, y1, x2, y2 = map(int, np.nan_to_num(geometry[-len(BOX) :]).clip(0, [*frame.size, *frame.size]))
        face = convert_to_rgb(frame, (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None)
        with suppress(ImageError):
            if len(face_colors := palettes.sample_colors(face)):
                fit = palettes.identify_palette(face, palettes.AUTO, frame)
                files_by_name[fit.palette.name if fit else palettes.LUMINANCE] = file
                colors.append(face_colors)
    if len(files_by_name) < 2:
        return palettes.AUTO
    best = palettes.rank_palettes(np.vstack(colors)[::4], palettes.AUTO)[0]
    own_errors = [palettes.rank_palettes(item, palettes.AUTO)[0].error for item in colors]
    if best.error > MAX_ERROR_RATIO * np.mean(own_errors):
        return palettes.AUTO
    if best.error < palettes.MAX_FIT_ERROR:
        log.info("Reading all thermal images with data.palette=%s, which fits their pooled colors.", best.palette.name)
        return best.palette.name
    report_error(
        "Thermal images of one camera fit different palettes",
        [f"{file} ({name})" for name, file in files_by_name.items()],
        "Set data.palette to an image of the camera's color bar, or to `luminance`.",
    )
    return palettes.AUTO


def _are_black_hot(samples: list[_Sample], camera: Camera, weights: Path | None) -> bool:
    """Return whether most faces of `samples` are black-hot. With `weights`, those without geometry are detected."""
    camera, margins = camera.apply_overrides(None, black_hot=False), []
    for _, frame, geometry in samples:
        with suppress(ImageError):
            geometries = [geometry]
            if weights and np.isnan(geometry).all():
                geometries = [build_box_geometry(face[:4]) for face in find_faces(frame, THERMAL, weights, camera)]
            for values in geometries:
                logits = score_polarity(crop_face(frame, THERMAL, WINDOW, values, camera)[..., 0].astype(np.float32))
                margins.append(logits[BLACK_HOT] - logits[WHITE_HOT])
    return bool(margins and np.median(margins) > 0)
