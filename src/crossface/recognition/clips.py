"""A video's faces as clips: the crops and templates of a few frames of one subject."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from crossface.data.decoding.images import ImageError
from crossface.data.decoding.video import open_video
from crossface.data.faces.alignment import NO_GEOMETRY, Floats, crop_face
from crossface.data.faces.dominance import Prominence
from crossface.data.samples import LANDMARKS
from crossface.data.thermal.intensity import Camera
from crossface.data.tracking.tracks import Track
from crossface.data.tracking.video_tracks import SAMPLE_INTERVAL, iter_tracks
from crossface.evaluation.pooling import pool_templates
from crossface.recognition.subject_changes import split_by_subject
from crossface.recognition.templates import Templates
from crossface.runtime.progress import create_progress_bar

if TYPE_CHECKING:
    from crossface.recognition.model import Model

MIN_PROGRESS_SECONDS = 30  # a shorter video gets no progress bar


@dataclass(frozen=True)
class TimeSpan:
    """The seconds at which a face is first and last seen, and the number of frames that its template pools."""

    start_time: float
    end_time: float
    frame_count: int


@dataclass(frozen=True, eq=False)
class Clip:
    """The selected frames of one track, or of several tracks of one subject.

    Attributes:
        crops: (frames, height, width, 3) model inputs, at least one.
        templates: Their (frames, template_size) templates.
        qualities: Their (frames,) positive weights.
        geometry: The (14,) `GEOMETRY` values of the best frame.
        span: When the face is seen.
        prominence: Its mean size and offset, and its time in view.
        track_indices: The `Track.index` of each of its tracks.
        concurrent_indices: Those of the tracks that were seen at once with one of them.
    """

    crops: NDArray[np.uint8]
    templates: NDArray[np.float32]
    qualities: Floats
    geometry: Floats
    span: TimeSpan
    prominence: Prominence
    track_indices: frozenset[int]
    concurrent_indices: frozenset[int]

    def pool_frames(self, model: Model, spectrum: str) -> Templates:
        """Return the (1, template_size) quality-weighted template. Its camera features are its most typical frame's."""
        facts = model.build_templates(self.templates, self.crops, spectrum).facts
        features, facts["frame_count"] = facts["camera_features"], len(facts)
        typical_index = np.abs(features - np.median(features, axis=0)).sum(1).argmin()
        return Templates(pool_templates(self.templates, self.qualities)[None], facts[[typical_index]])


def iter_clips(
    model: Model, file: Path, spectrum: str, camera: Camera, detector: Path | None, geometry: Floats = NO_GEOMETRY
) -> Iterator[Clip]:
    """Read a video once, under a progress bar if it is long, and yield the clip of each track as it ends.

    A track whose templates show a change of subject gives one clip for each.

    Args:
        model: Provides the crop config and the embedding.
        file: A file for which `is_video` is true.
        spectrum: `visible`, `thermal` or `nir`.
        camera: Palette and polarity of a thermal video.
        detector: A YuNet file, from `get_detector_weights`. With None, the frames are face crops.
        geometry: Without `detector`, the (14,) landmarks or box of the face in every frame; all NaN for face crops.

    Raises:
        ImageError: If the video is unreadable, truncated or has no usable frame. Truncation is found last, so act on no
            clip before the iterator is exhausted.
    """
    has_clip = False
    with ExitStack() as stack:
        video = stack.enter_context(open_video(file))
        total = math.ceil(video.duration or 0)
        is_short = 0 < total < MIN_PROGRESS_SECONDS
        progress_bar = stack.enter_context(create_progress_bar(file.name, total, "video seconds", not is_short))

        def update_progress(time: float, _: float | None) -> None:
            progress_bar.update(int(time) - progress_bar.n)

        for track in iter_tracks(video, spectrum, detector, camera, geometry=geometry, on_progress=update_progress):
            frames, crops = [], []
            for item in track.frames:
                geometry = item.correct_geometry(spectrum, model.crop.alignment)
                with suppress(ImageError):
                    crops.append(crop_face(item.frame.image, spectrum, model.crop, geometry, camera))
                    frames.append(replace(item, geometry=geometry, turn=np.nan))
            if not frames:
                continue
            has_clip, batches = True, np.array_split(np.stack(crops), math.ceil(len(crops) / model.batch_size))
            vectors = np.concatenate([model.embed_crops(batch, spectrum) for batch in batches])
            for rows in split_by_subject(vectors[:, : vectors.shape[1] - model.view_count]):
                start_time = frames[rows.start].frame.time if rows.start else track.start_time
                end_time = frames[rows.stop - 1].frame.time if rows.stop < len(frames) else track.end_time
                part = replace(track, start_time=start_time, end_time=end_time, frames=frames[rows])
                yield _build_clip(part, np.stack(crops[rows]), vectors[rows])
    if not has_clip:
        hint = "If its frames are face crops, declare them so" if detector else "If its frames are whole, detect faces"
        raise ImageError("No frame of the video shows a usable face", f"{hint}; or give a box, or leave it out.")


def _build_clip(track: Track, crops: NDArray[np.uint8], vectors: NDArray[np.float32]) -> Clip:
    """`crops` and `vectors` are those of `track.frames`."""
    qualities, (width, height) = np.array([item.quality for item in track.frames]), track.frames[0].frame.image.size
    boxes = np.array([item.geometry[len(LANDMARKS) :] for item in track.frames])
    box = np.array([0.0, 0, width, height]) if np.isnan(boxes).any() else boxes.mean(axis=0)
    return Clip(
        crops,
        vectors,
        qualities,
        track.frames[qualities.argmax()].geometry,
        TimeSpan(round(track.start_time, 3), round(track.end_time, 3), len(crops)),
        Prominence.from_box(box, width, track.end_time - track.start_time + SAMPLE_INTERVAL),
        frozenset([track.index]),
        track.concurrent_indices,
    )
