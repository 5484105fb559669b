"""Image decoding that preserves a thermal camera's bit depth."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import ExifTags, Image, ImageOps

from crossface.data.decoding.decoders import (
    TIFF_SIGNATURES,
    DecodedPixels,
    decode_plain_png,
    decode_tiff,
    decode_with_opencv,
)
from crossface.data.decoding.extras import require_extra
from crossface.data.decoding.flir_jpeg import decode_flir_jpeg
from crossface.data.decoding.flir_records import build_radiometric_image, iter_containers
from crossface.data.decoding.grids import GRID_SUFFIXES, read_grid
from crossface.data.decoding.image_errors import ImageError, check_pixel_count, translate_errors
from crossface.data.decoding.image_errors import add_error_context as add_error_context
from crossface.data.decoding.image_formats import VENDOR_FORMATS
from crossface.data.decoding.raw_frames import correct_byte_order, remove_telemetry
from crossface.data.decoding.video_formats import is_video

HEIF_SIGNATURES = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")  # from the fifth byte; AVIF shares the last two
FULL_SCALES = (1, 255, 1023, 4095, 16383, 65535)
MAX_OVERSHOOT = 1.5  # resampling and sharpening take float pixels up to this multiple of their full scale
MAX_HIGHLIGHT = 4  # float pixels whose 99th percentile is at most this have a full scale of 1


def decode_image(file: Path, spectrum: str | None = None) -> Image.Image:
    """Decode `file` and apply its EXIF orientation.

    Args:
        file: An image file, a grid of numbers, or a FLIR radiometric file.
        spectrum: Selects the image of a FLIR JPEG: its photograph for `visible`, and otherwise its temperatures.

    Returns:
        The image. If it has more than 8 bits per sample, it is as `convert_array` returns it.

    Raises:
        ImageError: If `file` is unreadable, corrupt, in an unknown format, larger than `MAX_PIXEL_COUNT`, or a video.
        CrossfaceError: If its format needs an extra that is not installed.
    """
    if is_video(file := Path(file)):
        raise ImageError("The file is a video or a multi-page TIFF, where one image is needed", "Export one frame.")
    if (suffix := file.suffix.lower()) in VENDOR_FORMATS:
        raise ImageError(
            f"{VENDOR_FORMATS[suffix]} {suffix} files cannot be read",
            "Export the temperatures as CSV or TIFF with the camera's software.",
        )
    with translate_errors("image", "Copy it again, export it as PNG or TIFF, or leave it out."):
        if suffix in GRID_SUFFIXES:
            check_pixel_count((grid := read_grid(file)).size / 3)
            return convert_array(np.array(grid))
        with file.open("rb") as stream:
            if suffix == ".fff":
                return build_radiometric_image(next(iter_containers(stream)).decode_temperatures())
            header = stream.read(64)
        if header.startswith(TIFF_SIGNATURES) and (decoded := decode_tiff(file)):
            return convert_decoded_pixels(decoded)
        if header.startswith(HEIF_SIGNATURES, 4) and b"avif" not in header:
            require_extra("heif")
            from pillow_heif import register_heif_opener

            register_heif_opener()  # libheif applies the rotation, and the plug-in resets the EXIF tag
        with Image.open(file) as image:
            check_pixel_count(image.width * image.height)
            if embedded_image := decode_flir_jpeg(image, spectrum):
                return embedded_image
            if decoded := decode_with_opencv(file, image) or decode_plain_png(file, image):
                return convert_decoded_pixels(decoded)
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return normalize_pillow_image(image)


def normalize_pillow_image(image: Image.Image) -> Image.Image:
    """Return a loaded, upright `image` as `decode_image` does: through `convert_array` if it has over 8 bits."""
    return convert_array(np.asarray(image)) if is_high_bit_depth(image) else image


def convert_decoded_pixels(decoded: DecodedPixels) -> Image.Image:
    """Return the upright image of `decoded`, as `convert_array` converts it."""
    image = convert_array(decoded.pixels)
    image.getexif()[ExifTags.Base.Orientation] = decoded.orientation
    ImageOps.exif_transpose(image, in_place=True)
    return image


def is_high_bit_depth(image: Image.Image) -> bool:
    """Return whether `image` has one of Pillow's integer (`I`) or float (`F`) modes, with over 8 bits per pixel."""
    return image.mode.startswith(("I", "F"))


def convert_array(pixels: ArrayLike) -> Image.Image:
    """Convert an array to a Pillow image.

    Args:
        pixels: (height, width) or (height, width, 1 to 4) integers or floats: grayscale or RGB, with optional alpha.

    Returns:
        For uint8, an image with the same channels. For other dtypes, 8-bit RGB or, if the color channels are equal, a
        float32 image in the right byte order, without telemetry rows, and with NaN where it is transparent.

    Raises:
        ImageError: If `pixels` is empty, has another shape or dtype, or is standardized color.
    """
    array = np.asarray(pixels)
    has_image_shape = array.size and array.ndim >= 2 and array.shape[2:] in ((), (1,), (2,), (3,), (4,))
    if not has_image_shape or array.dtype.kind not in "uif":
        raise ImageError(
            f"An array of {array.dtype} with the shape {array.shape} is no image",
            "Pass (height, width) or (height, width, 3) numbers.",
        )
    array = np.atleast_3d(array)
    if array.dtype == np.uint8:
        return Image.fromarray(array if array.shape[2] > 1 else array[..., 0])
    colors, alpha = np.split(array, [3 if array.shape[2] > 2 else 1], axis=2)
    is_transparent = alpha[..., 0] < alpha.max() / 2 if alpha.size else np.zeros((1, 1), bool)
    if not all(np.array_equal(colors[..., 0], other, equal_nan=True) for other in np.moveaxis(colors[..., 1:], 2, 0)):
        return Image.fromarray(convert_to_uint8(colors) * ~is_transparent[..., None])
    gray = colors[..., 0]
    if gray.dtype.kind == "u" and gray.itemsize == 2:
        gray = correct_byte_order(gray)
    with np.errstate(over="ignore"):  # float64's extremes, as no-data values, become infinite
        levels = gray.astype(np.float32)
    if alpha.size:
        levels[is_transparent] = np.nan
    return Image.fromarray(remove_telemetry(levels))


def convert_to_uint8(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale the `pixels` of a photograph to uint8. NaN becomes 0.

    White is the smallest of `FULL_SCALES` that covers the pixels, or else their maximum. Fractional values may exceed
    it, by `MAX_OVERSHOOT` or `MAX_HIGHLIGHT`, and are then clipped.

    Raises:
        ImageError: If many pixels are negative, as after standardization, so that black is unknown.
    """
    pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    maximum, sample = float(pixels.max()), pixels[:: max(len(pixels) // 64, 1)]
    if ((sample < -0.1 * abs(maximum)) & (sample != sample.min())).mean() > 0.05:  # the minimum may be a no-data value
        raise ImageError(
            "The photograph has negative pixel values, so its black level is unknown",
            "Pass it without standardization, from 0 to 1 or from 0 to 255.",
        )
    white = maximum
    if maximum > 1 and (sample != sample.round()).any():
        white = 1 if np.percentile(sample, 99) <= MAX_HIGHLIGHT else maximum / MAX_OVERSHOOT
    full_scale = next((scale for scale in FULL_SCALES if white <= scale), maximum)
    return (pixels.clip(0, full_scale) * (255 / full_scale)).round().astype(np.uint8)
