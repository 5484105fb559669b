"""A video's faces as clips: the crops and templates of a few frames of one subject."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from crossface.data.decoding.images import ImageError
from crossface.data.decoding.video import open_video
from crossface.data.faces.alignment import CropConfig, Floats, crop_face
from crossface.data.faces.dominance import Prominence
from crossface.data.samples import LANDMARKS
from crossface.data.thermal.intensity import Camera
from crossface.data.tracking.tracks import Track
from crossface.data.tracking.video_tracks import SAMPLE_INTERVAL, iter_tracks
from crossface.evaluation.pooling import pool_templates
from crossface.recognition.subject_changes import split_by_subject
from crossface.recognition.templates import Templates
from crossface.runtime.progress import create_progress_bar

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
        box: The face's (4,) corners in the best frame, or NaN.
        span: When the face is seen.
        prominence: Its mean size and offset, and its time in view.
        track_indices: The `Track.index` of each of its tracks.
        concurrent_indices: Those of the tracks that were seen at once with one of them.
    """

    crops: NDArray[np.uint8]
    templates: Templates
    qualities: Floats
    box: Floats
    span: TimeSpan
    prominence: Prominence
    track_indices: frozenset[int]
    concurrent_indices: frozenset[int]

    def pool_frames(self) -> Clip:
        """Return this clip with no crops and one quality-weighted template, with its most typical frame's facts."""
        features = self.templates.facts["camera_features"]
        facts = self.templates.facts[[np.abs(features - np.median(features, axis=0)).sum(1).argmin()]]
        facts["frame_count"] = len(features)
        vectors = pool_templates(np.asarray(self.templates), self.qualities)[None]
        return replace(self, crops=self.crops[:0].copy(), templates=Templates(vectors, facts))


def iter_track_crops(
    file: Path, spectrum: str, config: CropConfig, camera: Camera, detector: Path | None, geometry: Floats
) -> Iterator[tuple[Track, NDArray[np.uint8]]]:
    """Read a video once, under a progress bar if it is long, and yield each track as it ends, with its frames' crops.

    Args:
        file: A file for which `is_video` is true.
        spectrum: `visible`, `thermal` or `nir`.
        config: The config of the crops.
        camera: Palette and polarity of a thermal video.
        detector: A YuNet file, from `get_detector_weights`. With None, the frames are face crops.
        geometry: Without `detector`, the (14,) landmarks or box of the face in every frame; all NaN for face crops.

    Raises:
        ImageError: If the video is unreadable, truncated or has no usable frame. Truncation is found last, so act on no
            track before the iterator is exhausted.
    """
    has_track = False
    with open_video(file) as video:
        total = math.ceil(video.duration or 0)
        with create_progress_bar(file.name, total, "video seconds", not 0 < total < MIN_PROGRESS_SECONDS) as bar:

            def update_progress(time: float, _: float | None) -> None:
                bar.update(int(time) - bar.n)

            for track in iter_tracks(video, spectrum, detector, camera, geometry=geometry, on_progress=update_progress):
                frames, crops = [], []
                for item in track.frames:
                    corrected = item.correct_geometry(spectrum, config.alignment)
                    with suppress(ImageError):
                        crops.append(crop_face(item.frame.image, spectrum, config, corrected, camera))
                        frames.append(replace(item, geometry=corrected, turn=np.nan))
                if frames:
                    has_track = True
                    yield replace(track, frames=frames), np.stack(crops)
    if not has_track:
        hint = "If its frames are face crops, declare them so" if detector else "If its frames are whole, detect faces"
        raise ImageError("No frame of the video shows a usable face", f"{hint}; or give a box, or leave it out.")


def split_track(track: Track, crops: NDArray[np.uint8], templates: Templates, view_count: int) -> Iterator[Clip]:
    """Yield one clip for each subject of `track`, given its frames' `crops` and `templates`.

    The last `view_count` values of a template code its view, and are ignored.
    """
    frames, (width, height) = track.frames, track.frames[0].frame.image.size
    for rows in split_by_subject(np.asarray(templates)[:, : templates.shape[1] - view_count]):
        start_time = frames[rows.start].frame.time if rows.start else track.start_time
        end_time = frames[rows.stop - 1].frame.time if rows.stop < len(frames) else track.end_time
        qualities = np.array([item.quality for item in frames[rows]])
        boxes = np.array([item.geometry[len(LANDMARKS) :] for item in frames[rows]])
        mean_box = np.array([0.0, 0, width, height]) if np.isnan(boxes).any() else boxes.mean(axis=0)
        yield Clip(
            crops[rows],
            templates[rows],
            qualities,
            boxes[qualities.argmax()],
            TimeSpan(round(start_time, 3), round(end_time, 3), len(qualities)),
            Prominence.from_box(mean_box, width, end_time - start_time + SAMPLE_INTERVAL),
            frozenset([track.index]),
            track.concurrent_indices,
        )
