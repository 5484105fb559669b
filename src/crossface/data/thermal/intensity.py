"""Conversion of decoded pixels to 8-bit RGB (visible) or to one intensity channel (infrared)."""

import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, field_validator

from crossface.data.decoding.flir_records import IS_RADIOMETRIC
from crossface.data.decoding.image_errors import DoubtfulImageError
from crossface.data.decoding.images import convert_to_uint8, is_high_bit_depth
from crossface.data.decoding.raw_frames import find_no_data_values
from crossface.data.spectra import THERMAL
from crossface.data.thermal import palettes
from crossface.data.thermal.polarity_scores import score_polarity
from crossface.runtime.files import get_file_signature
from crossface.validation import ConfigModel

NORMALIZATION_PERCENTILES = (1, 99)
BAD_PIXEL_CONTRAST = 0.3  # a hot or dead pixel is this fraction of the range above or below all its neighbors
NEIGHBOR_KERNEL = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)
MISSING_LEVEL = np.float32(-1e30)
FACE_GRID_SIDE = 64
# The logits by which a face may seem inverted, or a photograph. Very tight crops reach the first.
MAX_INVERSION_MARGIN, MAX_PHOTOGRAPH_MARGIN = 1.5, 4

Box = tuple[int, int, int, int]
Levels = NDArray[np.float32]
Percentiles = tuple[float, float]


class Camera(ConfigModel):
    """The encoding of a dataset's thermal images: the `data.*` keys of these names in `conf/frames.yaml`.

    `usual_black_hot` has no key: `select_camera` infers it for 8-bit images, if `black_hot` is None.
    """

    palette: str = palettes.AUTO
    black_hot: bool | None = None
    check_faces: bool = True
    usual_black_hot: bool = Field(default=False, exclude_if=lambda value: not value)

    @field_validator("palette")
    @classmethod
    def _resolve_palette(cls, palette: str) -> str:
        if palettes.is_self_contained(name := palette.lower()):
            return name
        palettes.get_candidate_palettes(file := str(Path(palette).expanduser()))
        return str(Path(file).absolute())

    def apply_overrides(self, palette: str | None, black_hot: bool | None) -> Camera:
        """Return a copy with the given `palette` and `black_hot`. None keeps the current value."""
        return Camera(
            palette=str(palette or self.palette),
            black_hot=self.black_hot if black_hot is None else black_hot,
            check_faces=self.check_faces,
            usual_black_hot=self.usual_black_hot,
        )

    def get_palette_signature(self) -> object:
        """Return the file signature of the color bar image, for cache keys, or None if `palette` is not a file."""
        return None if palettes.is_self_contained(self.palette) else get_file_signature(self.palette)

    def make_portable(self) -> Camera:
        """Return a copy in which a color bar's path is replaced by its hex color stops."""
        return self.apply_overrides(palettes.serialize_palette(self.palette), None)

    @staticmethod
    def deserialize(fields: dict[str, Any]) -> Camera:
        """Build a camera from the `fields` stored in a model file.

        Raises:
            KeyError: If `palette` is a path, because a model file must not cause another file to be read.
        """
        if not palettes.is_self_contained(dict(fields).get("palette", palettes.AUTO)):
            raise KeyError("palette")
        return Camera(**{"black_hot": False, **fields})  # a model without this field read every image as white-hot


DEFAULT_CAMERA = Camera()


def convert_to_rgb(frame: Image.Image, box: Box | None = None) -> Image.Image:
    """Return `frame`, or its region `box` (x1, y1, x2, y2), as 8-bit RGB. Transparent and no-data pixels are black.

    Raises:
        ImageError: If `frame` has many negative values.
    """
    image = frame
    if is_high_bit_depth(frame):
        pixels = np.asarray(frame)
        image = Image.fromarray(convert_to_uint8(np.where(np.isin(pixels, find_no_data_values(pixels)), 0, pixels)))
    image = image.crop(box) if box else image
    is_transparent = _find_transparent_pixels(image)
    if image.mode != "RGB":
        image = image.convert("RGBA" if image.has_transparency_data else "RGB").convert("RGB")
    return image if is_transparent is None else Image.fromarray(np.asarray(image) * ~is_transparent[..., None])


