"""`data.detect=true`: add a face box to each whole frame of a dataset, and drop frames without exactly one face."""

import hashlib
import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crossface.data.cache import crops
from crossface.data.cache.store import Source, cache_records
from crossface.data.decoding.frame_sampling import decode_sample_image
from crossface.data.decoding.image_errors import DoubtfulImageError, ImageError
from crossface.data.faces.alignment import build_box_geometry
from crossface.data.faces.detection import convert_frame, find_faces, get_detector_weights
from crossface.data.faces.face_checks import SURE_LOGIT, WINDOW, extract_face, has_small_face
from crossface.data.faces.face_scores import PRESENCE, score_face
from crossface.data.problems import report_error, report_warning
from crossface.data.samples import BOX, BOX_TURN, GEOMETRY, Dataset, Rows
from crossface.data.spectra import NIR
from crossface.data.thermal.intensity import DEFAULT_CAMERA, Camera

VERSION = 5  # increment whenever detection changes a frame's box or turn
SAMPLE_SIZE = 7
MIN_CROP_ASPECT, MAX_CROP_ASPECT = 1 / 1.2, 1.7  # height over width
SENSOR_ASPECTS = (5 / 4, 4 / 3, 3 / 2)  # in portrait orientation
MIN_PORTRAIT_FRAME_HEIGHT = 320  # smaller images of those aspect ratios, such as 96 x 128, are usual crops
MIN_CROP_LOGIT = 6  # a head-and-shoulders frame scores less
MANUAL_BOX_HINT = "To use one, give it a box in a manifest; `crossface check` writes one to start from."


def add_face_boxes(dataset: Dataset, detector: Path | None) -> Dataset:
    """Detect a face box for each row that has neither landmarks nor a box. Detections are cached.

    Args:
        dataset: The dataset, which is not modified.
        detector: A YuNet ONNX file, or None to download it.

    Returns:
        The dataset with `BOX` and `BOX_TURN` filled in. Frames with no face, several or a doubtful one move to
        `left_out`, with a warning.

    Raises:
        CrossfaceError: If the detector cannot be loaded, an image cannot be read, or more than half of a spectrum's
            frames do not show exactly one face.
    """
    if not len(rows := _find_rows_without_geometry(dataset)):
        return dataset
    weights = get_detector_weights(detector)
    records = cache_records(
        dataset,
        rows,
        name=f"boxes-v{VERSION}",
        task="Finding faces",
        dtype=np.dtype((np.float64, (6,))),
        compute_record=partial(_detect_single_face, weights, dataset.camera),
        config=(hashlib.sha256(weights.read_bytes()).digest(), crops.VERSION),
    )
    table, detections = dataset.table.copy(), records[records.rows]
    table.loc[table.index[records.rows], [*BOX, BOX_TURN]] = detections[:, 1:]
    frames = table.iloc[records.rows].assign(faces=detections[:, 0])
    failed = frames[frames["faces"] != 1].assign(
        reason=lambda rows: np.select(
            [rows["faces"] > 1, rows["faces"] == 0], ["several faces", "no face"], "a doubtful face"
        )
    )
    for reason, group in failed.groupby("reason"):
        report_warning(f"Frames with {reason} are left out", dataset.resolve_paths(group["path"]), MANUAL_BOX_HINT)
    counts = (frames["faces"] != 1).groupby(frames["spectrum"]).agg(["sum", "size"])
    report_error(
        "Most frames of a spectrum do not show one face",
        [f"{spectrum} ({count:,} of {total:,})" for spectrum, count, total in counts.itertuples() if 2 * count > total],
        "If the images are face crops, use data.detect=false. Otherwise rotate any that are not upright, or see "
        "`crossface check` and give boxes. If the faces are doubtful, check their spectrum, or set data.black_hot.",
    )
    return replace(dataset, table=table).drop_rows(failed.drop(columns="faces"))


def reject_whole_frames(dataset: Dataset) -> None:
    """Report an error if, in a spectrum of `dataset`, the images without landmarks or a box look like whole frames.

    Raises:
        CrossfaceError: If they do, outside `collect_problems`.
    """
    paths = dataset.table.iloc[_find_rows_without_geometry(dataset)].groupby("spectrum")["path"]
    report_error(
        "Images without landmarks or a box look like whole frames, not face crops",
        [files[0] for _, group in paths if are_whole_frames(files := dataset.resolve_paths(group))],
        "Add data.detect=true to find their faces, or data.detect=false if they are crops.",
    )


def are_whole_frames(files: Sequence[str]) -> bool:
    """Return whether most of a sample of `files`, the images of one camera, look like whole frames."""
    sample = files[:: math.ceil(len(files) / SAMPLE_SIZE) or 1]
    return 2 * sum(map(_is_whole_frame_file, sample)) > len(sample)


def is_whole_frame(image: Image.Image) -> bool:
    """A frame is wide or very tall, has a sensor's shape and is no clear crop, or shows a small face."""
    if not MIN_CROP_ASPECT <= (aspect := image.height / image.width) <= MAX_CROP_ASPECT:
        return True
    gray = convert_frame(image, NIR, DEFAULT_CAMERA)  # the luminance, as the palette may be unknown
    presence = score_face(np.asarray(gray))[PRESENCE]
    has_sensor_aspect = any(math.isclose(aspect, sensor, rel_tol=0.005) for sensor in SENSOR_ASPECTS)
    if has_sensor_aspect and image.height >= MIN_PORTRAIT_FRAME_HEIGHT:
        return bool(presence < MIN_CROP_LOGIT)
    return bool(presence < -SURE_LOGIT) and has_small_face(gray)


def _is_whole_frame_file(file: str) -> bool:
    with suppress(ImageError), warnings.catch_warnings(action="ignore"):  # `cache_crops` reports bad images
        return is_whole_frame(decode_sample_image(Path(file)))
    return False


def _find_rows_without_geometry(dataset: Dataset) -> Rows:
    return np.flatnonzero(dataset.table[GEOMETRY].isna().all(axis=1))


def _detect_single_face(weights: Path, camera: Camera, image: Image.Image, source: Source) -> NDArray[np.float64]:
    """Return (6,) values: the count of faces, or -1 for one that is doubtful; then its box and turn, or else NaN."""
    if len(faces := find_faces(image, source.spectrum, weights, camera)) != 1:
        return np.r_[len(faces), np.full(5, np.nan)]
    with suppress(DoubtfulImageError):
        extract_face(image, source.spectrum, WINDOW, build_box_geometry(faces[0, :4]), camera, is_detected=True)
        return np.r_[1, faces[0]]
    return np.r_[-1, np.full(5, np.nan)]
