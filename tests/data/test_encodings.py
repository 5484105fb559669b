"""Seeded property tests: a scene gives the same crop in any combination of encodings."""

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

import crossface
from crossface.data.decoding.images import convert_array, decode_image
from crossface.data.faces.alignment import CropConfig, crop_face
from crossface.data.image_sources import iter_crop_batches
from crossface.data.thermal import palettes
from crossface.data.thermal.intensity import Camera, convert_to_intensity

CROP = CropConfig(size=64, margin=0, grey=False)
# For each EXIF orientation, the transform from the upright pixels to the stored ones.
STORED_PIXELS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    8: lambda pixels: np.rot90(pixels, -1),
}


def choose(rng, *choices):
    return choices[rng.integers(len(choices))]


def compute_crop(image, spectrum="thermal"):
    return crop_face(image, spectrum, CROP).astype(float)


def write_tiff(file, pixels, rng):
    orientation, options = choose(rng, *STORED_PIXELS), {"photometric": "rgb" if pixels.ndim == 3 else "minisblack"}
    pixels = STORED_PIXELS[orientation](pixels)
    if pixels.ndim == 3 and rng.random() < 0.5:
        pixels, options["planarconfig"] = np.moveaxis(pixels, 2, 0), "separate"
    elif pixels.ndim == 2 and pixels.dtype.kind == "u" and rng.random() < 0.5:
        pixels, options["photometric"] = ~pixels, "miniswhite"
    tifffile.imwrite(
        file := file.with_suffix(".tif"),
        pixels,
        byteorder=choose(rng, "<", ">"),
        compression=choose(rng, None, "zlib", "lzw", "packbits"),
        tile=choose(rng, None, (32, 32)),
        extratags=[(274, "H", 1, orientation)],
        **options,
    )
    return file


def encode_pixels(file, pixels, rng):
    """Return `pixels` as an array, or as a file in a lossless format that can hold their dtype."""
    suffixes = ["array", ".tif", ".tif"] + [".png", ".pnm"] * (pixels.dtype in (np.uint8, np.uint16))
    if (suffix := choose(rng, *suffixes)) == "array":
        return pixels
    if suffix == ".tif":
        return write_tiff(file, pixels, rng)
    cv2.imwrite(str(file := file.with_suffix(suffix)), pixels[..., ::-1] if pixels.ndim == 3 else pixels)
    return file


def encode_thermal(scene, rng):
    if (kind := rng.integers(4)) == 0:
        colors = choose(rng, *palettes.get_candidate_palettes("auto")).rgb.round().astype(np.uint8)
        return colors[scene]
    if kind == 1:
        pixels = scene
    elif kind == 2:
        pixels = (scene * rng.integers(2, 20) + rng.integers(20_000)).astype(choose(rng, np.uint16, np.int16, np.int32))
        pixels = pixels.byteswap() if pixels.dtype == np.uint16 and rng.random() < 0.5 else pixels
    else:
        pixels = (scene / 16 + 20).astype(choose(rng, np.float16, np.float32, np.float64))
    return choose(rng, pixels, np.dstack([pixels] * 3))


def encode_visible(scene, rng):
    return choose(
        rng,
        scene,
        scene.astype(np.uint16) * 257,
        (scene * (4095 / 255)).round().astype(np.uint16),
        (scene / 255).astype(np.float32),
        scene.astype(np.float64),
    )


@pytest.mark.parametrize("spectrum", ["thermal", "visible"])
@pytest.mark.parametrize("seed", range(3))
def test_any_encoding_gives_the_same_crop(draw, tmp_path, spectrum, seed):
    rng = np.random.default_rng(seed)
    scene = np.asarray(draw(seed, seed, thermal=spectrum == "thermal", size=rng.integers(64, 100))[0])
    encode_scene = encode_thermal if spectrum == "thermal" else encode_visible
    sources = [encode_pixels(tmp_path / str(index), encode_scene(scene, rng), rng) for index in range(25)]
    expected, *crops = next(iter_crop_batches([scene, *sources], spectrum, CROP, Camera(), 32)).astype(float)
    assert np.abs(crops - expected).mean(axis=(1, 2, 3)).max() < 1


@pytest.mark.parametrize("border_width", [1, 12])
@pytest.mark.parametrize(
    ("dtype", "offset", "fill_value"),
    [
        ("f4", 20, -9999),
        ("f4", 15, 0),
        ("f8", 290, np.finfo("f8").min),
        ("i2", 2000, -32768),
        ("u2", 20_000, 0),
        ("u2", 20_000, 65535),
        ("u1", 100, 0),
    ],
)
def test_a_no_data_border_is_missing(draw, tmp_path, dtype, offset, fill_value, border_width):
    pixels = (np.asarray(draw(1, thermal=True)[0]) / (16 if dtype[0] == "f" else 2) + offset).astype(dtype)
    with_nan = pixels.astype(np.float32)
    pixels[:, :border_width], with_nan[:, :border_width] = fill_value, np.nan
    tifffile.imwrite(tmp_path / "border.tif", pixels)
    crop = compute_crop(decode_image(tmp_path / "border.tif"))
    np.testing.assert_array_equal(crop, compute_crop(Image.fromarray(with_nan)))
    assert not crop[:, :border_width].any() and np.ptp(crop[:, border_width + 1 :]) == 255


