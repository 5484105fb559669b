"""FLIR's radiometric JPEGs and sequences, built here from a simulated face and the format's layout."""

import struct
from io import BytesIO
from unittest.mock import MagicMock

import imagecodecs
import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from PIL import Image, ImageDraw

from crossface.data.checks.duplicates import label_duplicates
from crossface.data.decoding.images import ImageError, decode_image
from crossface.data.decoding.video import open_video
from crossface.data.decoding.video_formats import is_video
from crossface.data.faces.alignment import CropConfig
from crossface.data.image_sources import iter_crop_batches
from crossface.data.thermal.intensity import Camera

PLANCK_R1, PLANCK_B, PLANCK_F, PLANCK_O, PLANCK_R2 = 16000, 1430, 1, -3000, 0.02
PICTURE_SIZE = (256, 192)


@pytest.fixture(scope="module")
def celsius(draw, frame):
    """(96, 128) temperatures, with a face in the box (32, 10, 96, 74)."""
    return 20 + np.roll(np.asarray(frame(draw(1, thermal=True)[0])), 12, axis=1) / 16


@pytest.fixture(scope="module")
def photo(draw, frame):
    return frame(draw(1, thermal=False)[0]).resize((320, 240))


def encode_image(image, image_format, **options):
    image.save(buffer := BytesIO(), image_format, **options)
    return buffer.getvalue()


def build_container(celsius=None, *, encoding="raw", order=">", record_order="<", photo_data=None, time=0):
    """A black body at distance 0, so that Planck's law alone relates counts to temperatures."""
    calibration = bytearray(1200)
    struct.pack_into(f"{record_order}H", calibration, 0, 2)
    struct.pack_into(f"{record_order}8f", calibration, 0x20, 1, 0, 293, 293, 293, 1, 0, 0.5)
    struct.pack_into(f"{record_order}3f", calibration, 0x58, PLANCK_R1, PLANCK_B, PLANCK_F)
    struct.pack_into(f"{record_order}if", calibration, 0x308, PLANCK_O, PLANCK_R2)
    struct.pack_into(f"{record_order}2I", calibration, 0x384, *divmod(round(time * 1000), 1000))
    records = {0x20: bytes(calibration)}
    if celsius is not None:
        radiance = PLANCK_R1 / (PLANCK_R2 * (np.exp(PLANCK_B / (celsius + 273.15)) - PLANCK_F))
        counts = (radiance - PLANCK_O).round().astype(np.uint16)
        data = {
            "raw": lambda: counts.astype(f"{record_order}u2").tobytes(),
            "png": lambda: encode_image(Image.fromarray(counts.byteswap()), "PNG"),
            "unswapped_png": lambda: encode_image(Image.fromarray(counts), "PNG"),
            "jpeg_ls": lambda: b"\xff\xd8\xff\xf7" + imagecodecs.jpegls_encode(counts).split(b"\xff\xf7", 1)[1],
        }[encoding]()
        records[0x01] = struct.pack(f"{record_order}3H26x", 2, *counts.shape[::-1]) + data
    if photo_data:
        records[0x0E] = struct.pack("<H30x", 3) + photo_data
    container, offset = struct.pack(f"{order}20s3I32x", b"FFF", 100, 64, len(records)), 64 + 32 * len(records)
    for record_type, record in records.items():
        container += struct.pack(f"{order}H10x2I12x", record_type, offset, len(record))
        offset += len(record)
    return container + b"".join(records.values())


def render_picture(celsius, box=None, palette="inferno"):
    levels = np.asarray(Image.fromarray(celsius.astype(np.float32)).resize(PICTURE_SIZE, Image.BILINEAR, box))
    picture = Image.fromarray(colormaps[palette]((levels - 20) / 16, bytes=True)[..., :3])
    ImageDraw.Draw(picture).rectangle((244, 20, 252, 170), "white")
    ImageDraw.Draw(picture).text((4, 176), "LOGO 36.1", "white")
    return picture, levels


