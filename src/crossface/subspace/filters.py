"""Three filters that remove illumination, or low-frequency temperature variation, from a face.

Each operates on gray levels plus 1, so that black has a finite ratio and logarithm, and uses symmetric padding.
"""

from collections import defaultdict
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from scipy.fft import dctn, idctn
from scipy.ndimage import gaussian_filter, uniform_filter

from crossface.subspace.images import Floats, ImageTransformer, map_batches, validate_images


class Filter(ImageTransformer):
    """The base class of the filters. By itself it only adds 1 to the gray levels."""

    def transform(self, X: ArrayLike) -> Floats:
        """Filter the images `X`, (images, height, width), and return a float32 array of the same shape.

        Raises:
            ValueError: If `X` is not 3-dimensional, or has values outside 0 to 255.
        """
        images = validate_images(X)
        if images.min() < 0 or images.max() > 255:
            raise ValueError(f"Gray levels in X must be from 0 to 255 (got {images.min():g} to {images.max():g}).")
        filtered = np.empty_like(images)

        def filter_batch(batch: slice) -> None:
            filtered[batch] = self._filter_images(images[batch] + 1)

        map_batches(filter_batch, len(images))
        return filtered

    def _filter_images(self, levels: Floats) -> Floats:
        return levels


class CSDN(Filter):
    """Center-surround divisive normalization: divides each pixel by the mean of its neighborhood.

    Args:
        window: The side of the square neighborhood, in pixels.
    """

    def __init__(self, window: int = 16) -> None:
        self.window = window

    def _filter_images(self, levels: Floats) -> Floats:
        return levels / uniform_filter(levels, self.window, axes=(1, 2))


class GIST(Filter):
    """Oliva and Torralba's prefilter: `H / (0.2 + sqrt(low(H^2)))`, where `H = L - low(L)` and `L = ln(1 + I)`.

    Args:
        cycles: The frequency, in cycles per image, at which the Gaussian low-pass filter `low` has a gain of 0.5.
    """

    def __init__(self, cycles: float = 4.0) -> None:
        self.cycles = cycles

    def _filter_images(self, levels: Floats) -> Floats:
        vertical, horizontal = (np.arange(size, dtype=np.float32) / 2 / self.cycles for size in levels.shape[1:])
        weights = np.exp2(-np.minimum(vertical[:, None] ** 2 + horizontal**2, 60))  # subnormal numbers are slow

        def apply_low_pass(images: Floats) -> Floats:
            return idctn(dctn(images, axes=(1, 2)) * weights, axes=(1, 2))

        log_levels = np.log(levels)
        high_pass = log_levels - apply_low_pass(log_levels)
        return np.divide(high_pass, 0.2 + np.sqrt(np.abs(apply_low_pass(high_pass**2))))


class SQI(Filter):
    """The self-quotient image: each pixel divided by an edge-preserving smoothing, averaged over window sizes.

    The smoothing is a Gaussian-weighted mean of the pixels on the majority side of the window's mean. Gray levels are
    rounded to integers.

    Args:
        windows: The window sides in pixels; each is odd and at most 31.
        clip: The fraction of each output image that is clipped at each end.
    """

    def __init__(self, windows: tuple[int, ...] = (3, 5, 11, 15), clip: float = 0.02) -> None:
        self.windows, self.clip = windows, clip

    def _filter_images(self, levels: Floats) -> Floats:
        if not all(window % 2 and 0 < window < 32 for window in self.windows):
            raise ValueError(f"SQI's windows must be odd, and at most 31 (got {self.windows}).")
        levels = levels.round()
        quotients = np.mean([levels / _compute_one_sided_mean(levels, window) for window in self.windows], axis=0)
        low, high = np.quantile(quotients, [self.clip, 1 - self.clip], axis=(1, 2), keepdims=True).astype(np.float32)
        return quotients.clip(low, high)


def _compute_one_sided_mean(levels: Floats, window: int) -> Floats:
    """Compute SQI's smoothing. Equidistant neighbors have one weight, so they are summed in int16 for speed."""
    radius, sigma = window // 2, window / 4
    padded = np.pad(levels, ((0, 0), (radius, radius), (radius, radius)), "symmetric")
    width = padded.shape[2]
    pixels = np.pad(padded.ravel().astype(np.int16), (0, 2 * radius * (width + 1)))
    sums = (uniform_filter(padded, window, axes=(1, 2), origin=-radius) * window**2).round()
    threshold = np.ceil(sums / window**2).astype(np.int16).ravel()  # the minimum bright level

    rings = defaultdict(list)
    for y, x in product(range(window), repeat=2):
        rings[(y - radius) ** 2 + (x - radius) ** 2].append(pixels[y * width + x :][: padded.size])
    weights = np.exp(-0.5 * np.array(list(rings)) / sigma**2)
    weights /= weights @ [len(ring) for ring in rings.values()]
    dark_count, (dark_weight, clamped_sum) = np.zeros_like(threshold), np.zeros((2, padded.size), np.float32)
    for weight, neighbors in zip(weights.astype(np.float32), rings.values(), strict=True):
        ring_dark_count = (neighbors[0] < threshold).view(np.uint8)
        ring_clamped_sum = np.maximum(neighbors[0], threshold)
        for neighbor in neighbors[1:]:
            ring_dark_count += (neighbor < threshold).view(np.uint8)
            ring_clamped_sum += np.maximum(neighbor, threshold)
        dark_count += ring_dark_count
        dark_weight += weight * ring_dark_count
        clamped_sum += weight * ring_clamped_sum

    bright, dark_weight, is_dark_majority = (
        array.reshape(padded.shape)[:, : levels.shape[1], : levels.shape[2]]
        for array in (clamped_sum - threshold * dark_weight, dark_weight, dark_count > window**2 // 2)
    )
    dark = gaussian_filter(levels, sigma, radius=radius, axes=(1, 2)) - bright
    return np.divide(np.where(is_dark_majority, dark, bright), np.where(is_dark_majority, dark_weight, 1 - dark_weight))


FILTERS: dict[str, type[Filter]] = {"csdn": CSDN, "sqi": SQI, "gist": GIST, "none": Filter}
