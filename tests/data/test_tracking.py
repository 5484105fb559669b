from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ImageFilter

import crossface
from crossface.data.decoding.video import open_video
from crossface.data.synthetic.faces import SyntheticSubject
from crossface.data.synthetic.heads import HAIR_TRAITS, Hairstyle, render_head
from crossface.data.thermal.intensity import normalize_intensity
from crossface.data.tracking.video_tracks import iter_tracks


@pytest.fixture
def track_scenes(draw, write_video, yunet, tmp_path):
    """A function from scenes, each a {subject: x} dict, to the tracks of a video with two of them per second."""

    def compute_tracks(scenes):
        frames = np.full((len(scenes), 96, 288, 3), 120, np.uint8)
        for frame, scene in zip(frames, scenes, strict=True):
            for subject, x in scene.items():
                frame[16:80, x : x + 64] = draw(subject, thermal=False)[0]
        with open_video(write_video(tmp_path / "a.mov", frames, rate=2, codec="png", pixel_format="rgb24")) as video:
            return sorted(iter_tracks(video, "visible", yunet), key=lambda track: track.index)

    return compute_tracks


def get_spans(tracks):
    return [(track.start_time, track.end_time) for track in tracks]


def test_faces_that_are_seen_at_once_get_a_track_each(track_scenes):
    first, second = track_scenes([{1: 4 * step} | ({2: 200 - 4 * step} if step > 1 else {}) for step in range(6)])
    assert get_spans([first, second]) == [(0, 2.5), (1, 2.5)]
    assert (first.concurrent_indices, second.concurrent_indices) == ({second.index}, {first.index})
    for item in first.frames:
        assert item.box[[0, 2]].mean() == pytest.approx(32 + 4 * item.frame.index, abs=8)
        assert 0 < item.quality <= 1


def test_a_track_spans_frozen_frames_and_a_shutter_but_no_long_gap(track_scenes):
    tracks = track_scenes([{1: 20}] * 6 + [{}] + [{1: 24}] + [{}] * 4 + [{1: 28}])
    assert get_spans(tracks) == [(0, 3.5), (6, 6)]
    assert {item.frame.index for item in tracks[0].frames} <= {0, 7}


def test_the_same_frame_after_a_long_gap_starts_a_track(track_scenes):
    assert get_spans(track_scenes([{1: 20}] + [{}] * 4 + [{1: 20}] * 2)) == [(0, 0), (2.5, 3)]


def test_another_subject_in_the_same_position_starts_a_track(track_scenes):
    tracks = track_scenes([{subject: 100 + 2 * step} for subject in (1, 2) for step in range(3)])
    assert get_spans(tracks) == [(0, 1), (1.5, 2.5)]
    assert not tracks[0].concurrent_indices


def test_no_track_changes_its_subject_at_a_crossing(track_scenes):
    scenes = [{1: 28 * step, 2: 224 - 28 * step} for step in range(9)]
    tracks = track_scenes(scenes)
    assert len(tracks) > 2
    for track in tracks:
        offsets = [
            [abs(x + 32 - item.box[[0, 2]].mean()) for x in scenes[item.frame.index].values()] for item in track.frames
        ]
        assert np.max(offsets, axis=0).min() < 16


def test_a_video_of_crops_is_one_track_of_its_varied_and_sharp_frames(draw, write_video, yunet, tmp_path):
    faces = [draw(1, shot, thermal=False)[0] for shot in range(4)]
    file = write_video(tmp_path / "a.mkv", [faces[0].filter(ImageFilter.GaussianBlur(1.5)), *faces[:2] * 5, *faces[2:]])
    with open_video(file) as video:
        (track,) = iter_tracks(video, "visible", None, max_frame_count=4)
    assert {item.frame.image.tobytes() for item in track.frames} == {face.tobytes() for face in faces}
    assert get_spans([track]) == [(0, pytest.approx(1.2))]
    with open_video(file) as video:
        assert len(list(iter_tracks(video, "visible", yunet))) == 1


def shake_image(image, count, rng):
    """Return `count` noisy frames of `image`, each slightly rotated and shifted."""
    pixels, frames = np.asarray(image), []
    for angle, *shift in rng.normal(0, 1.5, (count, 3)):
        affine = cv2.getRotationMatrix2D((32, 32), angle, 1) + np.c_[np.zeros((2, 2)), shift]
        moved = cv2.warpAffine(pixels, affine, (64, 64), borderMode=cv2.BORDER_REPLICATE)
        frames.append((moved + rng.normal(0, 2, moved.shape)).clip(0, 255).astype(np.uint8))
    return frames


@pytest.mark.parametrize("spectrum", ["visible", "thermal"])
@pytest.mark.parametrize("detect", [False, True])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_cut_in_a_video_of_crops_starts_a_track(draw, write_video, yunet, tmp_path, spectrum, detect, is_frozen):
    faces, rng = [draw(subject, thermal=spectrum == "thermal")[0] for subject in (1, 2)], np.random.default_rng(0)
    frames = [frame for face in faces for frame in ([face] * 5 if is_frozen else shake_image(face, 5, rng))]
    with open_video(write_video(tmp_path / "a.mkv", frames, rate=2)) as video:
        tracks = list(iter_tracks(video, spectrum, yunet if detect else None))
    np.testing.assert_allclose(get_spans(tracks), [(0, 2), (2.5, 4.5)], atol=0.5 * detect)
    assert [{item.frame.index // 5 for item in track.frames} for track in tracks] == [{0}, {1}]


def test_a_turn_a_shutter_and_a_gain_jump_are_no_cut(write_video, tmp_path):
    subject, rng, frames = SyntheticSubject.sample(np.random.default_rng(1)), np.random.default_rng(0), []
    options = {"size": 64, "thermal": True, "smile": 0, "glasses": False}
    hairstyle = Hairstyle({name: subject.traits[name] for name in HAIR_TRAITS}, False)
    for yaw, count in [(0, 4), (15, 1), (30, 1), (45, 8)]:
        counts = render_head(subject, np.random.default_rng(1), yaw=yaw, hairstyle=hairstyle, **options)[0]
        frames += shake_image(normalize_intensity(np.asarray(counts, np.float32)), count, rng)
    frames[-4:] = [np.full_like(frames[0], 90), *(frame // 2 + 60 for frame in frames[-3:])]
    with open_video(write_video(tmp_path / "a.mkv", frames)) as video:
        np.testing.assert_allclose(get_spans(iter_tracks(video, "thermal", None)), [(0, 1.3)])


def test_a_video_with_a_cut_gives_no_template_of_two_subjects(draw, write_video, tmp_path):
    model, rng = crossface.load(Path(__file__).parents[1] / "stored/format_6", "cpu"), np.random.default_rng(0)
    frames = [frame for subject in (1, 2) for frame in shake_image(draw(subject, thermal=False)[0], 5, rng)]
    with pytest.raises(crossface.CrossfaceError, match="2 faces that may be different people"):
        model.embed([write_video(tmp_path / "a.mkv", frames)], "visible")


def test_a_blank_video_has_no_track(write_video, tmp_path):
    with open_video(write_video(tmp_path / "a.mkv", np.full((3, 64, 64), 90, np.uint8))) as video:
        assert not list(iter_tracks(video, "thermal", None))
