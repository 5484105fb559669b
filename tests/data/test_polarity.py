import numpy as np
import pytest
from matplotlib import colormaps
from PIL import ImageOps

import crossface
from crossface.cli.messages import replace_config_keys
from crossface.data.decoding.image_errors import DoubtfulImageError
from crossface.data.decoding.images import convert_array
from crossface.data.faces.alignment import NO_GEOMETRY, CropConfig, crop_face
from crossface.data.synthetic.faces import SyntheticSubject, render_face
from crossface.data.thermal.intensity import Camera, normalize_intensity

CROP = CropConfig(size=64, margin=0.12, grey=True)


def compute_crop(pixels, config=CROP, geometry=NO_GEOMETRY, **camera):
    return crop_face(convert_array(pixels), "thermal", config, geometry, Camera(**camera)).astype(int)


def heat_background(scene, level):
    background = np.clip((50 - scene.astype(np.float32)) / 30, 0, 1)
    return scene * (1 - background) + level * background


@pytest.mark.parametrize("margin", [-0.25, 0.12, 1])
@pytest.mark.parametrize("glasses", [False, True])
def test_a_face_has_its_camera_s_polarity_or_is_refused_at_any_margin(margin, glasses):
    rng, config = np.random.default_rng(0), CropConfig(size=48, margin=margin, grey=True)
    for _ in range(3):
        image, points = render_face(SyntheticSubject.sample(rng), rng, size=64, thermal=True, smile=0, glasses=glasses)
        levels, geometry = normalize_intensity(np.asarray(image, np.float32)), np.r_[points.ravel(), NO_GEOMETRY[10:]]
        expected = compute_crop(levels, config, geometry, black_hot=False)
        np.testing.assert_array_equal(compute_crop(levels, config, geometry), expected)
        np.testing.assert_allclose(compute_crop(~levels, config, geometry, usual_black_hot=True), expected, atol=1)
        with pytest.raises(DoubtfulImageError, match="does not look white-hot"):
            compute_crop(~levels, config, geometry)
        with pytest.raises(DoubtfulImageError, match="does not look black-hot"):
            compute_crop(levels, config, geometry, usual_black_hot=True)


def test_a_loose_black_hot_crop_is_refused(draw):
    with pytest.raises(DoubtfulImageError, match="may be inverted"):
        compute_crop(~np.pad(draw(1, thermal=True)[0], 32))


def test_an_inferred_polarity_does_not_invert_counts(draw):
    counts = 20_000 + 3 * np.asarray(draw(1, thermal=True)[0], np.uint16)
    np.testing.assert_array_equal(compute_crop(counts, usual_black_hot=True), compute_crop(counts))


def render_tight_crops_with_glasses(count):
    rng, crops = np.random.default_rng(1), []
    for _ in range(count):
        image, points = render_face(SyntheticSubject.sample(rng), rng, size=96, thermal=True, smile=0, glasses=True)
        x, y = points[:2].mean(axis=0).astype(int)
        crops.append(normalize_intensity(np.asarray(image, np.float32)[y - 16 : y + 32, x - 24 : x + 24]))
    return crops


def test_tight_crops_with_glasses_are_white_hot():
    for pixels in render_tight_crops_with_glasses(12):
        np.testing.assert_array_equal(compute_crop(pixels), compute_crop(pixels, black_hot=False))


def test_a_stated_polarity_is_obeyed(draw):
    scene = np.asarray(draw(1, thermal=True)[0])
    np.testing.assert_allclose(compute_crop(~scene, black_hot=False), 255 - compute_crop(scene), atol=1)
    np.testing.assert_allclose(compute_crop(scene, black_hot=True), 255 - compute_crop(scene), atol=1)


def test_color_stops_state_the_polarity(draw):
    scene = np.asarray(draw(1, thermal=True)[0])
    pixels = np.dstack([scene, scene // 2, ~scene])
    assert np.abs(compute_crop(pixels, palette="ff7f00 0000ff") - (255 - compute_crop(scene))).mean() < 1


def test_a_named_palette_may_be_reversed(draw):
    scene = np.asarray(draw(1, thermal=True)[0])
    pixels = colormaps["inferno_r"](scene, bytes=True)
    assert np.abs(compute_crop(pixels, palette="inferno", black_hot=True) - compute_crop(scene)).mean() < 1


def test_near_infrared_is_never_inverted(draw):
    image = ImageOps.invert(draw(1, thermal=True)[0])
    np.testing.assert_array_equal(*(crop_face(image, "nir", CROP, camera=Camera(black_hot=x)) for x in (None, False)))


def test_temperatures_before_a_warm_background_are_white_hot(draw):
    celsius = 22 + heat_background(np.asarray(draw(1, thermal=True)[0]), 300) / 20
    np.testing.assert_array_equal(compute_crop(celsius), compute_crop(celsius, black_hot=False))


def test_a_face_before_a_hot_background_is_white_hot(draw):
    pixels = normalize_intensity(heat_background(np.asarray(draw(1, thermal=True)[0]), 600))
    np.testing.assert_array_equal(compute_crop(pixels), compute_crop(pixels, black_hot=False))


def test_a_dark_face_in_the_range_of_temperatures_needs_a_stated_polarity(draw):
    pixels = 22 + ~np.asarray(draw(1, thermal=True)[0]) / 20
    with pytest.raises(crossface.CrossfaceError, match=r"inverted.*data.black_hot=true or") as error:
        compute_crop(pixels)
    assert "--black-hot or --no-black-hot" in replace_config_keys(str(error.value))
    assert np.ptp(compute_crop(pixels, black_hot=False)) == 255


@pytest.mark.parametrize("fields", [{}, {"palette": "auto", "black_hot": False}])
def test_an_older_model_stays_white_hot(fields):
    assert Camera.deserialize(fields).black_hot is False
