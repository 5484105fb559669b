"""The Python API detects faces as the commands do, with a model of the default recipe."""

from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from PIL import Image, ImageFilter

import crossface
from crossface.data.image_selection import ImageSelection, build_image_table
from crossface.pipelines.inference.face_reader import FaceReader

SPECTRA = pytest.mark.parametrize("spectrum", ["visible", "thermal"])


@pytest.fixture(scope="module")
def model():
    return crossface.load(Path(__file__).parents[1] / "stored/format_6", "cpu")


@pytest.fixture
def downloads(yunet, monkeypatch):
    """Mock the Hub's download of the detector, and return the list of its requests."""
    requests = []
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *names: requests.append(names) or str(yunet))
    return requests


def crop_in_command(model, file, spectrum):
    table = build_image_table(ImageSelection([file], spectrum))
    (chunk,) = FaceReader(model).iter_chunks(table, "")
    return chunk.crops[0]


@SPECTRA
def test_each_whole_frame_gets_the_crop_of_the_commands(model, draw, frame, downloads, tmp_path, spectrum):
    face = draw(1, thermal=spectrum == "thermal", size=96)[0]
    (image := frame(face)).save(file := tmp_path / "frame.png")
    *actual, face_crop = model.crops([file, image, np.asarray(image), face], spectrum)
    assert len(downloads) == 1
    np.testing.assert_array_equal(actual, [crop_in_command(model, file, spectrum)] * 3)
    np.testing.assert_array_equal(face_crop, model.crops([face], spectrum, detect=False)[0])
    assert not np.array_equal(model.crops([file], spectrum, detect=False)[0], actual[0])


def test_detect_true_also_detects_in_a_crop(model, draw, downloads, tmp_path):
    draw(1, thermal=False, size=96)[0].save(file := tmp_path / "crop.png")
    (actual,) = model.crops([file], "visible", detect=True)
    np.testing.assert_array_equal(actual, crop_in_command(model, file, "visible"))


def test_several_equal_faces_are_an_error_that_lists_their_boxes(model, draw, frame, yunet):
    image = frame(*(draw(subject, thermal=False, size=96)[0] for subject in range(2)))
    with pytest.raises(crossface.CrossfaceError, match=r"images\[0\]: It shows 2 faces.*(\[[-\d, ]+\].*){2}"):
        model.embed([image], "visible", detector=yunet)


def test_a_dominant_face_is_used(model, draw, yunet):
    image = Image.new("RGB", (320, 200), "gray")
    image.paste(draw(1, thermal=False, size=160)[0], (100, 20))
    expected = model.crops([image], "visible", detector=yunet).astype(int)
    image.paste(draw(2, thermal=False, size=64)[0], (10, 20))
    assert np.abs(model.crops([image], "visible", detector=yunet) - expected).mean() < 3


@SPECTRA
def test_crops_and_given_boxes_need_no_detector(model, draw, frame, downloads, spectrum):
    face = draw(1, thermal=spectrum == "thermal", size=96)[0]
    crops = [face, face.resize((96, 128)).filter(ImageFilter.GaussianBlur(3))]
    np.testing.assert_array_equal(model.crops(crops, spectrum), model.crops(crops, spectrum, detect=False))
    model.crops([frame(face)], spectrum, boxes=[[30, 20, 106, 96]], detect=True)
    assert not downloads


def test_an_unavailable_detector_is_an_error_that_names_the_options(model, draw, frame, tmp_path):
    with pytest.raises(crossface.CrossfaceError, match=r"images\[0\].*Give detector a copy.*detect=False"):
        model.embed([frame(draw(1, thermal=True)[0])], "thermal", detector=tmp_path / "absent.onnx")
