"""Rejection of images whose pixels contradict their declared spectrum."""

import numpy as np
from PIL import Image

from crossface.data.decoding.image_errors import DoubtfulImageError
from crossface.data.decoding.images import is_high_bit_depth
from crossface.data.decoding.raw_frames import find_no_data_values
from crossface.data.spectra import THERMAL, VISIBLE
from crossface.data.thermal import palettes
from crossface.data.thermal.face_levels import Box, get_middle, measure_face_levels, sample_face
from crossface.data.thermal.intensity import Camera

SKIN_HUES = (-5, 45)  # degrees from red towards yellow, for every skin tone
SKIN_SATURATIONS = (0.1, 0.7)
MIN_SKIN_FRACTION = 0.6  # of a photographed face's center
MIN_PHOTOGRAPH_SCATTER = 1.5  # below this chroma scatter, colors are a function of luma, as in a sepia palette
MAX_TINT_ERROR = 8  # the fit error up to which skin colors are a palette's
MIN_HUE_SPREAD = 0.03  # the circular variance of a false-color face's hues; colored light gives a face one hue
MIN_PALETTE_CHROMA, MAX_PALETTE_ERROR = 30, 22
# The ratio of a face region's darkest value to its brightest, which shadows keep low in a photograph. The lower ratio
# applies to a face that is brighter than its background.
MIN_RADIOMETRIC_RATIO, MIN_WARM_FACE_RATIO = 0.75, 0.4
# Fractions of the range, for a face that is uniformly bright, eyes included, on a dark background:
MIN_THERMAL_CENTER, MIN_THERMAL_CONTRAST, MAX_THERMAL_DETAIL = 0.75, 0.5, 0.1


def check_spectrum(frame: Image.Image, spectrum: str, camera: Camera, face_box: Box) -> None:
    """Check that a face can have been recorded in `spectrum`.

    Args:
        frame: The decoded image.
        spectrum: `visible`, `thermal` or `nir`.
        camera: With `palette=luminance`, an infrared image may have any colors.
        face_box: The face and its margin within `frame`, as x1, y1, x2, y2.

    Raises:
        DoubtfulImageError: If an infrared image is a color photograph, a visible or near-infrared one is in false
            color, or a visible one has the levels of a thermal image.
    """
    is_gray = is_high_bit_depth(frame) or frame.mode == "L"
    if spectrum != VISIBLE and (is_gray or camera.palette == palettes.LUMINANCE):
        return
    face = sample_face(frame, face_box)
    chroma = 0.0
    if not is_gray:
        face = face.convert("RGBA" if face.has_transparency_data else "RGB").convert("RGB")
        middle = get_middle(np.asarray(face))[::2, ::2]
        if (chroma := np.abs(np.diff(middle.astype(np.int16))).mean()) >= 1:
            _check_colors(face, middle, spectrum, camera)
    if spectrum == VISIBLE and chroma < 1 and (cause := _describe_thermal_levels(frame, face)):
        raise DoubtfulImageError(f"The image is declared as {spectrum}, but {cause}", "Declare it as thermal.")


def _check_colors(face: Image.Image, middle: palettes.Colors, spectrum: str, camera: Camera) -> None:
    is_skin = _is_skin(middle)
    if (spectrum == THERMAL and not is_skin) or not len(colors := palettes.sample_colors(face)):
        return
    if (name := _find_palette_name(colors, is_skin)) and spectrum != THERMAL and _follows_palette(middle, name):
        raise DoubtfulImageError(
            f"The image is declared as {spectrum}, but has the false colors of the {name} palette",
            "Declare it as thermal.",
        )
    if spectrum != VISIBLE and is_skin and not name and not _is_tinted(colors, camera):
        raise DoubtfulImageError(
            f"The image is declared as {spectrum}, but has the skin colors of a photograph",
            "Declare it as visible. If it is a tinted infrared image, set data.palette=luminance.",
        )


def _is_skin(pixels: palettes.Colors) -> bool:
    """Return whether most of the (height, width, 3) RGB `pixels` have the hue and saturation of skin."""
    red, green, blue = pixels.reshape(-1, 3).T.astype(np.float32)
    chroma = (red - np.minimum(green, blue)).clip(1)
    hue, saturation = 60 * (green - blue) / chroma, chroma / red.clip(1)
    is_skin = (chroma > 2) & (hue > SKIN_HUES[0]) & (hue < SKIN_HUES[1])
    is_skin &= (saturation > SKIN_SATURATIONS[0]) & (saturation < SKIN_SATURATIONS[1])
    return bool(is_skin.mean() > MIN_SKIN_FRACTION)


def _is_tinted(colors: palettes.Colors, camera: Camera) -> bool:
    """Return whether (n, 3) `colors` are a function of their luma, or closely follow a palette of `camera`."""
    return (
        palettes.compute_chroma_scatter(colors) < MIN_PHOTOGRAPH_SCATTER
        or palettes.rank_palettes(colors, camera.palette)[0].error < MAX_TINT_ERROR
    )


def _find_palette_name(colors: palettes.Colors, is_skin: bool) -> str:
    """Return the name of the built-in palette that a face's (n, 3) `colors` follow, or "".

    The fit must be closer if a photograph could have such colors: if the face `is_skin`, or has few hues.
    """
    chroma = (colors @ palettes.RGB_TO_YCBCR)[:, 1:] @ [1, 1j]
    hue_spread = 1 - np.abs((chroma / np.abs(chroma)).mean())
    if hue_spread < MIN_HUE_SPREAD or np.abs(chroma).mean() < MIN_PALETTE_CHROMA:
        return ""
    fit = palettes.rank_palettes(colors, palettes.AUTO)[0]
    if is_skin or hue_spread < 4 * MIN_HUE_SPREAD:
        return fit.palette.name if palettes.is_close_fit(fit, colors) else ""
    return fit.palette.name if fit.error < MAX_PALETTE_ERROR else ""


def _follows_palette(middle: palettes.Colors, name: str) -> bool:
    """Return whether the face itself has the colors of palette `name`. A photograph's backdrop alone may have them."""
    colors = middle.reshape(-1, 3)
    if np.ptp(colors, axis=1).mean() < MIN_PALETTE_CHROMA:
        return False
    return palettes.rank_palettes(colors, name)[0].error < (
        MAX_TINT_ERROR if _is_skin(middle) else palettes.MAX_FIT_ERROR
    )


def _describe_thermal_levels(frame: Image.Image, face: Image.Image) -> str:
    """Return why `face`, sampled from a grayscale `frame`, is no photograph, or "" if it may be one."""
    levels = np.array(face if is_high_bit_depth(face) else face.convert("L"), np.float32)
    if is_high_bit_depth(frame):
        levels[np.isin(levels, find_no_data_values(np.asarray(frame)))] = np.nan
    if (measured := measure_face_levels(levels)) is None:
        return ""
    min_ratio = MIN_WARM_FACE_RATIO if measured.contrast > 0.3 else MIN_RADIOMETRIC_RATIO
    if is_high_bit_depth(frame) and measured.low > min_ratio * measured.high > 1:
        return "has one channel of over 8 bits and no dark pixels, as temperatures do"
    if (
        measured.center_low > MIN_THERMAL_CENTER
        and measured.center < 0.97  # an overexposed photograph is uniform too
        and measured.contrast > MIN_THERMAL_CONTRAST
        and measured.dark_detail < MAX_THERMAL_DETAIL
    ):
        return "shows a uniformly bright gray face without dark eyes, as a thermal camera does"
    return ""
