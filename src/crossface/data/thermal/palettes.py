"""False color: identify a thermal image's palette, and map its colors back to intensity levels."""

import re
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from crossface.data.decoding.image_errors import ImageError, add_error_context
from crossface.data.decoding.images import decode_image
from crossface.errors import CrossfaceError
from crossface.runtime.files import get_file_signature

# Thermal cameras' palettes, as evenly spaced hex color stops from cold to hot. They vary slightly by manufacturer.
CAMERA_PALETTES = {
    "iron": "00000a 0a0070 38008f 64009b 91009c b30196 c81088 d92a60 e64616 "
    "ef6004 f47a00 fa9400 feb400 fecf04 ffe531 fff49a fffff6",
    "rainbow": "01034a 001c6a 003d99 0058c8 0070df 088eae 40aa3f 90c607 d2d602 "
    "eecf08 fcb012 ff7c21 fb263a f71b51 fa646f ffb099 ffe9d0",
    "rainbow_hc": "000000 ea00e9 00009b 00e7e7 004f00 e5e800 7a0000 da2d2d fcf7f7",
    "arctic": "000097 0002e4 0a3aff 1b98ff 2cf5fb 40d7d7 529f9f 636767 "
    "956444 c86322 fb6301 ff9700 ffd200 ffe85f fff9cf",
    "lava": "000000 2144a3 0068a5 007b97 008d86 79317a b01d45 cf1525 ff3721 ff5e00 ffa500 ffd900 ffffff",
}
# The iron variant in ISSAI's FLIR T540 frames. Each stop is at the level where `iron` above has the same luma.
PALE_IRON = (
    "010514 080b46 260f71 46138a 651797 811a9a a72189 c93067 dc404f "
    "ed5736 f97128 fc8d24 fcae28 fdc72e fde146 f8f797 f1ffff"
)
MATPLOTLIB_COLORMAPS = (
    *("afmhot", "coolwarm", "gnuplot2", "hot", "inferno", "jet", "magma"),
    *("nipy_spectral", "plasma", "rainbow", "turbo", "viridis"),
)
OPENCV_COLORMAPS = {"jet": cv2.COLORMAP_JET, "rainbow": cv2.COLORMAP_RAINBOW}
NAMES = tuple(sorted({*CAMERA_PALETTES, *MATPLOTLIB_COLORMAPS, *OPENCV_COLORMAPS}))
AUTO, LUMINANCE = "auto", "luminance"
HEX_STOPS_PATTERN = re.compile(r"[0-9a-f]{6}( [0-9a-f]{6})+")  # a serialized palette, as above

