"""Every file format and bit depth of the same scene gives the same crop."""

import os

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
from matplotlib import colormaps
from PIL import Image

from crossface.data.decoding import images
from crossface.data.faces.alignment import CropConfig, crop_face
from crossface.data.thermal.intensity import Camera

pillow_heif.register_heif_opener()

CROP = CropConfig(size=64, margin=0, grey=False)


def make_pillow_writer(pixels, mode=None, **options):
    return lambda file, scene: Image.fromarray(pixels(scene)).convert(mode).save(file, **options)


def make_tiff_writer(pixels, **options):
    return lambda file, scene: tifffile.imwrite(file, pixels(scene), **options)


def make_opencv_writer(pixels):
    return lambda file, scene: cv2.imwrite(str(file), pixels(scene))


def to_counts(scene):
    return 20_000 + 3 * scene.astype(np.uint16)


def make_colorizer(name):
    return lambda scene: colormaps[name](scene, bytes=True)[..., :3]


def write_indexed(file, scene):
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    image = Image.fromarray(order.argsort().astype(np.uint8)[scene])
    image.putpalette(make_colorizer("turbo")(order).tobytes())
    image.save(file)


def write_rotated(file, scene):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(scene)).save(file, exif=exif.tobytes(), quality=98)


def add_bad_pixels(pixels, *values):
    def convert_scene(scene):
        corrupted = pixels(scene).copy()
        for index, value in enumerate(values * 20):
            corrupted[5 + index // 8 * 9, 4 + index % 8 * 7] = value
        return corrupted

    return convert_scene


def add_dead_column(scene):
    return np.where(np.arange(64) == 30, 0, to_counts(scene)).astype(np.uint16)


ROTATION_TAGS = [(274, "H", 1, 6)]
# File name, writer, and the tolerance for the crop's mean absolute error, in 8-bit levels.
THERMAL = [
    ("8.bmp", make_pillow_writer(np.asarray), 0),
    ("grey-as-colour.bmp", make_pillow_writer(np.asarray, "RGB"), 0),
    ("grey-and-alpha.png", make_pillow_writer(np.asarray, "LA"), 0),
    ("alpha.png", make_pillow_writer(np.asarray, "RGBA"), 0),
    ("empty-alpha.png", make_pillow_writer(lambda scene: np.dstack([scene, 0 * scene])), 0),
    ("8.jpg", make_pillow_writer(np.asarray, quality=95), 2),
    ("cmyk.tif", make_pillow_writer(np.asarray, "CMYK"), 0),
    ("16.png", make_pillow_writer(to_counts), 0.1),
    ("16.pgm", make_opencv_writer(to_counts), 0.1),
    ("16-lzw.tif", make_opencv_writer(to_counts), 0.1),
    ("16-three-channels.png", make_opencv_writer(lambda scene: np.dstack([to_counts(scene)] * 3)), 0.1),
    (
        "16-alpha.png",
        make_opencv_writer(lambda scene: np.dstack([*[to_counts(scene)] * 3, np.full(scene.shape, 65535, "u2")])),
        0.1,
    ),
    ("16-three-channels.tif", make_tiff_writer(lambda scene: np.dstack([to_counts(scene)] * 3), byteorder=">"), 0.1),
    *(
        (f"{kind}-{name}-{compression}.tif", make_tiff_writer(pixels, byteorder=order, compression=compression), 0.1)
        for name, order in {"little": "<", "big": ">"}.items()
        for compression in (None, "zlib")
        for kind, pixels in {
            "16": to_counts,
            "signed": lambda scene: scene.astype(np.int16) - 100,
            "celsius": lambda scene: (scene / 8 - 5).astype(np.float32),
            "kelvin": lambda scene: 290 + scene / 16,
        }.items()
    ),
    ("turned.heic", write_rotated, 2),
    ("8.avif", make_pillow_writer(np.asarray, quality=95), 2),
    ("8.jfif", make_pillow_writer(np.asarray, quality=95), 2),
    ("turned.jpg", write_rotated, 2),
    ("turned.png", write_rotated, 0),
    ("turned.tif", make_tiff_writer(lambda scene: np.rot90(to_counts(scene)), extratags=ROTATION_TAGS), 0.1),
    ("turned-doubles.tif", make_tiff_writer(lambda scene: np.rot90(scene / 9), extratags=ROTATION_TAGS), 0.1),
    ("hot-and-dead.png", make_pillow_writer(add_bad_pixels(to_counts, 0, 65535)), 0.3),
    ("dead-line.png", make_pillow_writer(add_dead_column), 0.3),
    (
        "no-reading.tif",
        make_tiff_writer(add_bad_pixels(lambda scene: (scene / 8).astype(np.float32), np.nan, np.inf)),
        0.3,
    ),
    ("indexed.png", write_indexed, 0.1),
    ("jet.png", make_pillow_writer(make_colorizer("jet")), 0.5),
    ("jet.jpg", make_pillow_writer(make_colorizer("jet"), quality=95, subsampling=0), 2),
    ("inferno.jpg", make_pillow_writer(make_colorizer("inferno"), quality=90), 3),
    (
        "inferno-16.png",
        make_opencv_writer(lambda scene: 257 * make_colorizer("inferno")(scene)[..., ::-1].astype(np.uint16)),
        0.1,
    ),
]
VISIBLE = [
    ("alpha.png", make_pillow_writer(np.asarray, "RGBA"), 0),
    ("8.tif", make_pillow_writer(np.asarray), 0),
    ("turned.heic", write_rotated, 3),
    ("turned.png", write_rotated, 0),
    ("16.png", make_opencv_writer(lambda scene: 257 * scene[..., ::-1].astype(np.uint16)), 0),
    ("12-in-16.tif", make_tiff_writer(lambda scene: 16 * scene.astype(np.uint16), byteorder=">"), 1),
    ("palette.png", make_pillow_writer(np.asarray, "P"), 16),
]
CASES = [
    pytest.param(spectrum, *case, id=f"{spectrum}-{case[0]}")
    for spectrum, cases in {"thermal": THERMAL, "visible": VISIBLE}.items()
    for case in cases
]


@pytest.fixture(scope="module")
def scenes(draw):
    return {spectrum: np.asarray(draw(1, thermal=spectrum == "thermal")[0]) for spectrum in ("thermal", "visible")}


def compute_crop(image, spectrum="thermal", **camera):
    return crop_face(image, spectrum, CROP, camera=Camera(**camera)).astype(float)


@pytest.mark.parametrize(("spectrum", "name", "write", "tolerance"), CASES)
def test_every_format_gives_the_same_crop(scenes, tmp_path, spectrum, name, write, tolerance):
    write(file := tmp_path / name, scene := scenes[spectrum])
    actual, expected = (compute_crop(image, spectrum) for image in (images.decode_image(file), Image.fromarray(scene)))
    assert np.abs(actual - expected).mean() <= tolerance


@pytest.mark.parametrize("to_high_bit_depth", [lambda gray: 257 * gray.astype(np.uint16), lambda gray: gray / 255])
def test_a_high_bit_depth_photograph_matches_the_8_bit_one(scenes, to_high_bit_depth):
    gray = scenes["visible"][..., 1]
    np.testing.assert_array_equal(
        compute_crop(images.convert_array(to_high_bit_depth(gray)), "visible"),
        compute_crop(Image.fromarray(gray), "visible"),
    )


def test_black_hot_applies_only_to_thermal_images(scenes):
    scene = scenes["thermal"]
    np.testing.assert_allclose(
        compute_crop(Image.fromarray(255 - scene), black_hot=True), compute_crop(Image.fromarray(scene)), atol=1
    )
    photograph = Image.fromarray(scenes["visible"]).convert("L")
    for other in ("visible", "nir"):
        np.testing.assert_array_equal(*(compute_crop(photograph, other, black_hot=flag) for flag in (True, False)))


@pytest.mark.parametrize("spectrum", ["visible", "thermal"])
def test_transparent_pixels_are_ignored(scenes, spectrum):
    crops = []
    for hidden in (0, 255):
        pixels = np.array(Image.fromarray(scenes[spectrum]).convert("RGBA"))
        pixels[:, :9] = hidden, hidden, hidden, 0
        crops.append(compute_crop(Image.fromarray(pixels), spectrum))
    np.testing.assert_array_equal(*crops)
    assert not crops[0][:, :9].any()


def test_an_isolated_8_bit_pixel_is_repaired_and_a_thin_line_is_kept():
    ramp = np.tile(np.arange(60, 188, 2, dtype=np.uint8), (64, 1))
    ramp[40] = 20
    corrupted = ramp.copy()
    corrupted[10, 10], corrupted[20, 50] = 255, 0
    np.testing.assert_allclose(compute_crop(Image.fromarray(corrupted)), compute_crop(Image.fromarray(ramp)), atol=1)
    assert not compute_crop(Image.fromarray(corrupted))[40].any()


@pytest.mark.parametrize(
    "pixels", [np.full((1, 1), 5.0), np.full((9, 9), np.nan), np.zeros((1, 300)), np.ones((4, 4, 3))]
)
def test_a_constant_or_nan_image_gives_a_blank_crop(pixels):
    assert not compute_crop(images.convert_array(pixels)).any()


@pytest.mark.parametrize(("name", "write", "_"), THERMAL, ids=[case[0] for case in THERMAL])
@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_a_corrupt_file_is_decoded_or_raises_image_error(scenes, tmp_path, name, write, _):
    write(file := tmp_path / name, scenes["thermal"])
    original, rng = file.read_bytes(), np.random.default_rng(0)
    for fraction in (0.7, 0.01, 0):
        os.truncate(file, int(fraction * len(original)))
        with pytest.raises(images.ImageError, match=r"Cannot decode.*Copy it again"):
            images.decode_image(file)
    for _ in range(10):
        corrupted = np.frombuffer(original, np.uint8).copy()
        corrupted[rng.integers(200, size=2)] = rng.integers(256, size=2)
        file.write_bytes(corrupted.tobytes())
        try:
            assert compute_crop(images.decode_image(file)).shape == (64, 64, 3)
        except images.ImageError as error:
            assert len(error.args) == 2


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_oversized_image_is_rejected(tmp_path, dtype):
    tifffile.imwrite(tmp_path / "huge.tif", shape=(9000, 9000), dtype=dtype)  # a sparse file
    with pytest.raises(images.ImageError, match=r"more than 80,000,000 pixels. Scale it down"):
        images.decode_image(tmp_path / "huge.tif")
