"""Histograms of gradient orientations, for a dense grid of patches on an image pyramid."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from crossface.subspace.images import Floats, ImageTransformer, map_batches, validate_images

MAX_BIN_VALUE = 0.2  # the clipping threshold for the values of a unit-length descriptor
MIN_NORM = 1e-2  # a descriptor with a lower norm is rounding noise, and is not normalized to 1


@dataclass(frozen=True)
class Level:
    """One pyramid level. Resizing, and pooling pixels into cells, are each a left and a right matrix product."""

    resize: tuple[Tensor, Tensor]  # to the level's size, with replicate padding
    pool: tuple[Tensor, Tensor]

    @property
    def shape(self) -> tuple[int, int]:
        """The level's (height, width), without padding."""
        return self.pool[0].shape[1], len(self.pool[1])


@dataclass(frozen=True)
class Grid:
    """The patches of one image size, ordered by level and then by row. Overlapping patches share their cells."""

    levels: list[Level]
    cells: Tensor  # (patches, cells of a patch), indexed consecutively across the levels
    centers: Tensor  # (patches, 2): x and y from the image center, as fractions of its width and height


@lru_cache(maxsize=16)
def _build_grid(
    shape: tuple[int, int], patch: int, stride: int, scales: int, layout: tuple[int, int], border: int
) -> Grid:
    if min(stride, scales) < 1 or not max(layout) <= patch <= min(shape):
        raise ValueError(f"No patch of {patch} px, at stride {stride} and {scales} scales, fits images of {shape}.")
    levels, cells, centers, cell_offset = [], [], [], 0
    for scale in range(scales):
        height, width = (round(size / 2 ** (scale / 2)) for size in shape)
        if min(height, width) < patch:
            break
        row_pooling, rows, ys = _build_axis_pooling(height, patch, stride, layout[0])
        column_pooling, columns, xs = _build_axis_pooling(width, patch, stride, layout[1])
        left, right = _build_resize_matrix(shape[0], height, border), _build_resize_matrix(shape[1], width, border)
        levels.append(Level((left.T.contiguous(), right), (row_pooling, column_pooling.T.contiguous())))
        level_cells = rows[:, None, :, None] * len(column_pooling) + columns[:, None]
        cells.append(cell_offset + level_cells.flatten(2).flatten(0, 1))
        centers.append(torch.cartesian_prod(ys, xs).flip(1))
        cell_offset += len(row_pooling) * len(column_pooling)
    return Grid(levels, torch.cat(cells), torch.cat(centers))


def _build_resize_matrix(input_size: int, output_size: int, border: int) -> Tensor:
    identity = torch.eye(input_size)[None, None]
    weights = F.interpolate(identity, (input_size, output_size), mode="bilinear", antialias=True)
    return F.pad(weights[0], (border, border), "replicate")[0]


