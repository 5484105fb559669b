import numpy as np
import pytest

from crossface.data.decoding.frame_sampling import MAX_FRAME_COUNT
from crossface.data.decoding.images import ImageError
from crossface.data.faces.dominance import Prominence
from crossface.recognition.clips import Clip, TimeSpan
from crossface.recognition.video_subjects import MAX_CLIP_COUNT, group_clips


def build_clip(index, template, duration=1, concurrent_indices=()):
    return Clip(
        np.zeros((1, 2, 2, 3), np.uint8),
        np.array([template], np.float32),
        np.array([1.0 + index]),
        np.full(4, np.nan),
        TimeSpan(index, index + duration, 1),
        Prominence(100, 0, duration),
        frozenset([index]),
        frozenset(concurrent_indices),
    )


def test_a_later_track_joins_two_earlier_ones():
    clips = [build_clip(*item) for item in enumerate([[1, 0.1], [0.1, 1], [0.7, 0.7]])]
    (clip,) = group_clips(clips, "thermal", []).clips
    assert clip.span == TimeSpan(0, 3, 3) and clip.prominence.duration == 3


def test_similar_tracks_that_are_seen_at_once_stay_apart():
    clips = [build_clip(index, [1, 0], concurrent_indices=[1 - index]) for index in range(2)]
    with pytest.raises(ImageError, match="2 faces"):
        group_clips(clips, "thermal", []).select_dominant_clip("a.mp4")


def test_a_subject_keeps_the_best_frames_of_many_tracks():
    (clip,) = group_clips((build_clip(index, [1, 0]) for index in range(30)), "thermal", []).clips
    assert sorted(clip.qualities) == list(range(31 - MAX_FRAME_COUNT, 31))


def test_only_the_most_prominent_subjects_keep_their_frames():
    clips = (build_clip(index, row, duration=9 if index == 35 else 1) for index, row in enumerate(np.eye(40)))
    subjects = group_clips(clips, "thermal", [])
    assert (len(subjects.clips), len(subjects.others)) == (MAX_CLIP_COUNT, 40 - MAX_CLIP_COUNT)
    assert subjects.select_dominant_clip("a.mp4").track_indices == {35}
