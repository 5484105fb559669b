"""Which of several faces is the subject of a photograph or a video, if one clearly is."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from crossface.data.faces.alignment import Floats

MIN_SIDE_RATIO = 1.6  # an adult's face beside a child's, or one step nearer to the camera, stays below this
MIN_DURATION_RATIO = 5
MAX_SIDE_DEFICIT, MAX_DURATION_DEFICIT = 1.3, 2  # factors by which the dominant face may lose on the other measure
MAX_EXCESS_OFFSET = 0.25  # of the image's width


class Prominence(NamedTuple):
    """A face's `side` in pixels, its `offset` from the center as a fraction of the width, and its seconds in view."""

    side: float
    offset: float
    duration: float = 1.0

    @classmethod
    def from_box(cls, box: Floats, image_width: int, duration: float = 1.0) -> Self:
        """Measure the face in a (4,) `box` of x1, y1, x2, y2."""
        side = float(np.sqrt(np.prod(box[2:] - box[:2])))
        return cls(side, abs(float(box[0] + box[2]) / 2 / image_width - 0.5), duration)

    @property
    def weight(self) -> float:
        """The face's area times its duration. A face dominates only faces of a lower weight."""
        return self.side**2 * self.duration

    def dominates(self, other: Prominence) -> bool:
        """Return whether this face is much larger than `other` or seen much longer, and not far more peripheral."""
        side_ratio, duration_ratio = self.side / other.side, self.duration / other.duration
        is_larger = side_ratio >= MIN_SIDE_RATIO and duration_ratio * MAX_DURATION_DEFICIT >= 1
        is_longer = duration_ratio >= MIN_DURATION_RATIO and side_ratio * MAX_SIDE_DEFICIT >= 1
        return (is_larger or is_longer) and self.offset - other.offset <= MAX_EXCESS_OFFSET


def find_dominant_face(faces: Sequence[Prominence]) -> int | None:
    """Return the index of the one of `faces`, at least one, that dominates all the others, or None."""
    index = int(np.argmax([face.weight for face in faces]))
    return index if all(faces[index].dominates(other) for other in (*faces[:index], *faces[index + 1 :])) else None
