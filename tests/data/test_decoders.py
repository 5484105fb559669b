import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from crossface.data.decoding.decoders import decode_plain_png
from crossface.data.decoding.images import ImageError, decode_image, normalize_pillow_image


@pytest.fixture(params=[((260, 300), np.uint8), ((260, 300), np.uint16), ((260, 300, 3), np.uint8)], ids=str)
def png_file(request, tmp_path):
    shape, dtype = request.param
    pixels = np.random.default_rng(0).integers(0, 9, shape).cumsum(1).astype(dtype)
    Image.fromarray(pixels).save(file := tmp_path / "frame.png", compress_level=1)
    return file


def test_a_plain_png_has_the_pixels_that_pillow_reads(png_file):
    with Image.open(png_file) as image:
        assert decode_plain_png(png_file, image)
        actual, expected = decode_image(png_file), normalize_pillow_image(image)
        assert (actual.mode, actual.size, actual.tobytes()) == (expected.mode, expected.size, expected.tobytes())


def test_an_orientation_after_the_pixels_is_applied(png_file):
    exif, data = Image.Exif(), png_file.read_bytes()
    exif[ExifTags.Base.Orientation] = 6
    chunk = b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0")
    length, checksum = (struct.pack(">I", value) for value in (len(chunk) - 4, zlib.crc32(chunk)))
    png_file.write_bytes(data[:-12] + length + chunk + checksum + data[-12:])
    assert decode_image(png_file).size == (260, 300)


def test_a_truncated_png_is_refused(png_file):
    png_file.write_bytes(png_file.read_bytes()[:-2000])
    with pytest.raises(ImageError, match="truncated"):
        decode_image(png_file)
