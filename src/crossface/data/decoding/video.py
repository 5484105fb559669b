"""Videos, FLIR sequences, and TIFF and NumPy stacks as lazy streams of frames."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image, ImageOps

from crossface.data.decoding.decoders import decode_tiff_page
from crossface.data.decoding.extras import require_extra
from crossface.data.decoding.flir_records import build_radiometric_image, iter_containers
from crossface.data.decoding.grids import map_array
from crossface.data.decoding.image_errors import ImageError, translate_errors
from crossface.data.decoding.images import convert_array, convert_decoded_pixels
from crossface.data.decoding.video_formats import (
    FLIR_SEQUENCE_SUFFIXES,
    HINT,
    NOMINAL_FRAME_RATE,
    TIFF_SUFFIXES,
    FrameFilter,
    list_frame_pages,
)


@dataclass(frozen=True, eq=False)
class Frame:
    """One frame of a video.

    Attributes:
        index: Its zero-based position among all the video's frames.
        time: Its time in seconds from the start of the video.
        image: Its pixels, upright and square, in the form that `decode_image` returns.
    """

    index: int
    time: float
    image: Image.Image


@dataclass(frozen=True)
class Video:
    """An open video, from `open_video`. Its frames can be iterated once, in order.

    Attributes:
        duration: The length in seconds that the file states, or None.
        decode_frames: Yields the fields of each `Frame` that a filter selects.
    """

    duration: float | None
    decode_frames: Callable[[FrameFilter], Iterator[tuple[int, float, Image.Image]]]

    def iter_frames(self, interval: float | Callable[[Frame], float] = 0) -> Iterator[Frame]:
        """Yield frames about `interval` seconds apart, or every frame for 0. The others are not converted.

        `interval` may be a function of the first frame.

        Raises:
            ImageError: If the video is corrupt or, after its last frame, if it is truncated or empty.
        """
        last_time, seconds = -math.inf, 0.0

        def is_due(index: int, time: float, is_cheap: bool) -> bool:
            nonlocal last_time
            tolerance = -0.01 if is_cheap else 1  # the interval may double, to reach a keyframe
            if 0 <= time - last_time < seconds * (1 + tolerance):
                return False
            last_time = time
            return True

        for count, frame in enumerate(self._iter_checked_frames(is_due)):
            if not count:
                seconds = interval(frame) if callable(interval) else interval
            yield frame

    def read_frames(self, indices: Iterable[int]) -> Iterator[Frame]:
        """Yield the frames at `indices` in ascending order, in one pass that stops at the last of them.

        Raises:
            ImageError: If the video is corrupt, or has no frame at one of `indices`.
        """
        remaining = set(indices)
        frames = self._iter_checked_frames(lambda index, *_: index in remaining)
        while remaining:
            if (frame := next(frames, None)) is None:
                raise ImageError("The video has fewer frames than its frame index needs", "Indices start at 0.")
            remaining.remove(frame.index)
            yield frame

    def _iter_checked_frames(self, is_selected: FrameFilter) -> Iterator[Frame]:
        with translate_errors("video", HINT):
            yield from (Frame(*fields) for fields in self.decode_frames(is_selected))


@contextmanager
def open_video(file: Path) -> Iterator[Video]:
    """Open a file for which `is_video` is true. Its pixels are read frame by frame.

    Raises:
        ImageError: If `file` is unreadable, corrupt or has no video stream. `add_error_context` adds its name.
        CrossfaceError: If its format needs an extra that is not installed.

    Example:
        >>> with add_error_context(file), open_video(file) as video:
        ...     times = [frame.time for frame in video.iter_frames(interval=0.5)]
    """
    with ExitStack() as resources:
        with translate_errors("video", HINT):
            video = _open_format(Path(file), resources)
        yield video


def _open_format(file: Path, resources: ExitStack) -> Video:
    if (suffix := file.suffix.lower()) in TIFF_SUFFIXES:
        return _open_tiff_stack(file, resources)
    if suffix in FLIR_SEQUENCE_SUFFIXES:
        return _open_flir_sequence(file, resources)
    if suffix == ".npy":  # a map for each frame, so that the pages that were read do not stay resident
        times = np.arange(len(map_array(file)) + 1) / NOMINAL_FRAME_RATE
        return _build_stack(times, lambda index: convert_array(np.array(map_array(file)[index])))
    require_extra("video")
    from crossface.data.decoding.video_containers import Container

    container = Container(file, resources)
    return Video(container.duration, container.decode_frames)


def _build_stack(times: NDArray[np.floating], decode_frame: Callable[[int], Image.Image]) -> Video:
    """Return a video with random access. `times` holds the start of each frame, and then the end of the last."""

    def decode_frames(is_selected: FrameFilter) -> Iterator[tuple[int, float, Image.Image]]:
        for index, time in enumerate(times[:-1].tolist()):
            if is_selected(index, time, True):
                yield index, time, decode_frame(index)

    return Video(float(times[-1]), decode_frames)


def _open_tiff_stack(file: Path, resources: ExitStack) -> Video:
    tiff = resources.enter_context(tifffile.TiffFile(file))
    pages, open_with_pillow = list_frame_pages(tiff), cache(lambda: resources.enter_context(Image.open(file)))
    last_page = tiff.pages[min(pages[-1], len(tiff.pages) - 1)]
    if np.add(last_page.dataoffsets, last_page.databytecounts).max() > tiff.filehandle.size:
        raise ImageError("The video is truncated", HINT)

    def decode_frame(index: int) -> Image.Image:
        if pages[index] >= len(tiff.pages):  # stored contiguously after the only page
            page = tiff.pages.first
            tiff.filehandle.seek(page.dataoffsets[0] + pages[index] * page.nbytes)
            dtype = np.dtype(page.dtype).newbyteorder(tiff.byteorder)
            return convert_array(tiff.filehandle.read_array(dtype, page.size).reshape(page.shape))
        if decoded := decode_tiff_page(tiff.pages[pages[index]].aspage()):
            return convert_decoded_pixels(decoded)
        open_with_pillow().seek(pages[index])
        return ImageOps.exif_transpose(open_with_pillow())

    metadata = tiff.imagej_metadata or {}
    period = metadata.get("finterval") or 1 / (metadata.get("fps") or math.inf)
    return _build_stack(np.arange(len(pages) + 1) * (period if period > 0 else 1 / NOMINAL_FRAME_RATE), decode_frame)


def _open_flir_sequence(file: Path, resources: ExitStack) -> Video:
    frames = list(iter_containers(resources.enter_context(file.open("rb"))))
    times = np.array([records.read_timestamp() for records in frames])
    if times[-1] > times[0] and (np.diff(times) >= 0).all():
        times -= times[0]
        times = np.append(times, times[-1] + np.median(np.diff(times)))
    else:
        times = np.arange(len(frames) + 1) / NOMINAL_FRAME_RATE
    return _build_stack(times, lambda index: build_radiometric_image(frames[index].decode_temperatures()))
