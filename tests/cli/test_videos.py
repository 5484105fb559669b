import logging
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import tifffile
from PIL import Image

import crossface
from crossface.data.synthetic.faces import SyntheticSubject, render_face
from crossface.errors import CrossfaceError

LOSSLESS = {"rate": 2, "codec": "png", "pixel_format": "rgb24"}


def render_crop(subject, shot=0, thermal=False, size=64):
    appearance, rng = SyntheticSubject.sample(np.random.default_rng(subject)), np.random.default_rng([subject, shot])
    return np.asarray(render_face(appearance, rng, size=size, thermal=thermal, smile=0.0, glasses=False)[0])


def render_scene(*faces):
    """Each of `faces` is (subject, x, size)."""
    frame = np.full((160, 320, 3), 120, np.uint8)
    for subject, x, size in faces:
        frame[16 : 16 + size, x : x + size] = render_crop(subject, size=size)
    return frame


@pytest.fixture(scope="module")
def videos(tmp_path_factory, write_video):
    """A directory with a video of four face crops for each of two subjects and both spectra."""
    directory = tmp_path_factory.mktemp("videos")
    for subject in (1, 2):
        write_video(directory / f"visible/s{subject}.mkv", [render_crop(subject, shot) for shot in range(4)])
        write_video(directory / f"thermal/s{subject}.mkv", [render_crop(subject, shot, True) for shot in range(4)])
    return directory


@pytest.fixture(scope="module")
def model(trained):
    return crossface.load(trained)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory, write_video):
    """Videos of whole frames."""
    directory = tmp_path_factory.mktemp("scenes")
    for name, frames in {
        "pair": [[(1, 40 + 4 * step, 80), *[(2, 200 - 4 * step, 80)] * (step > 0)] for step in range(4)],
        "background": [[(1, 90 + 4 * step, 128), (2, 250 - 4 * step, 56)] for step in range(3)],
        "sequence": [[(subject, 100 + 4 * step, 80)] for subject in (1, 2) for step in range(2)],
        "return": [[(1, 100, 80)], [(1, 104, 80)], [], [], [], [], [(1, 120, 80)], [(1, 124, 80)]],
    }.items():
        write_video(directory / f"{name}.mov", [render_scene(*faces) for faces in frames], **LOSSLESS)
    return directory


def test_a_video_is_one_template_among_images(model, videos, tmp_path):
    frames = [render_crop(1, shot) for shot in range(4)]
    tifffile.imwrite(stack := tmp_path / "stack.tif", [np.full_like(frames[0], 90), *frames], photometric="rgb")
    templates = model.embed([frames[0], videos / "visible/s1.mkv", frames[1], stack], "visible")
    expected = model.embed(frames, "visible")
    assert templates.frame_counts.tolist() == [1, 4, 1, 4]
    np.testing.assert_allclose(templates[[0, 2]], expected[:2], atol=1e-5)
    np.testing.assert_allclose(templates[1], templates[3], atol=1e-5)
    weights, residuals = np.linalg.lstsq(expected.T, templates[1])[:2]
    assert (weights > 0).all() and residuals < 1e-8
    with pytest.raises(CrossfaceError, match=r"images\[1\]"):
        model.embed([stack, np.zeros((64, 64), np.uint8)], "visible")


def test_commands_give_the_python_templates(trained, model, videos, command, tmp_path):
    gallery, flags = tmp_path / "a.db", ("--spectrum", "visible", "--cropped")
    files = sorted(videos.glob("visible/*"))[:2]
    for expected in (2, 0):
        assert command("enroll", gallery, "--weights", trained, *flags, *files, "--json")[0]["added"] == expected
    assert crossface.open_gallery(gallery).enroll(files, ["s1", "s2"], "visible") == 0
    command("embed", "--weights", trained, *flags, *files, "--out", tmp_path / "a.npz")
    exported = crossface.Templates.load(tmp_path / "a.npz")
    np.testing.assert_allclose(exported, model.embed(files, "visible"), atol=1e-5)
    assert exported.frame_counts.tolist() == [4, 4]

    probe = videos / "thermal/s1.mkv"
    (line,) = command("identify", gallery, "--spectrum", "thermal", "--cropped", probe, "--json")
    assert (line["start_time"], line["end_time"], line["frame_count"], "box" in line) == (0, 0.3, 4, False)
    (candidates,) = crossface.open_gallery(gallery).identify(probe, "thermal")
    scores = {candidate["subject"]: candidate["score"] for candidate in line["candidates"]}
    assert scores == pytest.approx({candidate.subject: candidate.score for candidate in candidates}, abs=1e-5)
    (verified,) = command("verify", "--weights", trained, files[0], probe, "--cropped", "--json")
    assert verified["score"] == pytest.approx(scores["s1"], abs=1e-5)


