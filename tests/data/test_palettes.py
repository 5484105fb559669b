import io
from contextlib import suppress

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageOps

from crossface import CrossfaceError
from crossface.data.decoding.image_errors import DoubtfulImageError
from crossface.data.thermal import palettes
from crossface.data.thermal.intensity import Camera, convert_to_intensity

BUILTIN_PALETTES = [
    pytest.param(palette.rgb, id=name) for name in palettes.NAMES for palette in palettes.get_candidate_palettes(name)
]


@pytest.fixture(scope="module")
def scene(draw):
    return np.asarray(draw(2, thermal=True, size=96)[0])


def apply_palette(scene, colors):
    colors = colormaps[colors](np.arange(256), bytes=True)[:, :3] if isinstance(colors, str) else colors
    return Image.fromarray(np.round(colors).astype(np.uint8)[scene])


def compute_level_error(image, scene, palette="auto"):
    return np.abs(convert_to_intensity(image, "thermal", Camera(palette=palette)) - scene).mean()


@pytest.mark.parametrize("colors", BUILTIN_PALETTES)
def test_each_palette_is_identified_and_inverted(scene, colors):
    assert compute_level_error(apply_palette(scene, colors), scene) < 0.5
    apply_palette(scene, colors).save(jpeg := io.BytesIO(), "JPEG", quality=85)
    assert compute_level_error(Image.open(jpeg), scene) < 5


@pytest.mark.parametrize("colors", BUILTIN_PALETTES)
def test_bgr_order_and_a_reversed_palette_give_the_same_levels_with_one_of_the_polarities(scene, colors):
    for variant in colors[:, ::-1], colors[::-1], colors[::-1, ::-1]:
        image, correlations = apply_palette(scene, variant), []
        for camera in Camera(), Camera(usual_black_hot=True):
            with suppress(DoubtfulImageError):
                levels = convert_to_intensity(image, "thermal", camera, face_box=(0, 0, *image.size))
                correlations.append(np.corrcoef(levels.ravel(), scene.ravel())[0, 1])
        assert correlations == [pytest.approx(1, abs=0.001)]


def test_a_named_palette_is_read_in_bgr_order(scene):
    colors = palettes.get_candidate_palettes("iron")[0].rgb
    assert compute_level_error(apply_palette(scene, colors[:, ::-1]), scene, "iron") < 0.5


def test_a_named_palette_is_rejected_for_the_colors_of_another(scene):
    with pytest.raises(CrossfaceError, match=r"those of turbo, not.*data.palette=turbo"):
        compute_level_error(apply_palette(scene, "turbo"), scene, "iron")


def test_colors_that_fit_two_palettes_require_a_name():
    scene = np.tile(np.arange(105, 175, dtype=np.uint8), (60, 1))
    colors = np.asarray(apply_palette(scene, "hot"))  # from red to yellow, as in jet's hot end
    image = Image.fromarray((colors + np.random.default_rng(0).normal(0, 4, colors.shape)).clip(0, 255).astype("u1"))
    with pytest.raises(CrossfaceError, match=r"fit both.*Name the camera's palette"):
        compute_level_error(image, scene)
    assert compute_level_error(image, scene, "hot") < 2


def test_a_small_face_on_black_has_the_same_palette_as_a_large_one(scene):
    padded = np.pad(scene, 60)
    assert compute_level_error(apply_palette(padded, "hot"), padded) < 0.5


def test_identification_ignores_a_logo_and_a_color_bar(scene):
    image = apply_palette(scene, palettes.get_candidate_palettes("rainbow")[0].rgb)
    ImageDraw.Draw(image).rectangle((0, 0, 40, 12), "white", "black")
    image.paste(apply_palette(np.tile(np.arange(256)[::-3, None], 6), "gray"), (88, 5))
    assert np.abs(convert_to_intensity(image, "thermal", Camera()) - scene)[13:, :88].mean() < 0.5


def test_identification_ignores_black_padding(scene):
    padded = ImageOps.expand(apply_palette(scene, "turbo"), 30)
    assert np.abs(convert_to_intensity(padded, "thermal", Camera())[30:-30, 30:-30] - scene).mean() < 0.5


def test_the_whole_frame_breaks_ties_between_palettes():
    scene = np.zeros((60, 60), np.uint8)
    scene[20:40, 20:40] = np.linspace(170, 225, 20)  # from orange to red, which also matches hot in reverse
    levels = convert_to_intensity(apply_palette(scene, "jet"), "thermal", Camera(), (20, 20, 40, 40))
    assert np.abs(levels - scene[20:40, 20:40]).mean() < 2


@pytest.mark.parametrize(
    ("spectrum", "colors", "palette"),
    [
        ("thermal", "cividis", "auto"),
        ("thermal", "jet", "Luminance"),
        ("nir", "jet", "auto"),
        ("thermal", "gray", "jet"),
    ],
)
def test_luminance_is_used_when_no_palette_applies(scene, spectrum, colors, palette):
    image = apply_palette(scene, colors)
    assert (
        np.abs(convert_to_intensity(image, spectrum, Camera(palette=palette)) - np.asarray(image.convert("F"))).mean()
        < 0.1
    )


@pytest.mark.parametrize("rotation_count", [0, 1])
def test_an_unknown_palette_requires_its_color_bar(scene, tmp_path, rotation_count):
    image = apply_palette(scene, "gist_ncar")
    with pytest.raises(CrossfaceError, match=r"no known palette.*color bar"):
        compute_level_error(image, scene)
    apply_palette(np.rot90(np.tile(np.arange(256), (9, 1)), rotation_count), "gist_ncar").save(tmp_path / "bar.png")
    assert compute_level_error(image, scene, str(tmp_path / "bar.png")) < 0.5


def test_a_mistyped_palette_is_named():
    with pytest.raises(CrossfaceError, match=r"one of .*iron.*got 'irn'"):
        Camera(palette="irn")
