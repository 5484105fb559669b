import cv2
import numpy as np
import pytest
from matplotlib import colormaps

from crossface import CrossfaceError
from crossface.data.decoding.images import convert_array
from crossface.data.faces.alignment import CropConfig, crop_face
from crossface.data.thermal.intensity import Camera

CROP = CropConfig(size=64, margin=0, grey=False)
FACE_MASK = cv2.ellipse(np.zeros((64, 64), np.uint8), (32, 33), (17, 24), 0, 0, 360, 1, -1).astype(bool)


@pytest.fixture(scope="module")
def images(draw):
    photograph, heat = draw(0, thermal=False)[0], np.asarray(draw(1, thermal=True)[0])
    color, gray = np.asarray(photograph), np.asarray(photograph.convert("L"))
    return {
        "photograph": color,
        "gray photograph": gray,
        "16-bit photograph": gray.astype(np.uint16) * 257,
        "black backdrop": gray * FACE_MASK,
        "blue backdrop": np.where(FACE_MASK[..., None], color, np.uint8([0, 0, 140])),
        "orange light": (color * [1, 0.6, 0.1]).astype(np.uint8),
        "pink tint": (gray[..., None] * [1, 0.8, 0.9]).astype(np.uint8),
        "sepia": colormaps["copper"](heat, bytes=True),
        "jet": colormaps["jet"](heat, bytes=True),
        "bgr inferno": cv2.applyColorMap(heat, cv2.COLORMAP_INFERNO),
        "counts": 7000 + 3 * heat.astype(np.uint16),
        "counts with a border": np.pad(7000 + 3 * heat.astype(np.uint16), 3),
        "celsius": 18 + heat / 14,
        "gray thermal": heat,
    }


def compute_crop(pixels, spectrum, **camera):
    return crop_face(convert_array(pixels), spectrum, CROP, camera=Camera(**camera))


@pytest.mark.parametrize(
    ("name", "spectrum", "message"),
    [
        ("photograph", "thermal", "skin colors.*Declare it as visible"),
        ("photograph", "nir", "skin colors"),
        ("gray photograph", "thermal", "or a photograph.*Check its spectrum"),
        ("jet", "visible", "jet palette. Declare it as thermal"),
        ("jet", "nir", "jet palette"),
        ("bgr inferno", "visible", "inferno palette"),
        ("counts", "visible", "levels of a thermal face"),
        ("counts with a border", "visible", "levels of a thermal face"),
        ("celsius", "visible", "levels of a thermal face"),
        ("gray thermal", "visible", "levels of a thermal face"),
    ],
)
def test_an_image_of_another_spectrum_is_rejected(images, name, spectrum, message):
    with pytest.raises(CrossfaceError, match=message):
        compute_crop(images[name], spectrum)


@pytest.mark.parametrize("name", ["photograph", "gray photograph", "black backdrop", "blue backdrop", "orange light"])
def test_an_unusual_photograph_is_read_unchanged(images, name):
    np.testing.assert_array_equal(compute_crop(images[name], "visible"), convert_array(images[name]).convert("RGB"))


@pytest.mark.parametrize(
    ("name", "spectrum"),
    [("gray photograph", "nir"), ("16-bit photograph", "nir"), ("pink tint", "nir"), ("sepia", "thermal")],
)
def test_a_monochrome_infrared_image_is_read_by_its_luminance(images, name, spectrum):
    expected = compute_crop(images[name], spectrum, palette="luminance", black_hot=False)
    np.testing.assert_array_equal(compute_crop(images[name], spectrum), expected)


def test_luminance_allows_any_colors(images):
    crop = compute_crop(images["photograph"], "nir", palette="luminance")
    np.testing.assert_allclose(crop, compute_crop(images["gray photograph"], "nir").astype(int), atol=2)
