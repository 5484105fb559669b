"""Rejection of visible and near-infrared images that are thermal, and of infrared ones that are color photographs."""

import numpy as np
from PIL import Image

from crossface.data.decoding.image_errors import DoubtfulImageError
from crossface.data.decoding.images import is_high_bit_depth
from crossface.data.decoding.raw_frames import find_no_data_values
from crossface.data.faces.face_scores import PRESENCE, score_face
from crossface.data.spectra import THERMAL, VISIBLE
from crossface.data.thermal import palettes
from crossface.data.thermal.intensity import (
    Box,
    Camera,
    Levels,
    compute_percentile_range,
    convert_to_rgb,
    is_single_channel,
    normalize_intensity,
    sample_face,
)
from crossface.data.thermal.polarity_scores import BLACK_HOT, PHOTOGRAPH, WHITE_HOT, score_polarity

SKIN_HUES = (-5, 45)  # degrees from red towards yellow, for every skin tone
SKIN_SATURATIONS = (0.1, 0.7)
MIN_SKIN_FRACTION = 0.6  # of a photographed face's center
MIN_PHOTOGRAPH_SCATTER = 1.5  # below this chroma scatter, colors are a function of luma, as in a sepia palette
MAX_TINT_ERROR = 8  # the fit error up to which skin colors are a palette's
MIN_PALETTE_CHROMA = 30
MIN_HUE_SPREAD = 0.03  # the circular variance of a false-color face's hues; colored light gives a face one hue
MIN_RADIOMETRIC_RATIO = 0.4  # of a face's darkest level to its brightest, which shadows keep low in a photograph
# The logit margin over a photograph that shows a thermal face: alone, and with false colors or radiometric levels.
MIN_MARGIN, MIN_SUPPORTED_MARGIN = 4, -2
MIN_PRESENCE_LOGIT = -5  # an image without a face scores as thermal too, and is left to the face checks
HINT = "Declare it as thermal."


def check_spectrum(frame: Image.Image, spectrum: str, camera: Camera, face_box: Box) -> None:
    """Check that a face can have been recorded in `spectrum`. `convert_to_intensity` checks a gray thermal one.

    Args:
        frame: The decoded image.
        spectrum: `visible`, `thermal` or `nir`.
        camera: With `palette=luminance`, an infrared image may have any colors.
        face_box: The face and its margin within `frame`, as x1, y1, x2, y2.

    Raises:
        DoubtfulImageError: If an infrared image is a color photograph, a visible or near-infrared one is in false
            color, or a visible one is a gray thermal image.
    """
    if spectrum != VISIBLE and (is_single_channel(frame) or camera.palette == palettes.LUMINANCE):
        return
    face = sample_face(frame, face_box)
    if is_single_channel(frame) or not len(colors := palettes.sample_colors(face := convert_to_rgb(face))):
        if spectrum == VISIBLE and _has_thermal_levels(face, frame):
            raise DoubtfulImageError("The image is declared as visible, but has the levels of a thermal face", HINT)
    elif spectrum != THERMAL and (name := _find_palette_name(face, colors)):
        raise DoubtfulImageError(
            f"The image is declared as {spectrum}, but has the false colors of the {name} palette", HINT
        )
    elif (
        spectrum != VISIBLE and _is_skin(face) and not (_is_tinted(colors, camera) or _find_palette_name(face, colors))
    ):
        raise DoubtfulImageError(
            f"The image is declared as {spectrum}, but has the skin colors of a photograph",
            "Declare it as visible. If it is a tinted infrared image, set data.palette=luminance.",
        )


def _is_skin(face: Image.Image) -> bool:
    """Return whether the center of an RGB `face` mostly has the hue and saturation of skin."""
    middle = slice(face.width // 4, -face.width // 4, 2)
    red, green, blue = np.asarray(face, np.float32)[middle, middle].reshape(-1, 3).T
    chroma = (red - np.minimum(green, blue)).clip(1)
    hue, saturation = 60 * (green - blue) / chroma, chroma / red.clip(1)
    is_skin = (chroma > 2) & (hue > SKIN_HUES[0]) & (hue < SKIN_HUES[1])
    is_skin &= (saturation > SKIN_SATURATIONS[0]) & (saturation < SKIN_SATURATIONS[1])
    return bool(is_skin.mean() > MIN_SKIN_FRACTION)


def _is_tinted(colors: palettes.Colors, camera: Camera) -> bool:
    """Return whether (n, 3) `colors` are a function of their luma, or closely follow a palette of `camera`."""
    is_monochrome = palettes.compute_chroma_scatter(colors) < MIN_PHOTOGRAPH_SCATTER
    return is_monochrome or palettes.rank_palettes(colors, camera.palette)[0].error < MAX_TINT_ERROR


def _find_palette_name(face: Image.Image, colors: palettes.Colors) -> str:
    """Return the name of the built-in palette in which `face`, with the (n, 3) sampled `colors`, is thermal, or ""."""
    chroma = (colors @ palettes.RGB_TO_YCBCR)[:, 1:] @ [1, 1j]
    if np.abs(chroma).mean() < MIN_PALETTE_CHROMA or 1 - np.abs(np.sign(chroma).mean()) < MIN_HUE_SPREAD:
        return ""
    fit = palettes.rank_palettes(colors, palettes.AUTO)[0]
    min_margin = MIN_MARGIN if _is_skin(face) else MIN_SUPPORTED_MARGIN  # a backdrop alone may have a palette's colors
    is_thermal = fit.error < palettes.MAX_FIT_ERROR and _measure_thermal_margin(fit.compute_levels(face)) > min_margin
    return fit.palette.name if is_thermal else ""


def _has_thermal_levels(face: Image.Image, frame: Image.Image) -> bool:
    """Return whether `face`, which is sampled from a gray `frame`, is thermal."""
    levels = np.array(face.convert("F"))
    if is_high_bit_depth(frame):
        levels[np.isin(levels, find_no_data_values(np.asarray(frame)))] = np.nan
        low, high = compute_percentile_range(levels, np.isfinite(levels))
        if low > MIN_RADIOMETRIC_RATIO * high > 1:
            return _measure_thermal_margin(levels) > MIN_SUPPORTED_MARGIN
    if _measure_thermal_margin(levels) <= MIN_MARGIN:
        return False
    return bool(score_face(normalize_intensity(levels))[PRESENCE] > MIN_PRESENCE_LOGIT)


def _measure_thermal_margin(levels: Levels) -> float:
    logits = score_polarity(levels)
    return float(logits[[WHITE_HOT, BLACK_HOT]].max() - logits[PHOTOGRAPH])
