"""Selection of a video's frames: no blank or frozen ones, and a bounded number of the best and most varied."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from crossface.data.decoding.images import ImageError, decode_image, is_high_bit_depth
from crossface.data.decoding.video import Frame, Video, open_video
from crossface.data.decoding.video_formats import is_video

MAX_FRAME_COUNT = 12  # kept for one clip
THUMBNAIL_SIDE, PATCH_SIDE = 48, 48
MIN_STRUCTURE_TO_NOISE, MIN_STRUCTURE_LEVELS = 1.5, 3
MAX_FROZEN_CHANGE = 0.015  # of a smoothed image's range, at any of its pixels
HALF_QUALITY_SHARPNESS = 0.1

Pixels = NDArray[np.float32]
type ProgressCallback = Callable[[float, float | None], object]  # from the seconds read and the video's duration


class Candidate(NamedTuple):
    """A sampled `frame` that is not blank, its gray `thumbnail`, and whether it repeats an earlier one."""

    frame: Frame
    thumbnail: Pixels
    is_frozen: bool


def iter_candidates(
    video: Video, interval: float | Callable[[Frame], float], on_progress: ProgressCallback | None = None
) -> Iterator[Candidate]:
    """Yield the frames of `video.iter_frames(interval)`, except blank ones, such as those of a closed shutter.

    A frame is frozen if it equals the last one that was not, up to noise, with no blank frame between them.
    """
    reference = None
    for frame in video.iter_frames(interval):
        if on_progress:
            on_progress(frame.time, video.duration)
        smoothed, noise = _smooth_image(frame.image)
        thumbnail = np.asarray(cv2.resize(smoothed, (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA), np.float32)
        if _is_blank(thumbnail, noise, frame.image):
            reference = None
            continue
        is_frozen = reference is not None and _is_same_image(smoothed, reference, noise)
        reference = reference if is_frozen else smoothed
        yield Candidate(frame, thumbnail, is_frozen)


def decode_sample_image(file: Path, frame_index: int = -1, spectrum: str | None = None) -> Image.Image:
    """Decode an image `file`, or one frame of a video: that at `frame_index`, or by default an early one with content.

    Raises:
        ImageError: If `file` cannot be decoded, or has no such frame.
    """
    if not is_video(file):
        return decode_image(file, spectrum)
    with open_video(file) as video:
        if frame_index >= 0:
            return next(video.read_frames([frame_index])).image
        for candidate in iter_candidates(video, (video.duration or 0) / 100):
            return candidate.frame.image
    raise ImageError("Every frame of the video is blank", "Leave it out.")


def _is_same_image(first: Pixels, second: Pixels, noise: float) -> bool:
    tolerance = max(MAX_FROZEN_CHANGE * np.ptp(first), min(2 * noise, 3 * MAX_FROZEN_CHANGE * np.ptp(first)))
    return first.shape == second.shape and bool(np.abs(first - second).max() <= tolerance)


def _smooth_image(image: Image.Image) -> tuple[Pixels, float]:
    """Return a small gray copy of `image` without bad pixels, and about the standard deviation of its pixel noise."""
    stride = max(min(image.size) // (3 * THUMBNAIL_SIDE), 1)
    gray = image if is_high_bit_depth(image) else image.convert("L")
    pixels = np.asarray(gray)[::stride, ::stride].astype(np.float32)
    if not (is_valid := np.isfinite(pixels)).all():
        pixels[~is_valid] = np.median(pixels[is_valid]) if is_valid.any() else 0
    noise = float(np.median(np.abs(np.diff(pixels[::4], append=0))))
    return np.asarray(cv2.blur(cv2.medianBlur(pixels, 3), (3, 3)), np.float32), noise


def _is_blank(thumbnail: Pixels, noise: float, image: Image.Image) -> bool:
    """Return whether `thumbnail` is a quadratic surface, as vignetting gives, up to `noise` and rounding."""
    thumbnail = thumbnail[2:-2, 2:-2]  # smoothing bends the surface at its border
    y, x = np.indices(thumbnail.shape).reshape(2, -1) / THUMBNAIL_SIDE
    terms, levels = np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y]), thumbnail.ravel().astype(float)
    structure = np.abs(levels - terms @ np.linalg.lstsq(terms, levels)[0]).max()
    has_integer_levels = not is_high_bit_depth(image) or np.abs(levels).max() > 1000
    rounding = MIN_STRUCTURE_LEVELS if has_integer_levels else 1e-4 * np.abs(levels).max()
    return bool(structure <= max(MIN_STRUCTURE_TO_NOISE * noise, rounding))


def extract_patch(image: Image.Image, box: NDArray[np.float64]) -> Pixels:
    """Return the (4,) `box` of an 8-bit `image`, clipped to it, as a gray square with zero mean and unit variance."""
    x1, y1, x2, y2 = box.clip(0, [*image.size, *image.size]).tolist()
    resized = image.resize((PATCH_SIDE, PATCH_SIDE), Image.Resampling.BILINEAR, (x1, y1, x2, y2))
    patch = np.asarray(resized.convert("L"), np.float32)
    return (patch - patch.mean()) / (patch.std() or 1)


def compute_sharpness(patch: Pixels) -> float:
    """Return the sharpness of a result of `extract_patch`, in [0, 1), from the amplitude of its fine detail."""
    detail = float((cv2.GaussianBlur(patch, (0, 0), 0.6) - cv2.GaussianBlur(patch, (0, 0), 1.5)).std())
    return detail**2 / (detail**2 + HALF_QUALITY_SHARPNESS**2)


class FrameSelector[Item]:
    """Keeps at most `max_count` items of a stream. When it is full, it drops a near-duplicate of low quality.

    Attributes:
        items: The kept items, in the order in which they were added.
    """

    def __init__(self, max_count: int) -> None:
        self.items: list[Item] = []
        self._max_count = max_count
        self._patches = np.empty((0, PATCH_SIDE**2), np.float32)
        self._qualities = np.empty(0)

    def add_item(self, item: Item, patch: Pixels, quality: float) -> None:
        """Offer `item`, whose appearance is `patch`, from `extract_patch`, and whose `quality` is positive."""
        self.items.append(item)
        self._patches, self._qualities = np.vstack([self._patches, patch.ravel()]), np.r_[self._qualities, quality]
        squared_distances = (2 - 2 * self._patches @ self._patches.T / patch.size).clip(0)
        np.fill_diagonal(squared_distances, np.inf)
        distances = np.sqrt(squared_distances.min(axis=1))
        is_duplicate = distances <= MAX_FROZEN_CHANGE
        if is_duplicate.any() or len(self.items) > self._max_count:
            index = int(np.argmin(np.where(is_duplicate, -1 / self._qualities, self._qualities * np.sqrt(distances))))
            del self.items[index]
            self._patches, self._qualities = np.delete(self._patches, index, 0), np.delete(self._qualities, index)
