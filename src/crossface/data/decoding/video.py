"""Videos, FLIR sequences, and TIFF and NumPy stacks as lazy streams of frames."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tifffile
from PIL import Image, ImageOps

from crossface.data.decoding.decoders import decode_tiff_page
from crossface.data.decoding.flir_records import build_radiometric_image, iter_containers, translate_flir_errors
from crossface.data.decoding.grids import map_array
from crossface.data.decoding.images import MAX_PIXEL_COUNT, ImageError, convert_array, convert_decoded_pixels
from crossface.data.decoding.video_formats import (
    FLIR_SEQUENCE_SUFFIXES,
    TIFF_SUFFIXES,
    TiffStackError,
    list_frame_pages,
)

if TYPE_CHECKING:
    import av
    from av.container import InputContainer

NOMINAL_FRAME_RATE = 10  # frames per second, for a file that stores no times
MAX_PENDING_PACKET_COUNT = 32
MAX_MISSING_SECONDS = 0.25  # audio padding and rounding make a complete file end this long before its stated duration
# Playlist formats are excluded, as they make FFmpeg open other files or URLs.
CONTAINER_FORMATS = "mov,avi,matroska,asf,flv,mpeg,mpegts,mpegvideo,m4v,mjpeg,jpeg_pipe,h264,hevc"
HINT = "Copy it again, export it with another codec, or leave it out."

# From a frame's index, its time, and whether it decodes without its predecessors, to whether it is yielded.
type FrameFilter = Callable[[int, float, bool], bool]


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


class Video(ABC):
    """An open video, from `open_video`. Its frames can be iterated once, in order.

    Attributes:
        duration: The length in seconds that the file states, or None.
        has_timestamps: False if the file stores no times, so that they assume `NOMINAL_FRAME_RATE`.
    """

    duration: float | None
    has_timestamps = True
    _prefers_keyframes = False  # whether other frames cost so much more that the interval may vary to avoid them

    def iter_frames(self, interval: float | Callable[[Frame], float] = 0) -> Iterator[Frame]:
        """Yield frames about `interval` seconds apart, or every frame for 0. The others are not converted.

        `interval` may be a function of the first frame.

        Raises:
            ImageError: If the video is corrupt or, after its last frame, if it is truncated or empty.
        """
        last_time, seconds = -math.inf, 0.0

        def is_due(index: int, time: float, is_keyframe: bool) -> bool:
            nonlocal last_time
            tolerance = 1 if self._prefers_keyframes and not is_keyframe else -0.01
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
        with _translate_errors():
            yield from self._decode_frames(is_selected)

    @abstractmethod
    def _decode_frames(self, is_selected: FrameFilter) -> Iterator[Frame]: ...


@contextmanager
def open_video(file: Path) -> Iterator[Video]:
    """Open a file for which `is_video` is true. Memory use does not depend on its length.

    Raises:
        ImageError: If `file` is unreadable, corrupt or has no video stream. `add_error_context` adds its name.

    Example:
        >>> with add_error_context(file), open_video(file) as video:
        ...     times = [frame.time for frame in video.iter_frames(interval=0.5)]
    """
    with ExitStack() as resources:
        with _translate_errors():
            if (suffix := Path(file).suffix.lower()) in TIFF_SUFFIXES:
                video: Video = _TiffStack(Path(file), resources)
            elif suffix in FLIR_SEQUENCE_SUFFIXES:
                video = _FlirSequence(Path(file), resources)
            elif suffix == ".npy":
                video = _ArrayStack(Path(file))
            else:
                import av  # FFmpeg's libraries are slow to load

                options = {"protocol_whitelist": "file", "format_whitelist": CONTAINER_FORMATS}
                video = _ContainerVideo(resources.enter_context(av.open(Path(file), container_options=options)))
        yield video


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except TiffStackError as error:
        raise ImageError(str(error), "Copy it again, save its pages as separate files, or leave it out.") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"A frame has more than {MAX_PIXEL_COUNT:,} pixels", "Scale the video down.") from error
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise ImageError(f"Cannot read the video ({error.strerror})", "Check its path and permissions.") from error
    except Exception as error:  # FFmpeg, tifffile, its codecs and Pillow have no common base class for corrupt data
        description = "Cannot decode the video, which is truncated, corrupt or in an unknown format"
        raise ImageError(description, HINT) from error


class _ContainerVideo(Video):
    def __init__(self, container: InputContainer) -> None:
        import av

        streams = [
            item for item in container.streams.video if av.stream.Disposition.attached_pic not in item.disposition
        ]
        if not streams:
            raise ImageError("The file has no video stream", HINT)
        self._container, self._stream = container, streams[0]
        if self._stream.cctx.width * self._stream.cctx.height > MAX_PIXEL_COUNT:
            raise Image.DecompressionBombError
        self._frame_period = 1 / float(self._stream.average_rate or self._stream.guessed_rate or NOMINAL_FRAME_RATE)
        self._start_time = (self._stream.start_time or 0) * float(self._stream.time_base)
        self.duration = container.duration / av.time_base if container.duration else None
        self._packet_count = 0
        # In these codecs, each packet is one frame, in display order.
        self._prefers_keyframes = self._stream.cctx.codec.name == "ffv1"
        self._can_skip_packets = self._prefers_keyframes or self._stream.cctx.codec.intra_only

    def _decode_frames(self, is_selected: FrameFilter) -> Iterator[Frame]:
        import av

        from crossface.data.decoding.video_pixels import convert_video_frame, read_display_matrix

        decode = self._decode_selected_packets if self._can_skip_packets else self._decode_all_packets
        display_matrix, aspect_ratio = None, float(self._stream.sample_aspect_ratio or 1)
        for index, time, frame in decode(is_selected):
            if frame.is_corrupt:
                raise av.InvalidDataError(0, f"frame {index} is corrupt")
            display_matrix = display_matrix or read_display_matrix(frame)
            yield Frame(index, time, convert_video_frame(frame, display_matrix, aspect_ratio))
        if not self._packet_count:
            raise ImageError("The video has no frames", HINT)

    def _decode_all_packets(self, is_selected: FrameFilter) -> Iterator[tuple[int, float, av.VideoFrame]]:
        frames = (frame for packet in self._iter_packets() for frame in packet.decode())
        time = 0.0
        for index, frame in enumerate(frames):
            time = max(time, self._get_time(frame.pts, index))  # AVI stores no presentation times for B-frames
            if is_selected(index, time, True):
                yield index, time, frame

    def _decode_selected_packets(self, is_selected: FrameFilter) -> Iterator[tuple[int, float, av.VideoFrame]]:
        """Decode a packet only if it is selected, or lies between a selected one and its keyframe."""
        pending: list[av.Packet[av.VideoStream]] = []
        is_intra_only = self._stream.cctx.codec.intra_only
        for index, packet in enumerate(packet for packet in self._iter_packets() if packet.size):
            is_keyframe = packet.is_keyframe or is_intra_only
            pending = [packet] if is_keyframe else [*pending, packet]
            time = self._get_time(packet.pts, index)
            if (is_yielded := is_selected(index, time, is_keyframe)) or len(pending) > MAX_PENDING_PACKET_COUNT:
                for item in pending:
                    frames = item.decode()
                pending = []
                if is_yielded:
                    yield index, time, frames[-1]

    def _get_time(self, timestamp: int | None, index: int) -> float:
        if timestamp is None:
            return index * self._frame_period
        return max(timestamp * float(self._stream.time_base) - self._start_time, 0)

    def _iter_packets(self) -> Iterator[av.Packet[av.VideoStream]]:
        """Yield the stream's packets, and then raise `ImageError` if the file states that there are more."""
        end_time = file_end_time = 0.0
        for packet in self._container.demux():
            if packet.size and (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                packet_end_time = (timestamp + (packet.duration or 0)) * float(packet.time_base)
                file_end_time = max(file_end_time, packet_end_time)
                if packet.stream_index == self._stream.index:
                    end_time = max(end_time, packet_end_time + (0 if packet.duration else self._frame_period))
            if packet.stream_index == self._stream.index:
                if packet.is_corrupt:
                    raise ImageError("The video is truncated", HINT)
                self._packet_count += bool(packet.size)
                yield packet  # type: ignore[misc]
        if self._is_truncated(end_time, file_end_time):
            raise ImageError("The video is truncated", HINT)

    def _is_truncated(self, end_time: float, file_end_time: float) -> bool:
        """Compare the header with the packets' `end_time` in this stream, and `file_end_time` in any."""
        stream, format_names = self._stream, self._container.format.name.split(",")
        if "mov" in format_names:  # the index lists the frames that remain after an edit list
            entries, size = stream.index_entries, self._container.size or math.inf
            return bool(len(entries)) and entries[-1].pos + entries[-1].size > size
        if "avi" in format_names:  # `frames` counts dropped frames too, which have no packet
            is_shorter_than_header = (stream.duration or 0) < stream.frames  # FFmpeg scales it by the file's size
            return is_shorter_than_header and self._packet_count < stream.frames
        if self._container.duration_estimation_method != "stream" or not self.duration:
            return False
        if match := re.fullmatch(r"(\d+):(\d+):([\d.]+)", stream.metadata.get("DURATION", "")):
            stream_duration = float(np.dot(list(map(float, match.groups())), [3600, 60, 1]))
            if stream_duration <= self.duration + 0.001:  # a remuxed excerpt may keep the tag of its source
                return end_time < stream_duration - self._frame_period / 2
        return max(end_time, file_end_time) < self.duration - max(MAX_MISSING_SECONDS, 1.5 * self._frame_period)


class _TiffStack(Video):
    def __init__(self, file: Path, resources: ExitStack) -> None:
        self._file, self._resources = file, resources
        self._tiff = resources.enter_context(tifffile.TiffFile(file))
        self._pillow_image: Image.Image | None = None
        self._pages = list_frame_pages(self._tiff)
        last_page = self._tiff.pages[min(self._pages[-1], len(self._tiff.pages) - 1)]
        if np.add(last_page.dataoffsets, last_page.databytecounts).max() > self._tiff.filehandle.size:
            raise ImageError("The video is truncated", HINT)
        metadata = self._tiff.imagej_metadata or {}
        period = metadata.get("finterval") or 1 / (metadata.get("fps") or math.inf)
        self.has_timestamps, self._frame_period = period > 0, period if period > 0 else 1 / NOMINAL_FRAME_RATE
        self.duration = len(self._pages) * self._frame_period

    def _decode_frames(self, is_selected: FrameFilter) -> Iterator[Frame]:
        for index, page_index in enumerate(self._pages):
            if is_selected(index, time := index * self._frame_period, True):
                yield Frame(index, time, self._decode_page(page_index))

    def _decode_page(self, page_index: int) -> Image.Image:
        if page_index >= len(self._tiff.pages):
            page = self._tiff.pages.first
            self._tiff.filehandle.seek(page.dataoffsets[0] + page_index * page.nbytes)
            dtype = np.dtype(page.dtype).newbyteorder(self._tiff.byteorder)
            return convert_array(self._tiff.filehandle.read_array(dtype, page.size).reshape(page.shape))
        if decoded := decode_tiff_page(self._tiff.pages[page_index].aspage(), MAX_PIXEL_COUNT):
            return convert_decoded_pixels(decoded)
        self._pillow_image = self._pillow_image or self._resources.enter_context(Image.open(self._file))
        self._pillow_image.seek(page_index)
        return ImageOps.exif_transpose(self._pillow_image)


class _FlirSequence(Video):
    def __init__(self, file: Path, resources: ExitStack) -> None:
        self._stream = resources.enter_context(Path.open(file, "rb"))
        with translate_flir_errors():
            times = np.fromiter((records.read_timestamp() for records in iter_containers(self._stream)), float)
        self.has_timestamps = bool(times[-1] > times[0] and (np.diff(times) >= 0).all())
        self._times = times - times[0] if self.has_timestamps else np.arange(len(times)) / NOMINAL_FRAME_RATE
        frame_period = np.median(np.diff(self._times)) if self.has_timestamps else 1 / NOMINAL_FRAME_RATE
        self.duration = float(self._times[-1] + frame_period)

    def _decode_frames(self, is_selected: FrameFilter) -> Iterator[Frame]:
        for index, records in enumerate(iter_containers(self._stream)):
            if is_selected(index, time := float(self._times[index]), True):
                with translate_flir_errors():
                    celsius = records.decode_temperatures()
                yield Frame(index, time, build_radiometric_image(celsius))


class _ArrayStack(Video):
    has_timestamps = False

    def __init__(self, file: Path) -> None:
        self._file, self._frame_count = file, len(map_array(file))
        self.duration = self._frame_count / NOMINAL_FRAME_RATE

    def _decode_frames(self, is_selected: FrameFilter) -> Iterator[Frame]:
        for index in range(self._frame_count):
            if is_selected(index, time := index / NOMINAL_FRAME_RATE, True):
                # A map for each frame, so that the pages that were read do not stay resident.
                yield Frame(index, time, convert_array(np.array(map_array(self._file)[index])))
