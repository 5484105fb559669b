"""The rules that link a face to a track of the earlier frames. A doubtful link is not made."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import cv2
import numpy as np

from crossface.data.decoding.frame_sampling import Pixels
from crossface.data.faces.alignment import Floats

# Distances between faces are in units of their side.
MAX_DISTANCE, MAX_SCALE_CHANGE = 3, 1.6
MIN_RIVAL_RATIO, MIN_RIVAL_MARGIN = 2, 0.4  # any other candidate must be this much farther away
# Appearance distances are 1 - correlation. Two subjects are rarely closer than the first limit. A track whose own
# appearance varies gets `STEP_FACTOR` times its largest recent step, up to the second.
APPEARANCE_LIMITS, STEP_FACTOR = (0.15, 0.25), 2
HISTORY_LENGTH, SEARCH_RADIUS = 4, 6
CUT_CHANGE, MIN_CUT_FRACTION = 0.15, 0.5  # a cut changes this fraction of the pixels by this much of the range


@dataclass
class TrackState:
    """What a track's next face is compared with.

    Attributes:
        box: The (4,) box of its last face.
        time: The time of its last face.
        velocity: The (2,) velocity of the box's center in pixels per second.
        patches: Its last faces that differ from each other, from `extract_patch`.
        steps: The appearance distances of its last links.
    """

    box: Floats
    time: float
    velocity: Floats = field(default_factory=lambda: np.zeros(2))
    patches: deque[Pixels] = field(default_factory=lambda: deque(maxlen=HISTORY_LENGTH))
    steps: deque[float] = field(default_factory=lambda: deque(maxlen=4 * HISTORY_LENGTH))

    def measure_distance(self, box: Floats, time: float) -> float:
        """Return the distance to `box` at `time`, from the nearer of the last and the extrapolated position."""
        offset = _get_center(box) - _get_center(self.box)
        distance = min(np.linalg.norm(offset), np.linalg.norm(offset - self.velocity * (time - self.time)))
        return float(distance / np.sqrt(get_side(box) * get_side(self.box)))

    def extend_if_similar(self, box: Floats, time: float, patch: Pixels, is_crop: bool) -> bool:
        """Add a face and return True, unless its size or its appearance `patch` changes abruptly.

        If `is_crop`, the face fills its frame and is always added: such frames may be separate shots, and `mark_cuts`
        judges them.
        """
        limit = np.inf
        if not is_crop:
            limit = max(APPEARANCE_LIMITS[0], STEP_FACTOR * max(self.steps, default=0))
            limit = min(limit, APPEARANCE_LIMITS[self.measure_distance(box, time) < 1])
            if abs(np.log(get_side(box) / get_side(self.box))) > np.log(MAX_SCALE_CHANGE):
                return False
        steps = (measure_appearance_distance(earlier, patch) for earlier in reversed(self.patches))
        if (step := next((step for step in steps if step <= limit), None)) is None:
            return False
        self.velocity = (_get_center(box) - _get_center(self.box)) / max(time - self.time, 1e-3)
        self.box, self.time = box, time
        self.patches.append(patch)
        self.steps.append(step)
        return True


def find_unambiguous_links(states: Sequence[TrackState], boxes: Floats, time: float) -> dict[int, int]:
    """Map an index of (faces, 4) `boxes` to one of `states`, where each is by far the other's nearest."""
    distances = np.array([[state.measure_distance(box, time) for state in states] for box in boxes])
    links = {}
    for face, track in np.argwhere(distances.reshape(len(boxes), len(states)) < MAX_DISTANCE).tolist():
        rivals = np.r_[np.delete(distances[face], track), np.delete(distances[:, track], face)]
        if (rivals > MIN_RIVAL_RATIO * distances[face, track] + MIN_RIVAL_MARGIN).all():
            links[face] = track
    return links


def measure_appearance_distance(first: Pixels, second: Pixels) -> float:
    """Return 1 minus the correlation of two patches' detail, after an affine alignment."""
    first, second = _filter_detail(first), _filter_detail(second)
    template = np.ascontiguousarray(second[SEARCH_RADIUS:-SEARCH_RADIUS, SEARCH_RADIUS:-SEARCH_RADIUS])
    _, correlation, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(first, template, cv2.TM_CCOEFF_NORMED))
    with suppress(cv2.error):  # the alignment of unrelated patches may not converge
        warp, criteria = np.array([[1, 0, x], [0, 1, y]], np.float32), (cv2.TERM_CRITERIA_COUNT, 12, 0)
        aligned = cv2.findTransformECC(template, first, warp, cv2.MOTION_AFFINE, criteria, None, 1)[0]  # type: ignore[call-overload]
        correlation = max(correlation, aligned)
    return 1 - correlation


def _filter_detail(patch: Pixels) -> Pixels:
    return np.asarray(cv2.GaussianBlur(patch, (0, 0), 0.8) - cv2.GaussianBlur(patch, (0, 0), 3), np.float32)


def is_scene_cut(first: Pixels, second: Pixels) -> bool:
    """Return whether two frames' thumbnails differ in most pixels, whatever their gain and offset."""
    first, second = ((item - np.median(item)) / (np.ptp(item) or 1) for item in (first, second))
    return bool((np.abs(first - second) > CUT_CHANGE).mean() > MIN_CUT_FRACTION)


def get_side(box: Floats) -> float:
    """Return the width of a (4,) `box`."""
    return float(box[2] - box[0])


def _get_center(box: Floats) -> Floats:
    return (box[:2] + box[2:4]) / 2