def write_jpeg(file, picture, container, orientation=1, omitted_index=None):
    exif = Image.Exif()
    exif[0x0112] = orientation
    chunks = [container[start : start + 9000] for start in range(0, len(container), 9000)]
    segments = [
        struct.pack(">HH5s3B", 0xFFE1, len(chunk) + 10, b"FLIR", 1, index, len(chunks) - 1) + chunk
        for index, chunk in enumerate(chunks)
        if index != omitted_index
    ]
    data = encode_image(picture, "JPEG", exif=exif.tobytes(), quality=90)
    file.write_bytes(data[:2] + b"".join(segments) + data[2:])
    return file


@pytest.mark.parametrize(
    "options",
    [{}, {"encoding": "png"}, {"encoding": "unswapped_png"}, {"order": "<"}, {"record_order": ">"}],
    ids=str,
)
def test_jpeg_gives_temperatures_at_the_picture_size(tmp_path, celsius, options):
    picture, expected = render_picture(celsius)
    image = decode_image(write_jpeg(tmp_path / "a.jpg", picture, build_container(celsius, **options)))
    np.testing.assert_allclose(image, expected, atol=0.02)


@pytest.mark.parametrize("box", [(24, 18, 104, 78), (32, 24, 96, 72), (28, 15, 108, 75)])
@pytest.mark.parametrize("palette", ["inferno", "jet", "gray_r"])
def test_zoomed_picture_gives_the_temperatures_of_its_own_pixels(tmp_path, celsius, box, palette):
    picture, expected = render_picture(celsius, box, palette)
    image = decode_image(write_jpeg(tmp_path / "a.jpg", picture, build_container(celsius)))
    assert np.abs(np.asarray(image) - expected).mean() < 0.15  # a shift of one sensor pixel gives more


def test_picture_in_picture_gives_the_whole_array(tmp_path, celsius, photo):
    rendering, expected = render_picture(celsius)
    picture = photo.resize(PICTURE_SIZE)
    picture.paste(rendering.crop((56, 40, 200, 152)), (56, 40))
    image = decode_image(write_jpeg(tmp_path / "a.jpg", picture, build_container(celsius)))
    np.testing.assert_allclose(image, expected, atol=0.02)


@pytest.mark.parametrize("orientation", [1, 6])
def test_rotated_jpeg_is_upright(tmp_path, celsius, orientation):
    """With orientation 1, an editor has rotated the picture and left the array as it was."""
    picture, expected = render_picture(celsius)
    picture = picture if orientation == 1 else picture.transpose(Image.ROTATE_90)
    file = write_jpeg(tmp_path / "a.jpg", picture, build_container(np.rot90(celsius)), orientation)
    np.testing.assert_allclose(decode_image(file), expected, atol=0.02)


def test_box_drawn_on_a_black_hot_picture_gives_the_white_hot_crop(tmp_path, celsius):
    picture, levels = render_picture(celsius, palette="gray_r")
    file = write_jpeg(tmp_path / "a.jpg", picture, build_container(celsius))
    config = CropConfig(size=64, margin=0, grey=False)
    actual, expected = (
        next(iter_crop_batches([source], "thermal", config, Camera(black_hot=black_hot), 1, boxes=[[64, 20, 192, 148]]))
        for source, black_hot in ((file, True), (levels, False))
    )
    np.testing.assert_allclose(actual, expected, atol=2)


def test_unrelated_picture_is_rejected(tmp_path, celsius):
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 255, (12, 16, 3), np.uint8)).resize(PICTURE_SIZE)
    with pytest.raises(ImageError, match="does not show its temperatures"):
        decode_image(write_jpeg(tmp_path / "a.jpg", picture, build_container(celsius)))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_visible_spectrum_selects_the_embedded_photograph(tmp_path, celsius, photo, image_format):
    stored = photo if image_format == "JPEG" else Image.merge("RGB", photo.convert("YCbCr").split())
    container = build_container(celsius, photo_data=encode_image(stored, image_format, quality=95))
    file = write_jpeg(tmp_path / "a.jpg", render_picture(celsius)[0], container)
    assert np.abs(np.asarray(decode_image(file, "visible"), int) - photo).mean() < 2


