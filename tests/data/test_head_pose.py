import numpy as np
import pytest
from PIL import Image

from crossface.data.faces.alignment import CropConfig, crop_face
from crossface.data.faces.head_pose import fit_yaws, project_landmarks


def test_the_yaw_does_not_depend_on_position_scale_or_roll():
    rng = np.random.default_rng(0)
    yaws = 2.0 * rng.integers(-30, 31, 50)
    points = project_landmarks(yaws) @ [1, 1j] * (rng.normal(size=(50, 2)) @ [100, 100j])[:, None] + 300 - 70j
    landmarks = np.stack([points.real, points.imag], axis=-1)
    assert fit_yaws(landmarks).tolist() == yaws.tolist()
    landmarks[:, 0] = np.nan  # a hidden eye
    assert fit_yaws(landmarks).tolist() == yaws.tolist()
    landmarks[:, 2] = np.nan
    assert np.isnan(fit_yaws(landmarks)).all()


@pytest.mark.parametrize("yaw", [-44.0, 0.0, 30.0])
def test_every_view_of_a_head_gets_the_same_square(yaw):
    pixels = np.random.default_rng(0).integers(256, size=(100, 120), dtype=np.uint8)
    geometry = np.r_[(64 * project_landmarks(np.array(yaw)) + [20, 10]).ravel(), np.full(4, np.nan)]
    crop = crop_face(
        Image.fromarray(pixels), "visible", CropConfig(size=64, margin=0, grey=True, alignment="pose"), geometry
    )
    assert np.abs(crop[..., 0].astype(int) - pixels[10:74, 20:84]).max() <= 1


def test_a_crop_beyond_the_image_repeats_its_edge():
    geometry = np.r_[64 * project_landmarks(np.array(0.0)).ravel(), np.full(4, np.nan)]
    config = CropConfig(size=64, margin=0.3, grey=True, alignment="pose")
    assert (crop_face(Image.new("L", (64, 64), 90), "visible", config, geometry) == 90).all()
