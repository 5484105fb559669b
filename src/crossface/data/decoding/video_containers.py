"""FFmpeg's containers as upright frames with square pixels, at their full bit depth. This needs the `video` extra."""

import math
import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import Interpolation
from PIL import Image

from crossface.data.decoding.image_errors import ImageError, check_pixel_count
from crossface.data.decoding.images import convert_array
from crossface.data.decoding.video_formats import HINT, NOMINAL_FRAME_RATE, FrameFilter

MAX_PENDING_PACKET_COUNT = 32
MAX_MISSING_SECONDS = 0.25  # audio padding and rounding make a complete file end this long before its stated duration
# Playlist formats are excluded, as they make FFmpeg open other files or URLs.
CONTAINER_FORMATS = "mov,avi,matroska,asf,flv,mpeg,mpegts,mpegvideo,m4v,mjpeg,jpeg_pipe,h264,hevc"
# Without these flags, chroma is repeated and levels are rounded down. They corrupt 4:2:0 color of over 8 bits.
INTERPOLATION = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT

type DisplayMatrix = tuple[int, int, int, int]  # a, b, c, d: the pixel (x, y) is displayed at (ax + cy, bx + dy)


class Container:
    """The first video stream of a `file`, which `resources` closes. Its `duration` is in seconds, or None."""

    def __init__(self, file: Path, resources: ExitStack) -> None:
        options = {"protocol_whitelist": "file", "format_whitelist": CONTAINER_FORMATS}
        container = resources.enter_context(av.open(file, container_options=options))
        streams = [
            item for item in container.streams.video if av.stream.Disposition.attached_pic not in item.disposition
        ]
        if not streams:
            raise ImageError("The file has no video stream", HINT)
        self._container, self._stream = container, streams[0]
        check_pixel_count(self._stream.cctx.width * self._stream.cctx.height)
        self._frame_period = 1 / float(self._stream.average_rate or self._stream.guessed_rate or NOMINAL_FRAME_RATE)
        self._start_time = (self._stream.start_time or 0) * float(self._stream.time_base)
        self.duration = container.duration / av.time_base if container.duration else None
        self._packet_count = 0

    def decode_frames(self, is_selected: FrameFilter) -> Iterator[tuple[int, float, Image.Image]]:
        """Yield the index, the time and the image of each frame that `is_selected`."""
        codec = self._stream.cctx.codec
        has_ordered_packets = codec.intra_only or codec.name == "ffv1"  # each is one frame, in display order
        decode = self._decode_selected_packets if has_ordered_packets else self._decode_all_packets
        display_matrix, aspect_ratio = None, float(self._stream.sample_aspect_ratio or 1)
        for index, time, frame in decode(is_selected):
            if frame.is_corrupt:
                raise av.InvalidDataError(0, f"frame {index} is corrupt")
            display_matrix = display_matrix or _read_display_matrix(frame)
            yield index, time, _convert_video_frame(frame, display_matrix, aspect_ratio)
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


def _read_display_matrix(frame: av.VideoFrame) -> DisplayMatrix:
    """Return the rotation and reflection in the metadata of `frame`, or the identity."""
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1, 0, 0, 1
    a, b, _, c, d = struct.unpack_from("5i", bytes(side_data))
    return a, b, c, d


def _convert_video_frame(frame: av.VideoFrame, display_matrix: DisplayMatrix, aspect_ratio: float) -> Image.Image:
    """Convert `frame` as `convert_array` does, with limited-range YUV expanded to the full range.

    Args:
        frame: The decoded frame.
        display_matrix: From `_read_display_matrix`. It is rounded to a multiple of 90 degrees.
        aspect_ratio: A pixel's width over its height. The image is enlarged along one axis to make it 1.
    """
    interpolation = None if (pixel_format := _select_format(frame)) == "rgb48le" else INTERPOLATION
    image = convert_array(frame.to_ndarray(format=pixel_format, interpolation=interpolation, copy=True))
    size = round(image.width * max(aspect_ratio, 1)), round(image.height / min(aspect_ratio, 1))
    if size != image.size:
        image = image.resize(size, Image.Resampling.BILINEAR)
    a, b, c, d = display_matrix
    if abs(b) > abs(a):
        image, a, d = image.transpose(Image.Transpose.TRANSPOSE), c, b
    if a < 0:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return image.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if d < 0 else image


def _select_format(frame: av.VideoFrame) -> str:
    name, bit_count = frame.format.name, max(component.bits for component in frame.format.components)
    if name.startswith("grayf"):
        return "grayf32le"
    if name.startswith(("gray", "ya")):
        return "gray16le" if bit_count > 8 else "gray"
    if bit_count <= 8:
        return "rgb24"
    return "gray16le" if name.startswith("yuv") and _has_constant_chroma(frame) else "rgb48le"


def _has_constant_chroma(frame: av.VideoFrame) -> bool:
    """Return whether a planar YUV frame with 16-bit words holds a gray image."""
    planes = (
        np.frombuffer(plane, np.uint16).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes[1:3]
    )
    return not any(np.ptp(plane) for plane in planes)