def test_a_clipped_background_is_not_missing(draw):
    clipped = Image.fromarray(np.asarray(draw(1, thermal=True)[0]).clip(60))
    assert np.isfinite(convert_to_intensity(clipped, "thermal", Camera())).all()


def test_a_tiff_may_declare_its_no_data_value(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[1, 2], [3, 4]], "i2"), extratags=[(42113, "s", 0, "3")])
    np.testing.assert_array_equal(decode_image(tmp_path / "a.tif"), [[1, 2], [np.nan, 4]])


@pytest.mark.parametrize(("width", "height", "row_count"), [(160, 120, 2), (80, 60, 3), (320, 256, 2)])
@pytest.mark.parametrize("is_header", [False, True])
def test_telemetry_rows_are_removed(draw, tmp_path, width, height, row_count, is_header):
    rng = np.random.default_rng(0)
    counts = 29_500 + 5 * np.asarray(draw(1, thermal=True)[0].resize((width, height)), np.uint16)
    telemetry = (rng.integers(65536, size=(row_count, width)) * (rng.random((row_count, width)) < 0.3)).astype("u2")
    Image.fromarray(np.vstack([telemetry, counts] if is_header else [counts, telemetry])).save(tmp_path / "frame.png")
    expected = np.vstack([np.full(telemetry.shape, np.nan), counts]) if is_header else counts
    np.testing.assert_array_equal(decode_image(tmp_path / "frame.png"), expected)
    np.testing.assert_array_equal(convert_array(np.asarray(Image.open(tmp_path / "frame.png")).T), expected.T)


def test_a_scene_with_the_size_of_a_telemetry_frame_is_unchanged(draw):
    counts = 29_500 + 5 * np.asarray(draw(1, thermal=True)[0].resize((160, 122)), np.uint16)
    np.testing.assert_array_equal(convert_array(counts), counts)


@pytest.mark.parametrize("gain", [0.2, 1, 7, 200])
@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_16_bit_png_is_read_in_either_byte_order(draw, tmp_path, gain, is_swapped):
    counts = (13_100 + gain * np.asarray(draw(1, thermal=True)[0], float)).astype(np.uint16)
    Image.fromarray(counts.byteswap() if is_swapped else counts).save(tmp_path / "raw.png")
    np.testing.assert_array_equal(decode_image(tmp_path / "raw.png"), counts)


@pytest.mark.parametrize(("magic", "channel_count"), [("P2", 1), ("P3", 3), ("P5", 1), ("P6", 3)])
@pytest.mark.parametrize("max_value", [16383, 65535])
def test_a_netpbm_file_keeps_its_counts(tmp_path, magic, channel_count, max_value):
    counts = 8000 + np.arange(12).reshape(3, 4)
    samples = counts.repeat(channel_count)
    body = samples.astype(">u2").tobytes() if magic > "P4" else " ".join(map(str, samples)).encode() + b"\n"
    (tmp_path / "a.pnm").write_bytes(f"{magic}\n# comment\n4 3\n{max_value}\n".encode() + body)
    np.testing.assert_array_equal(decode_image(tmp_path / "a.pnm"), counts)


@pytest.mark.parametrize(("full_scale", "highlight"), [(1, 1.0001), (1, 1.2), (1, 9), (255, 270.5)])
@pytest.mark.parametrize("channels", [slice(None), 1])
def test_a_float_photograph_may_exceed_its_full_scale(draw, full_scale, highlight, channels):
    scene = np.array(draw(1, thermal=False)[0])[..., channels]
    pixels = scene * (full_scale / 255) + 0.001
    scene[:3, :3], pixels[:3, :3] = 255, highlight
    expected = compute_crop(Image.fromarray(scene), "visible")
    np.testing.assert_array_equal(compute_crop(convert_array(pixels), "visible"), expected)


def test_a_standardized_photograph_is_rejected(draw):
    with pytest.raises(crossface.CrossfaceError, match=r"negative pixel values.*without standardization"):
        convert_array(np.asarray(draw(1, thermal=False)[0]) / 127.5 - 1)


@pytest.mark.parametrize("spectrum", ["thermal", "visible"])
def test_16_bit_alpha_equals_8_bit_alpha(draw, tmp_path, spectrum):
    pixels = np.array(draw(1, thermal=spectrum == "thermal")[0].convert("RGBA"))
    pixels[:, :9] = 255, 255, 255, 0
    cv2.imwrite(str(tmp_path / "alpha.png"), 257 * pixels[..., [2, 1, 0, 3]].astype(np.uint16))
    expected = compute_crop(Image.fromarray(pixels), spectrum)
    np.testing.assert_allclose(compute_crop(decode_image(tmp_path / "alpha.png"), spectrum), expected, atol=1)
