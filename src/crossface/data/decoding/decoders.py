"""Decoders for the files that Pillow reads slowly, or truncates, rejects or misreads for their bit depth.

The whole range of a thermal face may lie in the low 8 bits of a sample.
"""

from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags

from crossface.data.decoding.image_errors import check_pixel_count

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # classic and BigTIFF, in both byte orders
TIFF_PHOTOMETRICS = (tifffile.PHOTOMETRIC.MINISWHITE, tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PLAIN_PNG_CHUNKS = (b"IHDR", b"IDAT", b"IEND", b"pHYs", b"tIME", b"sRGB", b"gAMA", b"cHRM", b"bKGD")
MIN_FAST_PNG_PIXEL_COUNT = 2**16


class DecodedPixels(NamedTuple):
    """(height, width[, channels]) `pixels` as gray or RGB with optional alpha, and their EXIF `orientation`."""

    pixels: NDArray[Any]
    orientation: int


def decode_tiff(file: Path) -> DecodedPixels | None:
    """Decode the first full-resolution page of a TIFF, as `decode_tiff_page` does."""
    with tifffile.TiffFile(file) as tiff:
        pages = (page for page in tiff.pages if isinstance(page, tifffile.TiffPage) and not page.is_reduced)
        return decode_tiff_page(next(pages, tiff.pages.first))


def decode_tiff_page(page: tifffile.TiffPage) -> DecodedPixels | None:
    """Decode a gray or RGB `page` whose samples are signed or have over 8 bits, with NaN for GDAL's no-data value.

    Returns:
        The pixels, or None if the page is one for Pillow.
    """
    is_plain = np.max(page.bitspersample) <= 8 and page.sampleformat == tifffile.SAMPLEFORMAT.UINT
    if is_plain or page.photometric not in TIFF_PHOTOMETRICS:
        return None
    check_pixel_count(max(page.imagewidth * page.imagelength, page.size / 4))
    pixels = page.asarray(squeeze=False, maxworkers=1)  # (planes, depth, height, width, interleaved samples)
    pixels = np.moveaxis(pixels[:, 0], 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    if "GDAL_NODATA" in page.tags and (is_missing := pixels == page.nodata).any():
        pixels = np.where(is_missing, np.nan, pixels)
    # Without the tag, tifffile reports MinIsWhite, but cameras that omit it write counts.
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags:
        gray = pixels[..., 0]
        white = max(np.nanmax(gray), 1) if page.dtype is None or page.dtype.kind == "f" else 2**page.bitspersample - 1
        pixels[..., 0] = ~gray if gray.dtype.kind == "i" else white - gray
    return DecodedPixels(pixels, int(page.tags.valueof("Orientation", 1)))


def decode_plain_png(file: Path, image: Any) -> DecodedPixels | None:
    """Decode a large gray or RGB PNG without metadata with libspng, which is up to twice as fast as Pillow.

    Args:
        file: The image file.
        image: `file` as opened by Pillow, not yet loaded.

    Returns:
        The pixels, or None for any other file, including a damaged one, which Pillow may still read.
    """
    is_plain = image.format == "PNG" and image.tile and image.tile[0].args in ("L", "I;16B", "RGB")
    if not is_plain or image.width * image.height < MIN_FAST_PNG_PIXEL_COUNT:
        return None
    data, offset = Path(file).read_bytes(), len(PNG_SIGNATURE)
    while offset < len(data):  # an orientation may follow the pixels, where Pillow has not yet read it
        if data[offset + 4 : offset + 8] not in PLAIN_PNG_CHUNKS:
            return None
        offset += int.from_bytes(data[offset : offset + 4]) + 12  # with the length, the type and the checksum
    from imagecodecs import SpngError, spng_decode

    try:
        return DecodedPixels(spng_decode(data), 1)
    except SpngError:
        return None


def decode_with_opencv(file: Path, image: Any) -> DecodedPixels | None:
    """Decode a PNG with several 16-bit channels, or a PGM or PPM with over 8 bits.

    Args:
        file: The image file.
        image: `file` as opened by Pillow, not yet loaded.

    Returns:
        The pixels, or None if `file` is any other kind of file.

    Raises:
        ValueError: If the file is corrupt.
    """
    arguments: Any = image.tile[0].args if image.format in ("PNG", "PPM") and image.tile else ""
    if image.format == "PPM":  # the arguments are a raw mode, or a raw mode and the maximum value
        is_supported = image.mode == "I" or (image.mode == "RGB" and arguments != "RGB" and arguments[1] > 255)
    else:
        is_supported = ";16" in arguments and not image.mode.startswith("I")
    if not is_supported:
        return None
    if (pixels := cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError(f"OpenCV cannot decode {file}")
    if pixels.ndim == 3:
        pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    return DecodedPixels(pixels, image.getexif().get(ExifTags.Base.Orientation, 1))
