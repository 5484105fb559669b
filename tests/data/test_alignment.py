import numpy as np
import pytest
from PIL import Image

from crossface import CrossfaceError
from crossface.data.faces.alignment import LANDMARK_TEMPLATE, CropConfig, crop_face

CROP = CropConfig(size=64, margin=0, grey=False)
RAMP = np.add.outer(np.arange(64), 3 * np.arange(64))


def make_geometry(points=(), box=(np.nan,) * 4):
    flat = np.ravel(points)
    return np.r_[flat, np.full(10 - len(flat), np.nan), box]


@pytest.mark.parametrize("landmark_count", [2, 5])
@pytest.mark.parametrize("side", [80, 400])
def test_landmarks_are_aligned_to_the_template(landmark_count, side):
    rotated = (LANDMARK_TEMPLATE @ [1, 1j]) * side * np.exp(0.3j) + (200 + 30j)
    y, x = np.mgrid[:700, :700] + 0.5
    dots = sum(np.abs(x + 1j * y - point) < side / 25 for point in rotated)
    points = np.column_stack([rotated.real, rotated.imag])[:landmark_count]
    crop = crop_face(Image.fromarray((255 * dots).astype(np.uint8)), "visible", CROP, make_geometry(points))[..., 0]
    y, x = np.mgrid[:64, :64] + 0.5
    for point in 64 * LANDMARK_TEMPLATE:
        weights = crop * (np.hypot(x - point[0], y - point[1]) < 5)
        np.testing.assert_allclose([np.average(x, weights=weights), np.average(y, weights=weights)], point, atol=0.3)


def test_a_box_is_cropped_and_padded_with_black():
    pixels = np.random.default_rng(0).integers(1, 256, (100, 100, 3), dtype=np.uint8)
    crop = crop_face(Image.fromarray(pixels), "visible", CROP, make_geometry(box=(-10, 20, 54, 84)))
    np.testing.assert_array_equal(crop[:, 10:], pixels[20:84, :54])
    assert not crop[:, :10].any()


def test_a_margin_widens_the_box():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (100, 100, 3), dtype=np.uint8))
    widened = crop_face(
        image, "visible", CropConfig(size=64, margin=0.5, grey=False), make_geometry(box=(26, 26, 58, 58))
    )
    np.testing.assert_array_equal(widened, np.asarray(image)[10:74, 10:74])


def test_padding_does_not_flatten_the_thermal_contrast():
    image = Image.fromarray((20_000 + RAMP).astype(np.uint16))
    inside = crop_face(image, "thermal", CROP, make_geometry(box=(-16, 0, 48, 64)))[:, 16:]
    assert (inside.min(), inside.max()) == (0, 255)


@pytest.mark.parametrize(
    "geometry",
    [
        make_geometry(box=(36, 0, 100, 64)),
        make_geometry(LANDMARK_TEMPLATE * 64 + [0, 26]),
        make_geometry(box=(-9e9, 0, 9, 9)),
    ],
)
def test_a_face_mostly_outside_its_image_is_rejected(geometry):
    with pytest.raises(CrossfaceError, match="mostly outside the 64 x 64 image"):
        crop_face(Image.new("L", (64, 64)), "visible", CROP, geometry)


def test_a_wide_margin_may_lie_outside():
    crop = crop_face(
        Image.new("L", (64, 64), 9),
        "visible",
        CropConfig(size=48, margin=1, grey=True),
        make_geometry(box=(0, 0, 64, 64)),
    )
    assert (crop[0, 0, 0], crop[24, 24, 0]) == (0, 9)


@pytest.mark.parametrize("seed", range(8))
def test_warping_the_face_region_equals_warping_the_whole_image(seed):
    rng = np.random.default_rng(seed)
    pixels, side = rng.integers(0, 256, (500, 700, 3), dtype=np.uint8), rng.uniform(30, 400)
    rotation, corner = np.exp(1j * rng.normal(0, 0.3)), rng.uniform(0, 100) * (1 + 1j)
    points = (LANDMARK_TEMPLATE @ [1, 1j]) * side * rotation + corner + 50
    reduction, step = max(int(side / 64), 1), side * rotation / 64
    affine = np.array([step.real, -step.imag, corner.real + 50, step.imag, step.real, corner.imag]) / reduction
    expected = (
        Image.fromarray(pixels).reduce(reduction).transform((64, 64), Image.AFFINE, affine.tolist(), Image.BILINEAR)
    )
    crop = crop_face(
        Image.fromarray(pixels), "visible", CROP, make_geometry(np.column_stack([points.real, points.imag]))
    )
    np.testing.assert_allclose(crop, np.asarray(expected, int), atol=1)


@pytest.mark.parametrize(
    "geometry", [make_geometry(LANDMARK_TEMPLATE * 60 + 2), make_geometry(box=(5, 3, 50, 60)), make_geometry()]
)
def test_a_narrow_crop_is_the_center_of_the_square(geometry):
    image, narrow = Image.fromarray(RAMP.astype(np.uint8)), CropConfig(size=64, width=50, margin=0, grey=False)
    expected = crop_face(image, "visible", CROP, geometry)[:, 7:57].astype(int)
    np.testing.assert_allclose(crop_face(image, "visible", narrow, geometry), expected, atol=1)


def test_an_image_with_the_crop_shape_is_unchanged():
    pixels, narrow = RAMP[:, :50].astype(np.uint8), CropConfig(size=64, width=50, margin=0.2, grey=True)
    np.testing.assert_array_equal(crop_face(Image.fromarray(pixels), "visible", narrow)[..., 0], pixels)


def test_grey_converts_a_color_image_to_luma():
    image = Image.new("RGB", (64, 64), (200, 100, 0))
    crop = crop_face(image, "visible", CropConfig(size=64, margin=0, grey=True))
    assert np.unique(crop).tolist() == pytest.approx([0.299 * 200 + 0.587 * 100], abs=0.6)