def _build_axis_pooling(size: int, patch: int, stride: int, cell_count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return, for one axis, the pooling weights (cells, pixels), each patch's cell indices, and each patch's center."""
    starts = torch.arange(0, size - patch + 1, stride) + (size - patch) % stride / 2
    offsets = (torch.arange(cell_count) + 0.5) * patch / cell_count
    cell_centers, cells = (starts[:, None] + offsets).unique(return_inverse=True)
    weights = 1 - (torch.arange(size) + 0.5 - cell_centers[:, None]).abs() * cell_count / patch
    return weights.clamp(min=0), cells, (starts + patch / 2) / size - 0.5


class Descriptor(ImageTransformer):
    """The base class of the dense patch descriptors.

    A pixel's gradient is interpolated linearly between its two nearest orientation bins and its four nearest cells. A
    patch's histograms are L2-normalized, clipped at 0.2, L1-normalized, and square-rooted.

    Args:
        patch: The side of a square patch, in pixels.
        stride: The distance between patches, in pixels.
        scales: The maximum number of pyramid levels. Each is smaller than the previous by a factor of sqrt(2).
        signed: Whether opposite gradient directions have separate bins.
    """

    layout: ClassVar[tuple[int, int]]  # a patch's rows and columns of cells
    bins: ClassVar[int]
    size: ClassVar[int]  # the length of a patch's descriptor
    border: ClassVar[int]  # the padding in pixels that the gradient needs

    def __init__(self, patch: int = 24, stride: int = 6, scales: int = 5, signed: bool = False) -> None:
        self.patch, self.stride, self.scales, self.signed = patch, stride, scales, signed

    def get_grid(self, height: int, width: int) -> Grid:
        """Return the patch grid for images of `height` x `width`. Raises `ValueError` if no patch fits."""
        return _build_grid((height, width), self.patch, self.stride, self.scales, self.layout, self.border)

    def transform(self, X: ArrayLike, patches: NDArray[np.integer] | None = None) -> Floats:
        """Compute the descriptors of the patches of each image.

        Args:
            X: Grayscale images, (images, height, width).
            patches: Indices into the patch grid, or None for all patches.

        Returns:
            The descriptors, (images, patches, size).

        Raises:
            ValueError: If `X` is not a finite 3-dimensional array, or no patch fits its images.
        """
        images = torch.from_numpy(validate_images(X))
        grid = self.get_grid(*images.shape[1:])
        patch_indices = slice(None) if patches is None else torch.tensor(patches)
        cells, histogram_size = grid.cells[patch_indices], grid.cells.shape[1] * self.bins
        descriptors = torch.from_numpy(np.empty((len(images), len(cells), self.size), np.float32))  # uses huge pages
        descriptors[..., histogram_size:] = grid.centers[patch_indices, : self.size - histogram_size]

        def describe_batch(batch: slice) -> None:
            histograms = torch.cat([self._compute_histograms(images[batch], level) for level in grid.levels], dim=1)
            values = histograms.index_select(1, cells.ravel()).view(len(histograms), len(cells), histogram_size)
            values.div_(values.norm(dim=2, keepdim=True).clamp(min=MIN_NORM)).clamp_(max=MAX_BIN_VALUE)
            values.div_(values.sum(2, keepdim=True).clamp(min=1))
            torch.sqrt(values, out=descriptors[batch, :, :histogram_size])

        map_batches(describe_batch, len(images))
        return descriptors.numpy()

    def _compute_histograms(self, images: Tensor, level: Level) -> Tensor:
        """Return the cell histograms of one pyramid `level`, (images, cells, bins)."""
        if level.shape == images.shape[1:]:
            pixels = F.pad(images[:, None], [self.border] * 4, "replicate")
        else:
            pixels = (level.resize[0] @ (images @ level.resize[1]))[:, None]
        dx, dy = pixels[..., 1:-1, 2:] - pixels[..., 1:-1, :-2], pixels[..., 2:, 1:-1] - pixels[..., :-2, 1:-1]
        magnitude, bin_position = self._compute_gradients(dx, dy)
        lower_bin = bin_position.floor()
        upper_weight = bin_position.sub_(lower_bin).mul_(magnitude)
        lower_bin = lower_bin.sub_((lower_bin / self.bins).floor_(), alpha=self.bins).long()
        binned = torch.zeros(len(images), self.bins + 1, *level.shape)  # the last bin wraps to the first
        binned.scatter_(1, lower_bin, magnitude.sub_(upper_weight))
        binned[:, 1:].scatter_(1, lower_bin, upper_weight)
        pooled = level.pool[0] @ (binned @ level.pool[1])
        pooled[:, 0] += pooled[:, -1]
        return pooled[:, :-1].flatten(2).transpose(1, 2)

    def _compute_gradients(self, dx: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
        """Return each pixel's gradient magnitude, and its orientation in bins, from central differences."""
        return (dx * dx).addcmul_(dy, dy).sqrt_(), torch.atan2(dy, dx).mul_(self.bins / math.pi / (1 + self.signed))


class PSIFT(Descriptor):
    """Pyramid SIFT: 4 x 4 cells of 8 orientations, and the patch's x and y. See `Descriptor` for the parameters."""

    layout, bins, size, border = (4, 4), 8, 130, 1


class HPOG(Descriptor):
    """Histograms of principal oriented gradients: 3 x 4 cells of 9 orientations. See `Descriptor` for the parameters.

    A pixel's gradient is the leading eigenvector of the structure tensor of its 3 x 3 neighborhood, and its magnitude
    is the square root of the eigenvalue. If `signed`, its sign is that of the neighborhood's summed gradient.
    """

    layout, bins, size, border = (3, 4), 9, 108, 2

    def _compute_gradients(self, dx: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
        xx, yy, xy = _sum_neighborhoods(dx * dx), _sum_neighborhoods(dy * dy), _sum_neighborhoods(dx * dy)
        mean_eigenvalue = yy.add_(xx).mul_(0.5)
        half_difference, bin_position = super()._compute_gradients(xx.sub_(mean_eigenvalue), xy)
        bin_position *= 0.5
        if self.signed:
            angle = bin_position * (2 * math.pi / self.bins)
            is_opposite = _sum_neighborhoods(dx) * angle.cos() + _sum_neighborhoods(dy) * angle.sin() < 0
            bin_position += self.bins / 2 * is_opposite
        return half_difference.add_(mean_eigenvalue).sqrt_(), bin_position


def _sum_neighborhoods(values: Tensor) -> Tensor:
    """Sum each 3 x 3 neighborhood of `values`; the last two axes shrink by 2."""
    rows = (values[..., :-2, :] + values[..., 1:-1, :]).add_(values[..., 2:, :])
    return (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:])


DESCRIPTORS: dict[str, type[Descriptor]] = {"psift": PSIFT, "hpog": HPOG}
