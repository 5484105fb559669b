"""Conversion of FFmpeg's frames to upright images with square pixels, at their full bit depth."""

import struct

import av
import numpy as np
from av.video.reformatter import Interpolation
from PIL import Image

from crossface.data.decoding.images import convert_array

type DisplayMatrix = tuple[int, int, int, int]  # a, b, c, d: the pixel (x, y) is displayed at (ax + cy, bx + dy)

# Without these flags, chroma is repeated instead of interpolated, and levels are rounded down.
INTERPOLATION = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def read_display_matrix(frame: av.VideoFrame) -> DisplayMatrix:
    """Return the rotation and reflection in the metadata of `frame`, or the identity."""
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1, 0, 0, 1
    a, b, _, c, d = struct.unpack_from("5i", bytes(side_data))
    return a, b, c, d


def convert_video_frame(frame: av.VideoFrame, display_matrix: DisplayMatrix, aspect_ratio: float) -> Image.Image:
    """Convert `frame` as `convert_array` does, with limited-range YUV expanded to the full range.

    Args:
        frame: The decoded frame.
        display_matrix: From `read_display_matrix`. It is rounded to a multiple of 90 degrees.
        aspect_ratio: A pixel's width over its height. The image is enlarged along one axis to make it 1.
    """
    image = convert_array(frame.to_ndarray(format=_select_format(frame), interpolation=INTERPOLATION, copy=True))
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
