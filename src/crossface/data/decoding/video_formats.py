"""Which files are videos: FFmpeg's and FLIR's containers by suffix, and TIFF and NumPy stacks by contents."""

import os
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from os import PathLike
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from crossface.data.decoding.grids import is_array_stack
from crossface.data.decoding.image_errors import ImageError

FLIR_SEQUENCE_SUFFIXES = (".seq", ".csq")
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".flv"),
    *(".mpg", ".mpeg", ".mts", ".mjpeg", ".mjpg", ".h264"),
    *FLIR_SEQUENCE_SUFFIXES,
)
TIFF_SUFFIXES = (".tif", ".tiff", ".btf")
MAX_THUMBNAIL_SCALE = 0.6  # of the largest page's longer side
NOMINAL_FRAME_RATE = 10  # frames per second, for a file that stores no times
HINT = "Copy it again, export it in another format, or leave it out."

# From a frame's index, its time, and whether it needs no skipped frame to be decoded, to whether it is yielded.
type FrameFilter = Callable[[int, float, bool], bool]


def is_video(file: str | PathLike[str]) -> bool:
    """Return whether `file` is for `open_video` instead of `decode_image`. Only TIFF and NumPy files are opened.

    A truncated or inconsistent TIFF stack counts as a video, so that `open_video` reports it.
    """
    name = os.fspath(file).lower()
    if name.endswith(".npy"):
        return is_array_stack(Path(file))
    if not name.endswith(TIFF_SUFFIXES):
        return name.endswith(VIDEO_SUFFIXES)
    try:
        with tifffile.TiffFile(os.fspath(file)) as tiff:
            return len(list_frame_pages(tiff)) > 1
    except ImageError:
        return True
    except Exception:  # tifffile has no common base class for corrupt data; `decode_image` reports such a file
        return False


def find_videos(files: Sequence[str]) -> NDArray[np.bool_]:
    """Return `is_video` of each of `files`. A file that is listed repeatedly is opened once."""
    suffixes, is_cached_video = {".npy", *TIFF_SUFFIXES, *VIDEO_SUFFIXES}, cache(is_video)
    return np.array([file[file.rfind(".") :].lower() in suffixes and is_cached_video(file) for file in files], bool)


def list_frame_pages(tiff: tifffile.TiffFile) -> Sequence[int]:
    """Return the indices of the pages that are frames, which excludes thumbnails, pyramid levels and masks.

    A stack that stores its frames contiguously after a single page, as ImageJ does above 4 GB, gives one index for each
    frame, so they exceed `len(tiff.pages)`.

    Raises:
        ValueError: If it has no pages.
        ImageError: If pages are missing from the end of the file, or the full-size pages differ in size.
    """
    if not tiff.pages:
        raise ValueError("The TIFF has no pages")
    layouts: dict[tuple[int, int, object], list[int]] = defaultdict(list)
    for index, item in enumerate(tiff.pages):
        if not ((page := item.aspage()).is_reduced or page.is_mask):
            layouts[page.imagewidth, page.imagelength, (page.dtype, page.samplesperpixel)].append(index)
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    pointer = tiff.filehandle.read(tiff.tiff.offsetsize)
    is_complete_pointer = len(pointer) == tiff.tiff.offsetsize
    if is_complete_pointer and struct.unpack(tiff.tiff.offsetformat, pointer)[0] + 16 > tiff.filehandle.size:
        raise ImageError("The TIFF is truncated: its last pages are missing", HINT)
    if len(tiff.pages) == 1 and (frame_count := _count_contiguous_frames(tiff)) > 1:
        return range(frame_count)
    if not layouts:
        return [0]
    largest = max(layouts, key=lambda layout: (max(layout[:2]), len(layouts[layout])))
    for layout in layouts.keys() - {largest}:
        if layout[2] == largest[2] and max(layout[:2]) > MAX_THUMBNAIL_SCALE * max(largest[:2]):
            raise ImageError("The TIFF has several pages that differ in size", "Save them as separate files.")
    return layouts[largest]


def _count_contiguous_frames(tiff: tifffile.TiffFile) -> int:
    page = tiff.pages.first
    if not page.is_contiguous or not (page.is_imagej or '"truncated": true' in page.description):
        return 1
    declared_count = (tiff.imagej_metadata or {}).get("images") or tiff.series[0].size // page.size
    # An editor that saves one frame of a stack may keep the stack's description.
    if (stored_count := (tiff.filehandle.size - page.dataoffsets[0]) // page.nbytes) < 2:
        return 1
    if stored_count < declared_count:
        raise ImageError("The TIFF is truncated: its last pages are missing", HINT)
    return int(declared_count)