def test_an_unusable_video_is_named_and_the_others_go_on(trained, videos, write_video, command, tmp_path, caplog):
    content = (good := videos / "visible/s1.mkv").read_bytes()
    (truncated := tmp_path / "truncated.mkv").write_bytes(content[: 2 * len(content) // 3])
    (corrupt := tmp_path / "corrupt.mp4").write_bytes(b"text")
    blank = write_video(tmp_path / "blank.mkv", np.full((3, 64, 64), 90, np.uint8))
    flags = tmp_path / "a.db", "--spectrum", "visible", "--cropped", truncated, good, corrupt, blank, "--json"
    assert command("enroll", *flags, "--weights", trained, refused="3 images")[0]["added"] == 1
    for message in ("truncated.mkv: The video is truncated", "corrupt.mp4: Cannot decode", "blank.mkv: No frame"):
        assert message in caplog.text
    assert ["error" in line for line in command("identify", *flags, refused="3 images")] == [True, False, True, True]


def test_tracks_are_identified_and_only_a_dominant_subject_is_enrolled(
    trained, scenes, command, yunet, tmp_path, caplog
):
    caplog.set_level(logging.INFO)
    Image.fromarray(render_scene((2, 90, 128), (1, 250, 56))).save(photo := tmp_path / "photo.png")
    flags = tmp_path / "a.db", "--spectrum", "visible", "--detector", yunet
    files = [scenes / f"{name}.mov" for name in ("pair", "sequence", "background")]
    command("enroll", *flags, "--weights", trained, *files, photo, refused="2 images")
    for message in ("pair.mov: The video shows 2", "sequence.mov: The video shows 2"):
        assert message in caplog.text
    assert "background.mov: Using the dominant" in caplog.text and "photo.png: Using the dominant" in caplog.text
    lines = command("identify", *flags, scenes / "pair.mov", "--json")
    assert [(line["start_time"], line["end_time"], line["candidates"][0]["subject"]) for line in lines] == [
        (0, 1.5, "background"),
        (0.5, 1.5, "photo"),
    ]
    assert "sequence.mov, 0:01.0 to 0:01.5, the face at" in command("identify", *flags, scenes / "sequence.mov")


def test_python_pools_one_subjects_tracks_and_refuses_several_at_once(model, scenes, yunet):
    assert model.embed(scenes / "return.mov", "visible", detector=yunet).frame_counts.tolist() == [4]
    with pytest.raises(CrossfaceError, match=r"background.mov: The video shows several people at once"):
        model.embed(scenes / "background.mov", "visible", detector=yunet)
    assert model.embed(scenes / "background.mov", "visible", boxes=[[104, 30, 212, 138]]).shape == (
        1,
        model.template_size,
    )


def test_only_a_long_video_has_a_progress_bar(model, write_video, tmp_path, capsys):
    for name, rate in (("short", 2), ("long", Fraction(1, 20))):
        model.embed(write_video(tmp_path / f"{name}.mkv", [render_crop(1)] * 2, rate=rate), "visible")
        assert (f"{name}.mkv:" in capsys.readouterr().err) == (name == "long")


def test_calibration_on_videos_gives_thresholds_for_videos(trained, write_video, command, tmp_path, caplog):
    """Three frames are too few to be split by subject, which this small model does unreliably."""
    caplog.set_level(logging.INFO)
    videos = tmp_path / "videos"
    for subject, spectrum in product(range(1, 7), ("visible", "thermal")):
        frames = [render_crop(subject, shot, spectrum == "thermal") for shot in range(3)]
        write_video(videos / f"{spectrum}/s{subject}.mkv", frames)
    command("calibrate", "--weights", trained, videos, "--cropped", "--name-by", "file", "--out", tmp_path)
    pair = videos / "visible/s1.mkv", videos / "thermal/s1.mkv"
    (result,) = command("verify", "--weights", tmp_path, *pair, "--cropped", "--far", "0.3", "--json")
    model = crossface.load(tmp_path)
    verification = model.verify(model.embed(pair[1], "thermal"), model.embed(pair[0], "visible"), 0.3)
    assert result["threshold"] == pytest.approx(verification.thresholds.item(), abs=1e-5)
    assert "With video" in caplog.text


def test_a_given_threshold_decides_without_calibration(trained, videos, command, tmp_path):
    gallery, pair = tmp_path / "a.db", (videos / "visible/s1.mkv", videos / "thermal/s1.mkv")
    opened = crossface.open_gallery(gallery, crossface.load(trained))
    opened.enroll(pair[0], ["ann"], "visible")
    ((candidate,),) = opened.identify(pair[1], "thermal")
    assert candidate.accepted is None
    for threshold, expected in ((candidate.score - 0.01, True), (candidate.score + 0.01, False)):
        flags = "--cropped", f"--threshold={threshold}", "--json"
        (line,) = command("identify", gallery, "--spectrum", "thermal", pair[1], *flags)
        assert (line["match"], line["threshold"], line["far"]) == ("ann" if expected else None, threshold, None)
        (line,) = command("verify", "--weights", trained, *pair, *flags)
        assert (line["accepted"], line["threshold"], line["far"]) == (expected, threshold, None)
        assert opened.identify(pair[1], "thermal", threshold=threshold)[0][0].accepted is expected
    for options, message in (({"threshold": 0.1, "far": 0.1}, "either far or"), ({"threshold": np.nan}, "finite")):
        with pytest.raises(CrossfaceError, match=message):
            opened.search(np.ones((1, opened.model.template_size)), "thermal", **options)