def test_copies_of_one_jpeg_in_two_spectra_are_not_duplicates(tmp_path, celsius, photo):
    container = build_container(celsius, photo_data=encode_image(photo, "JPEG"))
    files = [str(write_jpeg(tmp_path / f"{name}.jpg", render_picture(celsius)[0], container)) for name in "abc"]
    table = pd.DataFrame({"file": files, "spectrum": ["visible", "thermal", "visible"], "split": "test", "subject": ""})
    crops = np.random.default_rng(0).integers(0, 255, (3, 64, 64, 3), np.uint8)
    labels = label_duplicates(table, MagicMock(rows=np.arange(3), __getitem__=lambda _, rows: crops[rows]))
    assert labels[0] == labels[2] != labels[1]


def test_visible_picture_keeps_its_own_pixels(tmp_path, celsius, photo):
    container = build_container(celsius, photo_data=encode_image(photo, "JPEG"))
    file = write_jpeg(tmp_path / "a.jpg", photo.resize(PICTURE_SIZE), container)
    np.testing.assert_array_equal(decode_image(file, "visible"), Image.open(file))


def test_visible_spectrum_without_a_photograph_is_rejected(tmp_path, celsius):
    with pytest.raises(ImageError, match="no embedded photograph"):
        decode_image(write_jpeg(tmp_path / "a.jpg", render_picture(celsius)[0], build_container(celsius)), "visible")


def test_jpeg_without_a_thermal_record_is_an_ordinary_image(tmp_path, photo):
    file = write_jpeg(tmp_path / "a.jpg", photo, build_container())
    np.testing.assert_array_equal(decode_image(file), Image.open(file))


@pytest.mark.parametrize("fault", ["first_segment", "last_segment", "truncated", "header", "calibration", "pixels"])
def test_corrupt_segments_never_give_the_picture(tmp_path, celsius, fault):
    container = bytearray(build_container(celsius, encoding="png" if fault == "pixels" else "raw"))
    zeroed = {"header": slice(0, 4), "calibration": slice(140, 1000), "pixels": slice(-200, -190)}.get(fault, slice(0))
    container[zeroed] = bytes(len(container[zeroed]))
    file = write_jpeg(
        tmp_path / "a.jpg",
        render_picture(celsius)[0],
        bytes(container[:-10] if fault == "truncated" else container),
        omitted_index={"first_segment": 0, "last_segment": 2}.get(fault),
    )
    with pytest.raises(ImageError, match="truncated, corrupt"):
        decode_image(file)


def test_fff_file_is_one_image(tmp_path, celsius):
    (file := tmp_path / "a.fff").write_bytes(build_container(celsius))
    np.testing.assert_allclose(decode_image(file), celsius, atol=0.02)


@pytest.mark.parametrize(
    ("name", "encoding", "stored_times", "expected_times"),
    [("a.seq", "raw", [9.5, 10, 11], [0, 0.5, 1.5]), ("a.CSQ", "jpeg_ls", [0, 0, 0], [0, 0.1, 0.2])],
)
def test_sequence_is_a_video(tmp_path, celsius, name, encoding, stored_times, expected_times):
    containers = [
        build_container(celsius + index, encoding=encoding, order="<", time=time)
        for index, time in enumerate(stored_times)
    ]
    (file := tmp_path / name).write_bytes(bytes(3).join(containers))
    assert is_video(file)
    with open_video(file) as video:
        frames = list(video.iter_frames())
    assert [frame.time for frame in frames] == pytest.approx(expected_times)
    np.testing.assert_allclose([frame.image for frame in frames], [celsius, celsius + 1, celsius + 2], atol=0.02)


def test_unreadable_sequences_are_rejected_by_cause(tmp_path, celsius):
    for data, message in (((build_container(celsius) * 2)[:-9], "truncated"), (b"AFF\0" * 50, "not in FLIR's FFF")):
        (file := tmp_path / "a.seq").write_bytes(data)
        with pytest.raises(ImageError, match=message), open_video(file):
            pass


def test_fluke_file_is_rejected_by_name(tmp_path):
    (file := tmp_path / "a.IS2").write_bytes(b"PK")
    with pytest.raises(ImageError, match=r"Fluke \.is2 files cannot be read\. Export"):
        decode_image(file)