# JPEG blurs the two chroma channels, so luma has four times their weight. All distances below are in this space.
RGB_TO_YCBCR = np.array([[4 * 0.299, 4 * 0.587, 4 * 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32).T
SAMPLE_GRID_SIZE = 20  # pixels per side
MAX_DISTANCE = 40  # distances are clipped to this, which limits the influence of logos, labels and edges
# A palette fits if the mean clipped distance is below both the chroma scatter plus FIT_TOLERANCE, and MAX_FIT_ERROR.
FIT_TOLERANCE, MAX_FIT_ERROR = 4, 16
TIE_TOLERANCE = 2  # palettes whose fit errors differ by less are tied
MAX_MONOTONIC_SCATTER = 12  # below this chroma scatter, each luma has one color, so luma can serve as the level
MIN_AGREEMENT = 0.9  # the correlation between the levels of two tied palettes, below which an image is ambiguous
MAX_BGR_ERROR_RATIO = 0.7  # an image is in BGR order if that reduces its fit error to this fraction
MIN_COLOR_FRACTION = 0.25  # of the pixels that are neither black nor white; with fewer colored ones, an image is gray
MIN_CHROMA = 4  # the chroma below which a pixel is gray

Floats = NDArray[np.float32]
Colors = NDArray[np.uint8]


class Palette:
    """A 256-color palette, interpolated linearly through (n, 3) RGB `stops` from cold to hot.

    Attributes:
        name: One of `NAMES`, or "" for a palette that the user gives.
        rgb: (256, 3) colors, by level.
        distance_matrix: (256, 4) rows of -2c and |c|^2 for each color c. Multiplied by a point (p, 1), it gives the
            squared distances from p, less |p|^2.
    """

    def __init__(self, stops: ArrayLike, name: str = "") -> None:
        self.name = name
        rgb = np.asarray(stops, dtype=float)
        positions = np.linspace(0, len(rgb) - 1, 256)
        self.rgb = np.column_stack([np.interp(positions, np.arange(len(rgb)), channel) for channel in rgb.T])
        points = self.rgb.astype(np.float32) @ RGB_TO_YCBCR
        self.distance_matrix = np.column_stack([-2 * points, np.square(points).sum(axis=1)])

    @cached_property
    def _level_lookup(self) -> NDArray[np.uint16]:
        """Level + 1 for each 24-bit color seen so far, or else 0. Untouched memory pages are never allocated."""
        return np.zeros(2**24, np.uint16)

    def compute_levels(self, image: Image.Image) -> Floats:
        """Return the (height, width) float32 levels of the palette colors nearest to the pixels of an RGB `image`."""
        codes = np.frombuffer(image.tobytes("raw", "RGBX"), "<u4") & 0xFFFFFF
        lookup = self._level_lookup  # read once: two threads may each create a table on first access
        levels = lookup.take(codes)
        if len(unseen := np.flatnonzero(levels == 0)):
            unseen_codes = np.unique(codes[unseen]).astype("<u4")
            for start in range(0, len(unseen_codes), 512):
                block = unseen_codes[start : start + 512]
                points = block.view(np.uint8).reshape(-1, 4)[:, :3] @ RGB_TO_YCBCR
                lookup[block] = (_append_ones(points) @ self.distance_matrix.T).argmin(axis=1) + 1
            levels[unseen] = lookup.take(codes[unseen])
        return np.subtract(levels, 1, dtype=np.float32).reshape(image.height, image.width)


class PaletteFit(NamedTuple):
    """A `palette`, its mean clipped distance from an image's colors (`error`), and whether these are in BGR order."""

    palette: Palette
    error: float
    is_bgr: bool

    def compute_levels(self, image: Image.Image) -> Floats:
        """Return the (height, width) float32 levels of an RGB-mode `image`, from 0 to 255."""
        return self.palette.compute_levels(Image.merge("RGB", image.split()[::-1]) if self.is_bgr else image)


def identify_palette(image: Image.Image, palette: str, frame: Image.Image) -> PaletteFit | None:
    """Select the palette and channel order that best fit `image`.

    Args:
        image: An RGB-mode image: all or part of `frame`.
        palette: `luminance`, or a value that selects the candidates; see `get_candidate_palettes`.
        frame: The whole frame, which is used to break ties.

    Returns:
        The fit, or None if luminance is the level: with `luminance`, in a grayscale image, or in an unknown palette
        with one color for each luma.

    Raises:
        ImageError: If `palette` is `auto` and no candidate fits, if palettes that give different levels fit equally
            well, or if the colors are those of a built-in palette and not those of `palette`.
    """
    if palette == LUMINANCE or not len(colors := sample_colors(image)):
        return None
    fits, known_fits = rank_palettes(colors, palette), []
    if palette != AUTO and fits[0].error >= MAX_FIT_ERROR:
        known_fits = rank_palettes(colors, AUTO)
    if known_fits and is_close_fit(known_fits[0], colors) and 2 * known_fits[0].error < fits[0].error:
        name = known_fits[0].palette.name
        raise ImageError(
            f"The colors of the thermal image are those of {name}, not of the configured palette",
            f"Set data.palette={name}, or data.palette={AUTO}.",
        )
    if palette != AUTO or is_close_fit(fits[0], colors):
        return _break_tie([fit for fit in fits if fit.error < fits[0].error + TIE_TOLERANCE], colors, frame)
    if compute_chroma_scatter(colors) < MAX_MONOTONIC_SCATTER:
        return None
    raise ImageError(
        "The colors of the thermal image fit no known palette",
        "Check its spectrum, or set data.palette to an image of the camera's color bar, or to `luminance`.",
    )


def rank_palettes(colors: Colors, palette: str) -> list[PaletteFit]:
    """Return the four best fits to (n, 3) `colors` among the candidates of `palette`, by ascending error.

    OpenCV's arrays are in BGR order, as are files that it writes from RGB arrays. The fits have that order if a
    palette then matches closely, and much better than any does in RGB order.
    """
    candidates = get_candidate_palettes(palette)
    subset = colors[:: max(len(colors) // 40, 1)]

    def rank(is_bgr: bool, coarse_errors: Floats) -> list[PaletteFit]:
        best = [candidates[index] for index in coarse_errors.argsort()[:4]]
        errors = _compute_fit_errors(best, colors, is_bgr)
        return [PaletteFit(best[index], float(errors[index]), is_bgr) for index in errors.argsort(kind="stable")]

    fits = rank(False, _compute_fit_errors(candidates, subset, False))
    if fits[0].error > 1 and (bgr_errors := _compute_fit_errors(candidates, subset, True)).min() < fits[0].error:
        bgr_fits = rank(True, bgr_errors)
        if bgr_fits[0].error < MAX_BGR_ERROR_RATIO * fits[0].error and is_close_fit(bgr_fits[0], colors):
            return bgr_fits
    return fits


def is_close_fit(fit: PaletteFit, colors: Colors) -> bool:
    """Return whether the error of `fit` is no more than the noise in (n, 3) `colors` explains."""
    if not FIT_TOLERANCE <= fit.error < MAX_FIT_ERROR:
        return fit.error < FIT_TOLERANCE
    return fit.error < compute_chroma_scatter(colors[:, ::-1] if fit.is_bgr else colors) + FIT_TOLERANCE


def _break_tie(fits: list[PaletteFit], colors: Colors, frame: Image.Image) -> PaletteFit:
    """Select one of `fits` by the colors of the whole `frame`. For example, jet's hot end is hot's cold end, reversed.

    Raises:
        ImageError: If palettes remain tied, and give different levels to (n, 3) `colors`.
    """
    if len(fits) == 1:
        return fits[0]
    all_colors = np.vstack([colors, sample_colors(frame)])
    errors = _compute_fit_errors([fit.palette for fit in fits], all_colors, fits[0].is_bgr)
    best, *others = (fits[index] for index in errors.argsort() if errors[index] < errors.min() + TIE_TOLERANCE / 2)
    swatch = Image.fromarray(colors[None])
    for other in others:
        (variance, covariance), (_, other_variance) = np.cov([fit.compute_levels(swatch)[0] for fit in (best, other)])
        if covariance < MIN_AGREEMENT * np.sqrt(variance * other_variance) and best.palette.name != other.palette.name:
            names = sorted([best.palette.name, other.palette.name])
            raise ImageError(
                f"The colors of the thermal image fit both {' and '.join(names)}, which give different temperatures",
                f"Name the camera's palette, as in data.palette={names[0]}.",
            )
    return best


def sample_colors(image: Image.Image) -> Colors:
    """Return (n, 3) RGB colors on a grid over `image`, without gray pixels, which may be padding or labels.

    A grayscale image gives none, even with a colored logo or label (`MIN_COLOR_FRACTION`).
    """
    grid = image.resize((SAMPLE_GRID_SIZE, SAMPLE_GRID_SIZE), Image.Resampling.NEAREST).convert("RGB")
    colors = np.asarray(grid).reshape(-1, 3)
    points = colors @ RGB_TO_YCBCR
    is_colored = np.hypot(points[:, 1], points[:, 2]) >= MIN_CHROMA
    is_midtone = np.abs(points[:, 0] / 4 - 127.5) < 120  # many palettes end in black or white
    min_count = max(MIN_COLOR_FRACTION * (is_colored | is_midtone).sum(), SAMPLE_GRID_SIZE)
    return colors[is_colored] if is_colored.sum() >= min_count else colors[:0]


def _append_ones(points: Floats) -> Floats:
    """Return (n, 3) `points` as (n, 4) homogeneous coordinates, for `Palette.distance_matrix`."""
    return np.column_stack([points, np.ones(len(points), np.float32)])


def _compute_fit_errors(candidates: Sequence[Palette], colors: Colors, is_bgr: bool) -> Floats:
    """Return, for each of `candidates`, the mean clipped distance from (n, 3) `colors` to its nearest colors."""
    points = colors @ (RGB_TO_YCBCR[::-1] if is_bgr else RGB_TO_YCBCR)
    distances = _stack_distance_matrices(tuple(candidates)) @ np.ascontiguousarray(_append_ones(points).T)
    nearest = distances.reshape(-1, len(candidates), len(points)).min(axis=0)
    return np.sqrt((nearest + np.square(points).sum(axis=1)).clip(0, MAX_DISTANCE**2)).mean(axis=1)


@lru_cache
def _stack_distance_matrices(candidates: tuple[Palette, ...]) -> Floats:
    """Return the (256 * candidates, 4) rows of the distance matrices of `candidates`, ordered by level."""
    return np.stack([candidate.distance_matrix for candidate in candidates], axis=1).reshape(-1, 4)


def compute_chroma_scatter(colors: Colors) -> float:
    """Return the mean clipped chroma distance between those (n, 3) RGB `colors` that are adjacent in luma order."""
    points = colors @ RGB_TO_YCBCR
    distinct = points[np.unique(points[:, 0], return_index=True)[1]]
    steps = np.hypot(*np.diff(distinct[:, 1:], axis=0).T)
    return float(steps.clip(0, MAX_DISTANCE).mean()) if len(steps) else 0


def get_candidate_palettes(palette: str) -> Sequence[Palette]:
    """Return the palettes that a `data.palette` value allows.

    Args:
        palette: `auto` for all built-in palettes, one of `NAMES` for its variants, hex color stops, or the path of a
            color bar image.

    Raises:
        CrossfaceError: If `palette` is neither a name, nor hex stops, nor a readable image.
    """
    if palette in (AUTO, *NAMES):
        return [candidate for candidate in _load_builtin_palettes() if palette in (AUTO, candidate.name)]
    return [_parse_palette(serialize_palette(palette))]


def is_self_contained(palette: str) -> bool:
    """Return whether `palette` is a keyword, a name or hex color stops, and so not the path of a color bar image."""
    return palette in (AUTO, LUMINANCE, *NAMES) or bool(HEX_STOPS_PATTERN.fullmatch(palette))


def serialize_palette(palette: str) -> str:
    """Return `palette` in a self-contained form: the path of a color bar image becomes hex color stops.

    Raises:
        CrossfaceError: If `palette` is neither self-contained nor a readable image.
    """
    if is_self_contained(palette):
        return palette
    if not (file_signature := get_file_signature(palette)):
        raise CrossfaceError(
            f"The palette must be {AUTO}, {LUMINANCE}, the path of a color bar image, or one of {', '.join(NAMES)} "
            f"(got {palette!r})."
        )
    return _read_color_bar(Path(palette), file_signature)


@cache
def _parse_palette(colors: str) -> Palette:
    return Palette(_parse_hex_colors(colors))


@cache
def _load_builtin_palettes() -> list[Palette]:
    """Return the named palettes. Camera palettes come in both full range and limited video range (16 to 235)."""
    from matplotlib import colormaps  # slow to import, and only false color needs it

    ramp = np.arange(256, dtype=np.uint8)
    cameras = {name: _parse_hex_colors(stops) for name, stops in CAMERA_PALETTES.items()}
    colors: list[tuple[str, ArrayLike]] = [
        *cameras.items(),
        ("iron", _parse_hex_colors(PALE_IRON)),
        *((name, 16 + stops * (219 / 255)) for name, stops in cameras.items()),
        *((name, colormaps[name](ramp, bytes=True)[:, :3]) for name in MATPLOTLIB_COLORMAPS),
        *((name, cv2.applyColorMap(ramp, code).reshape(-1, 3)[:, ::-1]) for name, code in OPENCV_COLORMAPS.items()),
    ]
    return [Palette(stops, name) for name, stops in colors]


def _parse_hex_colors(stops: str) -> NDArray[np.uint8]:
    return np.frombuffer(bytes.fromhex(stops), np.uint8).reshape(-1, 3)


@cache
def _read_color_bar(file: Path, file_signature: object) -> str:
    """Return the hex stops of the color bar in `file`, whose cold end is at the left (if wide) or the bottom."""
    with add_error_context(file):
        bar = np.asarray(decode_image(file).convert("RGB"))
    stops = np.median(bar if bar.shape[1] > bar.shape[0] else np.rot90(bar, -1), axis=0)
    return stops.round().astype(np.uint8).tobytes().hex(" ", 3)