def convert_to_intensity(
    frame: Image.Image, spectrum: str, camera: Camera, box: Box | None = None, face_box: Box | None = None
) -> Levels:
    """Convert an infrared frame to intensity levels, and repair its bad pixels.

    Args:
        frame: The decoded image.
        spectrum: `thermal` or `nir`.
        camera: Palette and polarity, which apply to `thermal` only.
        box: The region to convert, as x1, y1, x2, y2. None converts the whole frame.
        face_box: The region of `frame` whose face must agree with the polarity, unless `camera` states it.

    Returns:
        (height, width) float32 levels that increase with temperature. NaN marks a missing value.

    Raises:
        ImageError: If the palette is unknown or ambiguous, or the face seems inverted or a photograph.
    """
    image, fit, no_data_values = frame.crop(box) if box else frame, None, []
    is_gray = is_single_channel(frame)
    if not is_gray and spectrum == THERMAL:
        fit = palettes.identify_palette(convert_to_rgb(image), camera.palette, frame)
    if not fit:
        no_data_values = find_no_data_values(np.asarray(frame if is_gray else frame.convert("L")))

    def compute_levels(region: Image.Image) -> Levels:
        if is_gray:
            levels = np.array(region, dtype=np.float32)  # Pillow's own conversions clip at 255
        else:
            rgb = convert_to_rgb(region)
            levels = fit.compute_levels(rgb) if fit else np.array(rgb.convert("F"))
        for value in no_data_values:
            levels[(levels if is_gray else levels.round()) == value] = np.nan
        if (is_transparent := _find_transparent_pixels(region)) is not None:
            levels[is_transparent] = np.nan
        return levels

    black_hot = spectrum == THERMAL and not frame.info.get(IS_RADIOMETRIC) and camera.black_hot
    if black_hot is None and (not fit or fit.palette.name):
        black_hot = camera.usual_black_hot and not is_high_bit_depth(frame)
        if face_box:
            _check_polarity(compute_levels(sample_face(frame, face_box)), black_hot)
    levels = compute_levels(image)
    return repair_bad_pixels(-levels if black_hot else levels)


def is_single_channel(frame: Image.Image) -> bool:
    """Return whether `frame` has one channel of levels, and so no colors."""
    return is_high_bit_depth(frame) or frame.mode == "L"


def sample_face(frame: Image.Image, face_box: Box) -> Image.Image:
    """Return a square grid of the pixels of `frame` within `face_box` (x1, y1, x2, y2), without interpolation."""
    return frame.resize((FACE_GRID_SIDE, FACE_GRID_SIDE), Image.Resampling.NEAREST, face_box)


def _check_polarity(face_levels: Levels, black_hot: bool) -> None:
    white, black, photograph = score_polarity(-face_levels if black_hot else face_levels)
    if black - white > MAX_INVERSION_MARGIN or photograph - max(white, black) > MAX_PHOTOGRAPH_MARGIN:
        raise DoubtfulImageError(
            f"The face does not look {'black' if black_hot else 'white'}-hot like the camera's, so it may be inverted, "
            "before a hot background, or a photograph",
            "Check its spectrum. If it is thermal, set data.black_hot=true or data.black_hot=false.",
        )


def _find_transparent_pixels(image: Image.Image) -> NDArray[np.bool_] | None:
    """Return the mask of pixels with alpha < 128, or None if that is none or all (an unfilled alpha channel)."""
    if not image.has_transparency_data or is_high_bit_depth(image):
        return None
    is_transparent = np.asarray(image.convert("RGBA").getchannel("A")) < 128
    return is_transparent if is_transparent.any() and not is_transparent.all() else None


def repair_bad_pixels(levels: Levels) -> Levels:
    """Return (height, width) `levels` with each bad pixel replaced by its 3 x 3 median.

    A pixel is bad if it is an isolated outlier (`BAD_PIXEL_CONTRAST`), is not finite, or lies outside the image's
    percentile range by more than that range's width, which also catches pairs and lines. It is NaN in the result if
    most of its neighborhood is missing.
    """
    has_missing = not (is_finite := np.isfinite(levels)).all()
    levels = np.where(is_finite, levels, MISSING_LEVEL) if has_missing else levels.copy()
    median = np.asarray(cv2.medianBlur(levels, 3), np.float32)
    low, high = map(float, compute_percentile_range(median[::4, ::4], median[::4, ::4] != MISSING_LEVEL))
    span = high - low
    contrast = cv2.dilate(levels, NEIGHBOR_KERNEL)
    cv2.subtract(levels, contrast, contrast)
    cv2.max(contrast, cv2.subtract(cv2.erode(levels, NEIGHBOR_KERNEL), levels), contrast)
    is_bad = (contrast > BAD_PIXEL_CONTRAST * span) | (levels > high + span) | (levels < low - span)
    np.copyto(levels, median, where=is_bad)
    if has_missing:
        levels[levels == MISSING_LEVEL] = np.nan
    return levels


def normalize_intensity(levels: Levels, percentiles: Percentiles = NORMALIZATION_PERCENTILES) -> NDArray[np.uint8]:
    """Scale (height, width) `levels` to uint8, with their two `percentiles` at 0 and 255. NaN becomes 0."""
    is_valid = np.isfinite(levels)
    low, high = compute_percentile_range(levels, is_valid, percentiles)
    scaled = (np.where(is_valid, levels, low) - low) * (255 / ((high - low) or 1))
    return scaled.clip(0, 255).round().astype(np.uint8)


def compute_percentile_range(
    levels: Levels, is_valid: NDArray[np.bool_], percentiles: Percentiles = NORMALIZATION_PERCENTILES
) -> tuple[float, float]:
    """Return `np.percentile(levels[is_valid], percentiles)`, faster, or (0, 0) if none is valid."""
    sorted_levels = np.sort(levels if is_valid.all() else levels[is_valid], axis=None)
    if not len(sorted_levels):
        return 0, 0
    positions = np.multiply(percentiles, (len(sorted_levels) - 1) / 100)
    indices = sorted(rounding(position) for position in positions for rounding in (math.floor, math.ceil))
    low, high = np.interp(positions, indices, sorted_levels[indices])
    return low, high
