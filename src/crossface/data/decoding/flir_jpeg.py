"""FLIR's radiometric JPEGs, which store temperatures, and often a photograph, beside a rendered picture."""

from contextlib import suppress
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from crossface.data.decoding.flir_records import (
    PHOTO_RECORD,
    THERMAL_RECORD,
    FlirRecords,
    build_radiometric_image,
    read_records,
)
from crossface.data.decoding.image_errors import ImageError, translate_errors
from crossface.data.decoding.registration import find_view
from crossface.data.spectra import VISIBLE

SEGMENT_MAGIC = b"FLIR\0"  # followed by a version byte, the segment's index and the last segment's index
MAX_RESIDUAL = 0.3  # of `find_view`, for a picture that shows the array


def decode_flir_jpeg(picture: Image.Image, spectrum: str | None) -> Image.Image | None:
    """Decode the data in the FLIR segments of a JPEG, and apply its EXIF orientation.

    Args:
        picture: An image from `Image.open`, which has already parsed its segments.
        spectrum: `visible` selects the embedded photograph, and any other value the temperatures.

    Returns:
        Degrees Celsius, resampled to the pixels of `picture`; or the photograph, at its own size. None if `picture`
        itself is the image: it has no temperatures, or it is the photograph that `spectrum` selects.

    Raises:
        ImageError: If the picture does not show the temperatures, or there is no photograph.
    """
    if (records := _read_segments(picture)) is None or THERMAL_RECORD not in records.spans:
        return None
    celsius = records.decode_temperatures()
    view, residual = find_view(celsius, picture)
    if spectrum == VISIBLE:
        image = _select_photo(records, picture, residual)
    elif residual <= MAX_RESIDUAL:
        image = build_radiometric_image(view.resample(celsius, picture.size))
    else:
        raise ImageError(
            "The FLIR JPEG's picture does not show its temperatures (it is a photograph, blended or edited), so "
            "coordinates in the two cannot be matched",
            "Save it in the camera's thermal or MSX mode, or export its temperatures as CSV or TIFF.",
        )
    if image is not None:
        image.getexif()[ExifTags.Base.Orientation] = picture.getexif().get(ExifTags.Base.Orientation, 1)
        ImageOps.exif_transpose(image, in_place=True)
    return image


def has_embedded_photo(file: str) -> bool:
    """Return whether `file` is a FLIR JPEG that holds a photograph, and so an image of each of two spectra."""
    with suppress(ImageError), translate_errors("image", ""), Image.open(file) as picture:
        return (records := _read_segments(picture)) is not None and PHOTO_RECORD in records.spans
    return False


def _read_segments(picture: Image.Image) -> FlirRecords | None:
    segments = [data for name, data in getattr(picture, "applist", ()) if name == "APP1" and data[:5] == SEGMENT_MAGIC]
    if not segments:
        return None
    segments.sort(key=lambda data: data[6])
    if [data[6] for data in segments] != list(range(segments[0][7] + 1)):
        raise ValueError("A FLIR segment is missing or repeated")
    return read_records(BytesIO(b"".join(data[8:] for data in segments)))


def _select_photo(records: FlirRecords, picture: Image.Image, thermal_residual: float) -> Image.Image | None:
    """Return the embedded photograph, or None if `picture` is a photograph, so that its coordinates still apply."""
    if PHOTO_RECORD not in records.spans:
        if thermal_residual > MAX_RESIDUAL:
            return None
        raise ImageError(
            "The FLIR JPEG is given as visible, but is a thermal image with no embedded photograph",
            "Give it as thermal, or use the separate photograph that the camera saved.",
        )
    photo = records.decode_photo()
    _, photo_residual = find_view(np.asarray(photo.convert("F")), picture)
    return None if photo_residual < min(thermal_residual, MAX_RESIDUAL) else photo
