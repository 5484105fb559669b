"""Following detected faces from one sampled frame to the next."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import joblib
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crossface.data.decoding.frame_sampling import Candidate, FrameSelector, Pixels, extract_patch
from crossface.data.faces.alignment import Floats, build_box_geometry
from crossface.data.faces.detection import (
    MAX_MIRRORED_SIDE,
    PYRAMID_SIDES,
    SCORE,
    TURN,
    convert_frame,
    find_scored_faces,
)
from crossface.data.faces.framing import select_turn
from crossface.data.spectra import VISIBLE
from crossface.data.thermal.intensity import Camera
from crossface.data.tracking.cuts import mark_cuts
from crossface.data.tracking.track_linking import TrackState, find_unambiguous_links, get_side, is_scene_cut
from crossface.data.tracking.tracks import Track, TrackFrame, compute_quality

MAX_GAP = 1.7  # seconds without its face that end a track; a shutter closes for less
# The detector's largest pyramid level costs twice as much as all others, so after the first samples few get it.
FIRST_FINE_SCAN_COUNT, FINE_SCAN_PERIOD = 16, 5
PERCENTILES = (1, 99.9)  # a face may cover about 1% of the frame, and would saturate at the 99th percentile
WINDOW_MARGIN = 0.6  # around a missed face, as a fraction of its side
MAX_FRAGMENT_SCORE_RATIO = 0.7  # a box that overlaps another and scores less than this times it is a part of that face
MAX_WORKER_COUNT = 8
MIN_SINGLE_FACE_SCORE = 0.7  # below this, a face that is detected once, beside another, is a false detection
MIN_CROP_FRACTION = 0.5  # of the frame's longer side


def follow_faces(
    candidates: Iterator[Candidate], spectrum: str, weights: Path, camera: Camera, max_frame_count: int
) -> Iterator[Track]:
    """Yield the tracks of `candidates` as they end. The other arguments are those of `iter_tracks`."""
    tracker = _Tracker(spectrum, weights, camera, max_frame_count)
    worker_count = min(joblib.cpu_count(), MAX_WORKER_COUNT)
    with ThreadPoolExecutor(worker_count) as pool:
        scans = pool.map(tracker.scan_frame, _number_changed_frames(candidates), buffersize=2 * worker_count)
        for scan, follows_cut in mark_cuts(scans, _Scan.extract_crop_patch):
            yield from tracker.update_tracks(scan, follows_cut)
    yield from tracker.end_tracks(tracker.open_tracks)


def _number_changed_frames(candidates: Iterator[Candidate]) -> Iterator[tuple[Candidate, int, bool]]:
    """Yield each candidate, its number among those that are not frozen, and whether it starts a frozen run."""
    number, was_frozen = -1, False
    for candidate in candidates:
        number += not candidate.is_frozen
        yield candidate, number, candidate.is_frozen and not was_frozen
        was_frozen = candidate.is_frozen


@dataclass(frozen=True)
class _Scan:
    """A `candidate`, its 8-bit `image` and its (faces, 6) `faces`. Without an image, it repeats the previous scan."""

    candidate: Candidate
    image: Image.Image | None
    faces: Floats

    def extract_crop_patch(self) -> Pixels | None:
        """Return the patch of the face if `image` is a face crop, or else None."""
        return extract_patch(self.image, self.faces[0, :4]) if self.image and _is_crop(self.image, self.faces) else None


@dataclass(eq=False)
class _OpenTrack:
    index: int
    start_time: float
    state: TrackState
    selector: FrameSelector[TrackFrame]
    is_confirmed: bool
    concurrent_indices: set[int] = field(default_factory=set)


class _Tracker:
    def __init__(self, spectrum: str, weights: Path, camera: Camera, max_frame_count: int) -> None:
        self.spectrum, self.weights, self.camera, self.max_frame_count = spectrum, weights, camera, max_frame_count
        self.open_tracks: list[_OpenTrack] = []
        self._seen_tracks: list[_OpenTrack] = []  # those in the last frame
        self._thumbnail: Pixels | None = None
        self._track_indices = itertools.count()

    def scan_frame(self, item: tuple[Candidate, int, bool]) -> _Scan:
        """Detect faces in a frame. It uses no state, so frames are scanned in parallel."""
        candidate, number, starts_frozen_run = item
        is_fine = number < FIRST_FINE_SCAN_COUNT or number % FINE_SCAN_PERIOD == 0
        if candidate.is_frozen:  # a scene that comes to rest gets one fine scan, as no later frame would give it one
            if is_fine or not starts_frozen_run:
                return _Scan(candidate, None, np.empty((0, 6)))
            is_fine = True
        image = convert_frame(candidate.frame.image, self.spectrum, self.camera, PERCENTILES)
        return _Scan(candidate, image, self._detect_faces(image, PYRAMID_SIDES[not is_fine]))

    def update_tracks(self, scan: _Scan, follows_cut: bool) -> Iterator[Track]:
        """Update the tracks with the next frame's `scan` and its result of `mark_cuts`, and yield those that end."""
        frame, thumbnail, is_frozen = scan.candidate
        if scan.image is None:
            for track in self._seen_tracks:
                track.state.time, track.state.velocity = frame.time, np.zeros(2)
        yield from self.end_tracks([track for track in self.open_tracks if frame.time - track.state.time > MAX_GAP])
        if scan.image is None:
            return
        faces = self._add_missed_faces(scan.image, scan.faces, frame.time)
        is_crop = _is_crop(scan.image, faces)
        if follows_cut or (not is_crop and self._thumbnail is not None and is_scene_cut(self._thumbnail, thumbnail)):
            yield from self.end_tracks(self.open_tracks)
        earlier_tracks, self._seen_tracks, self._thumbnail = self.open_tracks, [], thumbnail
        links = find_unambiguous_links([track.state for track in earlier_tracks], faces[:, :4], frame.time)
        for face_index, face in enumerate(faces):
            box, patch = face[:4].round(1), extract_patch(scan.image, face[:4])
            linked = earlier_tracks[links[face_index]] if face_index in links else None
            if linked and linked.state.extend_if_similar(box, frame.time, patch, is_crop):
                track = linked
            else:
                state, selector = TrackState(box, frame.time), FrameSelector[TrackFrame](self.max_frame_count)
                state.patches.append(patch)
                track = _OpenTrack(next(self._track_indices), frame.time, state, selector, False)
            track.is_confirmed |= track is linked or len(faces) == 1 or face[SCORE] >= MIN_SINGLE_FACE_SCORE
            if track is not linked or not is_frozen:
                quality = compute_quality(patch, box, scan.image.size, face[SCORE])
                turn = select_turn(box, face[TURN], self.spectrum, scan.image.size)
                track.selector.add_item(TrackFrame(frame, build_box_geometry(box), quality, turn), patch, quality)
            self._seen_tracks.append(track)
        for track in self._seen_tracks:
            track.concurrent_indices |= {other.index for other in self._seen_tracks} - {track.index}
        # A new track may be the subject of a missing one, which therefore must not resume beside it.
        if new_tracks := [track for track in self._seen_tracks if track not in earlier_tracks]:
            yield from self.end_tracks([track for track in earlier_tracks if track not in self._seen_tracks])
            self.open_tracks = self.open_tracks + new_tracks

    def end_tracks(self, tracks: list[_OpenTrack]) -> Iterator[Track]:
        """Close `tracks`, and yield those that are not false detections."""
        self.open_tracks = [track for track in self.open_tracks if track not in tracks]
        self._seen_tracks = [track for track in self._seen_tracks if track not in tracks]
        for track in tracks:
            if track.is_confirmed:
                concurrent_indices = frozenset(track.concurrent_indices)
                yield Track(track.index, track.start_time, track.state.time, track.selector.items, concurrent_indices)

    def _detect_faces(self, image: Image.Image, max_side: int) -> Floats:
        """Return the (faces, 6) result of `find_scored_faces`, in pixels of `image`."""
        factor = max(max(image.size) // max_side, 1)
        faces = find_scored_faces(image.reduce(factor), self.spectrum == VISIBLE, self.weights, max_side)
        is_fragment = [
            (MAX_FRAGMENT_SCORE_RATIO * faces[_find_overlaps(face, faces), SCORE] > face[SCORE]).any() for face in faces
        ]
        return faces[~np.array(is_fragment, bool)] * [*[factor] * 4, 1, 1]

    def _add_missed_faces(self, image: Image.Image, faces: Floats, time: float) -> Floats:
        """Search a magnified window around each track that has none of `faces` nearby."""
        for state in (track.state for track in self.open_tracks):
            if any(state.measure_distance(face[:4], time) < 0.5 for face in faces):
                continue
            shift, margin = np.tile(state.velocity * (time - state.time), 2), WINDOW_MARGIN * get_side(state.box)
            window = (state.box + shift + margin * np.array([-1, -1, 1, 1])).clip(0, [*image.size] * 2).astype(int)
            if (window[2:] - window[:2]).min() < get_side(state.box):
                continue
            offset = np.r_[window[:2], window[:2], 0, 0]
            for face in self._detect_faces(image.crop(tuple(window.tolist())), MAX_MIRRORED_SIDE) + offset:
                if not _find_overlaps(face, faces).any():
                    faces = np.vstack([faces, face])
        return faces


def _is_crop(image: Image.Image, faces: Floats) -> bool:
    return len(faces) == 1 and get_side(faces[0]) >= MIN_CROP_FRACTION * max(image.size)


def _find_overlaps(face: Floats, faces: Floats) -> NDArray[np.bool_]:
    return np.asarray((np.minimum(face[2:4], faces[:, 2:4]) > np.maximum(face[:2], faces[:, :2])).all(axis=1))
