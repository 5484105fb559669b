"""A face track and its frames."""

from dataclasses import dataclass

import numpy as np

from crossface.data.decoding.frame_sampling import Pixels, compute_sharpness
from crossface.data.decoding.video import Frame
from crossface.data.faces.alignment import Alignment, Floats
from crossface.data.faces.framing import correct_boxes
from crossface.data.samples import LANDMARKS

FULL_QUALITY_SIDE = 96  # pixels


@dataclass(frozen=True, eq=False)
class TrackFrame:
    """One of a track's selected frames.

    Attributes:
        frame: The whole frame, with its index, time and image.
        geometry: The face's (14,) values of the `GEOMETRY` columns, as given or as detected.
        quality: A weight in (0, 1]: the product of terms for the face's size, sharpness and detector score.
        turn: The turn of a detected face, for `correct_boxes`; otherwise NaN.
    """

    frame: Frame
    geometry: Floats
    quality: float
    turn: float = np.nan

    @property
    def box(self) -> Floats | None:
        """The face's (4,) box as x1, y1, x2, y2, or None in a video of face crops."""
        return None if np.isnan(box := self.geometry[len(LANDMARKS) :]).any() else box

    def correct_geometry(self, spectrum: str, alignment: Alignment) -> Floats:
        """Return the (14,) `geometry` that a model with `alignment` passes to `crop_face`."""
        landmarks, box = np.split(self.geometry, [len(LANDMARKS)])
        return np.r_[landmarks, correct_boxes(box, self.turn, spectrum, alignment)]


@dataclass(frozen=True, eq=False)
class Track:
    """One face over a span of a video. A subject who leaves, is occluded or turns abruptly has several tracks.

    Attributes:
        index: Identifies the track within its video, and increases with `start_time`. Some values are skipped.
        start_time: The time in seconds of the first sampled frame that shows the face.
        end_time: The time of the last one. Two tracks' spans overlap exactly if they were seen at once.
        frames: Its best and most varied frames, at least one, in order of time.
        concurrent_indices: The `index` of each track that was seen at once with it, and so is another subject. It may
            include false detections, which are never yielded.
    """

    index: int
    start_time: float
    end_time: float
    frames: list[TrackFrame]
    concurrent_indices: frozenset[int] = frozenset()


def compute_quality(patch: Pixels, box: Floats, image_size: tuple[int, int], score: float) -> float:
    """Return `TrackFrame.quality` for the face in a (4,) `box`, from its `patch` and a confidence `score` up to 1."""
    inside_sides = box[2:].clip(0, image_size) - box[:2].clip(0, image_size)
    inside_fraction = np.prod(inside_sides / (box[2:] - box[:2]))
    size_term = min(inside_sides.min() / FULL_QUALITY_SIDE, 1) * inside_fraction
    return max(float(size_term * compute_sharpness(patch) * score), 1e-3)
