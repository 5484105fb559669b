"""The face tracks of a video. Each is one clip: a few frames of one subject."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crossface.data.decoding.frame_sampling import (
    MAX_FRAME_COUNT,
    Candidate,
    FrameSelector,
    Pixels,
    ProgressCallback,
    extract_patch,
    iter_candidates,
)
from crossface.data.decoding.images import ImageError
from crossface.data.decoding.video import Frame, Video
from crossface.data.faces.alignment import NO_GEOMETRY, Floats, crop_face
from crossface.data.faces.face_checks import WINDOW, Face, find_face_error
from crossface.data.faces.face_scores import PRESENCE, score_face
from crossface.data.thermal.intensity import DEFAULT_CAMERA, Camera
from crossface.data.tracking.cuts import mark_cuts
from crossface.data.tracking.tracker import follow_faces
from crossface.data.tracking.tracks import Track, TrackFrame, compute_quality
from crossface.data.whole_frames import is_whole_frame

SAMPLE_INTERVAL = 0.5  # seconds
MIN_SAMPLE_COUNT = 16  # a video that is too short for this many samples is sampled more densely
CROP_SAMPLE_INTERVAL, MIN_CROP_SAMPLE_COUNT = 0.2, 48  # likewise for face crops, where only dense samples show a cut
MIN_SHOT_LOGIT = -3  # a shot whose best presence logit is lower shows no face


def iter_tracks(
    video: Video,
    spectrum: str,
    weights: Path | None,
    camera: Camera = DEFAULT_CAMERA,
    *,
    geometry: Floats = NO_GEOMETRY,
    max_frame_count: int = MAX_FRAME_COUNT,
    on_progress: ProgressCallback | None = None,
) -> Iterator[Track]:
    """Read `video` once, and yield each track as it ends. No blank, frozen or faceless frame is selected.

    A track ends at a scene cut, after `tracker.MAX_GAP` seconds without its face, when another face is too near to tell
    which is which, and when its appearance changes abruptly. Each track references its frames' pixels, so memory stays
    flat only if the caller releases them.

    Args:
        video: From `open_video`.
        spectrum: `visible`, `thermal` or `nir`.
        weights: A YuNet file, from `get_detector_weights`. None declares a video of face crops, whose tracks end only
            at a cut.
        camera: Palette and polarity of a thermal video.
        geometry: Without `weights`, the (14,) landmarks or box of the face in every frame, instead of the whole frame.
        max_frame_count: The maximum length of `Track.frames`.
        on_progress: Called for each sampled frame with its time and `video.duration`, in seconds.

    Yields:
        The tracks; none if no frame shows a usable face.

    Raises:
        ImageError: If the video is corrupt or if `crop_face` rejects most faces, as for a wrong spectrum. Truncation
            is found at the end of the file, after earlier tracks were yielded, so commit no result before then.

    Example:
        >>> with add_error_context(file), open_video(file) as video:
        ...     for track in iter_tracks(video, "thermal", get_detector_weights(None)):
        ...         geometries = [item.correct_geometry("thermal", config.alignment) for item in track.frames]
    """
    duration = video.duration or MIN_CROP_SAMPLE_COUNT * SAMPLE_INTERVAL
    checker = _FaceChecker(spectrum, camera, is_detected=weights is not None)

    def select_interval(first_frame: Frame) -> float:
        if weights is not None and is_whole_frame(first_frame.image):
            return min(SAMPLE_INTERVAL, duration / MIN_SAMPLE_COUNT)
        return min(CROP_SAMPLE_INTERVAL, duration / MIN_CROP_SAMPLE_COUNT)

    candidates = iter_candidates(video, select_interval, on_progress)
    if weights is None:
        yield from _split_at_cuts(_iter_crop_samples(candidates, checker, geometry), geometry, max_frame_count)
    else:
        for track in follow_faces(candidates, spectrum, weights, camera, max_frame_count):
            if frames := [
                item for item in track.frames if checker.crop_usable_face(item.frame.image, item.geometry) is not None
            ]:
                yield replace(track, frames=frames)
    checker.raise_shared_error()


class _CropSample(NamedTuple):
    """A `frame` with a usable face, its `patch` and its presence `logit`. A frozen frame has no patch."""

    frame: Frame
    patch: Pixels | None
    logit: float


def _iter_crop_samples(
    candidates: Iterator[Candidate], checker: _FaceChecker, geometry: Floats
) -> Iterator[_CropSample]:
    crop = None
    for frame, _, is_frozen in candidates:
        if not is_frozen and (crop := checker.crop_usable_face(frame.image, geometry)) is not None:
            logit = float(score_face(crop[..., 0])[PRESENCE])
            yield _CropSample(frame, extract_patch(Image.fromarray(crop), np.array([0.0, 0, *crop.shape[:2]])), logit)
        elif crop is not None:
            yield _CropSample(frame, None, np.nan)


def _split_at_cuts(samples: Iterator[_CropSample], geometry: Floats, max_count: int) -> Iterator[Track]:
    """Yield a track for each run of `samples` between cuts.

    A shot's doubtful frames are selected only if it has no others, as its subject may have left. Likewise, a shot that
    shows no face is yielded only if no other does.
    """
    shot_index, faceless_track, has_face = 0, None, False

    def get_shot_index(marked_sample: tuple[_CropSample, bool]) -> int:
        nonlocal shot_index
        return (shot_index := shot_index + marked_sample[1])

    for index, shot in groupby(mark_cuts(samples, lambda sample: sample.patch), get_shot_index):
        sure, doubtful = FrameSelector[TrackFrame](max_count), FrameSelector[TrackFrame](max_count)
        start_time, max_logit = np.inf, -np.inf
        for (frame, patch, logit), _ in shot:
            start_time = min(start_time, frame.time)
            if patch is not None:
                max_logit = max(max_logit, logit)
                size, probability = frame.image.size, (1 + np.tanh(logit / 2)) / 2
                quality = compute_quality(patch, np.array([0.0, 0, *size]), size, probability)
                (sure if logit > 0 else doubtful).add_item(TrackFrame(frame, geometry, quality), patch, quality)
        track = Track(index, start_time, frame.time, sure.items or doubtful.items)
        if max_logit > MIN_SHOT_LOGIT:
            has_face = True
            yield track
        else:
            faceless_track = faceless_track or track
    if faceless_track and not has_face:
        yield faceless_track


class _FaceChecker:
    """Applies the checks of `extract_face` to single frames, whose failure need not fail their video."""

    def __init__(self, spectrum: str, camera: Camera, is_detected: bool) -> None:
        self._spectrum, self._camera, self._is_detected = spectrum, camera, is_detected
        self._outcomes: Counter[tuple[str, ...]] = Counter()  # the `args` of each error of `crop_face`; () for none

    def crop_usable_face(self, image: Image.Image, geometry: Floats) -> NDArray[np.uint8] | None:
        """Return a small crop of the face at `geometry` in `image`, or None if it is unusable."""
        try:
            crop = crop_face(image, self._spectrum, WINDOW, geometry, self._camera)
        except ImageError as error:
            self._outcomes[error.args] += 1
            return None
        self._outcomes[()] += 1
        face = Face(geometry, crop, self._is_detected)
        return None if find_face_error(face, image, self._spectrum, WINDOW, self._camera) else crop

    def raise_shared_error(self) -> None:
        """Raise the `ImageError` that most frames gave, if any: its cause is a setting, such as the spectrum."""
        for arguments, _ in self._outcomes.most_common(1):
            if arguments:
                raise ImageError(*arguments)
