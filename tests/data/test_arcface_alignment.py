import cv2
import numpy as np
import pytest
from PIL import Image

from crossface.data.faces.alignment import ARCFACE_TEMPLATE, LANDMARK_TEMPLATE, CropConfig, crop_face

CONFIG = CropConfig(size=112, margin=0, grey=False, alignment="arcface")
PIXELS = cv2.resize(np.random.default_rng(0).integers(256, size=(30, 30, 3), dtype=np.uint8), (300, 300))


def crop_with_opencv(points):
    """The least-squares similarity from the image to the template, as InsightFace and OpenCV warp a face."""
    rows = np.array([row for x, y in points for row in ([x, -y, 1, 0], [y, x, 0, 1])])
    a, b, shift_x, shift_y = np.linalg.lstsq(rows, ARCFACE_TEMPLATE.ravel())[0]
    return cv2.warpAffine(PIXELS, np.array([[a, -b, shift_x], [b, a, shift_y]]), (112, 112)).astype(float)


@pytest.mark.parametrize("seed", range(4))
def test_crop_equals_opencv_warp(seed):
    rng = np.random.default_rng(seed)
    points = (ARCFACE_TEMPLATE - 56) * rng.uniform(0.6, 1.6) + 150 + rng.normal(0, 5, (5, 2))
    crop = crop_face(Image.fromarray(PIXELS), "visible", CONFIG, np.r_[points.ravel(), [np.nan] * 4])
    assert np.abs(crop - crop_with_opencv(points)).mean() < 0.7


def test_box_is_framed_like_the_average_face_in_it():
    crop = crop_face(Image.fromarray(PIXELS), "visible", CONFIG, np.r_[[np.nan] * 10, 90, 70, 210, 220])
    assert np.abs(crop - crop_with_opencv(LANDMARK_TEMPLATE * [120, 150] + [89.5, 69.5])).mean() < 0.7


def test_aligned_crop_is_unchanged():
    np.testing.assert_array_equal(crop_face(Image.fromarray(PIXELS[:112, :112]), "visible", CONFIG), PIXELS[:112, :112])


def test_default_alignment_is_absent_from_cache_keys_and_fingerprints():
    default = CropConfig(size=112, margin=0, grey=False)
    assert repr(default) == "CropConfig(size=112, width=None, margin=0.0, grey=False)"
    assert default.model_dump() == {"size": 112, "width": None, "margin": 0, "grey": False}
    assert "arcface" in repr(CONFIG)
    assert CropConfig(**CONFIG.model_dump()) == CONFIG != default
