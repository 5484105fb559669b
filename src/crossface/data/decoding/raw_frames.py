"""Values of a sensor's frame that are no measurements of the scene: swapped bytes, telemetry rows and no-data fill."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MIN_SWAP_GAIN = 4  # the factor by which swapping the bytes must reduce the differences between adjacent pixels
SENSOR_HEIGHTS = {80: 60, 160: 120, 320: 256, 640: 512}  # by width: FLIR's Lepton 2 and 3, and Boson 320 and 640
MAX_TELEMETRY_ROW_COUNT = 4
MIN_TELEMETRY_STEP = 8  # the step from the scene to telemetry, as a multiple of the step between the scene's rows
MIN_NO_DATA_GAP = 0.25  # the distance from a no-data value to all others, as a fraction of their range


def correct_byte_order(counts: NDArray[np.uint16]) -> NDArray[np.uint16]:
    """Return (height, width) `counts` in the byte order in which they form a smooth image.

    FLIR's cameras write little-endian counts into PNG files, whose format is big-endian.
    """
    rows = counts[:: max(len(counts) // 16, 1)]
    if rows.shape[1] < 16:
        return counts
    stored, swapped = (np.abs(np.diff(values.astype(np.int32))).sum() for values in (rows, rows.byteswap()))
    is_shifted = not (rows & 0xFF).any()  # 8-bit values in the high byte
    return counts.byteswap() if MIN_SWAP_GAIN * swapped < stored and not is_shifted else counts


def remove_telemetry(levels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return (height, width) `levels` without the rows of status words that a sensor adds to its frame.

    A footer is dropped. A header becomes NaN, so that coordinates still refer to the file's pixels. In a frame that was
    rotated by 90 degrees, these rows are columns.
    """
    for is_transposed, rows in enumerate([levels, levels.T]):
        row_count = len(rows) - SENSOR_HEIGHTS.get(rows.shape[1], len(rows))
        if not 0 < row_count <= MAX_TELEMETRY_ROW_COUNT:
            continue
        header_step, footer_step = (_compute_edge_step(ordered, row_count) for ordered in (rows, rows[::-1]))
        if footer_step > max(header_step, MIN_TELEMETRY_STEP):
            rows = rows[:-row_count]
        elif header_step > MIN_TELEMETRY_STEP:
            rows = np.vstack([np.full_like(rows[:row_count], np.nan), rows[row_count:]])
        return rows.T if is_transposed else rows
    return levels


def _compute_edge_step(rows: NDArray[np.float32], row_count: int) -> float:
    """Return the median step from the first `row_count` of `rows` to the next, over the mean step between the rest."""
    rows = np.nan_to_num(rows, posinf=0, neginf=0).astype(float)
    scene_step = np.abs(np.diff(rows[row_count:-row_count], axis=0)).mean()
    return float(np.median(np.abs(rows[:row_count] - rows[row_count])) / (scene_step or 1))


def find_no_data_values(pixels: NDArray[Any]) -> list[float]:
    """Return the fill values of (height, width) `pixels`, such as -9999, 0 or 65535.

    A fill value occupies at least half a side's length of the border, and lies far outside the range of the other
    values (`MIN_NO_DATA_GAP`). A clipped background does not, since the scene's values extend to it.
    """
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    if not len(border := border[np.isfinite(border)]):
        return []
    min_count = max(min(pixels.shape) / 2, 8)
    candidates = [value for value in {border.min(), border.max()} if (border == value).sum() >= min_count]
    if not candidates:
        return []
    stride = max(min(pixels.shape) // 128, 1)
    others = np.sort(pixels[::stride, ::stride], axis=None, kind="stable" if pixels.itemsize == 1 else None)
    is_other = np.isfinite(others)
    for value in candidates:
        is_other &= others != value
    if not len(others := others[is_other]):
        return []
    outlier_count = len(others) // 500  # hot and dead pixels
    low, high = float(others[outlier_count]), float(others[-1 - outlier_count])
    gap = MIN_NO_DATA_GAP * (high - low)
    return [float(value) for value in candidates if gap and not low - gap <= float(value) <= high + gap]
