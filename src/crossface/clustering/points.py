"""Block-wise access to embedding matrices, which need be neither copied nor held in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

BLOCK_ELEMENTS = 2**21  # fits in the CPU cache
MAX_MATERIALIZED_BYTES = 2**29
GPU_BLOCK_ELEMENTS = 2**25  # outlasts its kernels' launches

Indices = NDArray[np.intp]


class Points(Protocol):
    """A matrix, such as a tensor, that returns a tensor of rows when indexed by a slice or an index array."""

    @property
    def shape(self) -> Any: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> Tensor: ...


def _keep_block(block: Tensor) -> Tensor:
    return block


@dataclass(frozen=True)
class View:
    """A lazy selection and transformation of rows.

    Attributes:
        source: The underlying matrix.
        transform: A row-wise function that is applied to each block as it is read.
        rows: The indices of the selected rows of `source`, or None for all.
    """

    source: Points
    transform: Callable[[Tensor], Tensor] = _keep_block
    rows: Indices | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self[:1].shape[1]

    def __len__(self) -> int:
        return len(self.source if self.rows is None else self.rows)

    def __getitem__(self, rows: slice | Indices) -> Tensor:
        return self.transform(select_rows(self.source, rows if self.rows is None else self.rows[rows]))


@dataclass(frozen=True)
class ScaledRows:
    """An in-memory `matrix`, (rows, dimensions), whose rows are multiplied by `scales`, (rows, 1), when read."""

    matrix: Tensor
    scales: Tensor

    @property
    def shape(self) -> torch.Size:
        return self.matrix.shape

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: slice | Indices) -> Tensor:
        block = select_rows(self.matrix, rows)
        return block * self.scales[rows] if isinstance(rows, slice) else block.mul_(self.scales[rows])


@dataclass(frozen=True)
class CenteredPoints:
    """`source` with row `categories[i]` of `means` subtracted from its row i, when read."""

    source: Points
    means: Tensor
    categories: Indices

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.means.shape[1]

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: slice | Indices) -> Tensor:
        return select_rows(self.source, rows) - self.means[self.categories[rows]]


@dataclass(frozen=True)
class DevicePoints:
    """A matrix `source` on a GPU, whose rows are copied to the CPU when read. See `unwrap_device_points`."""

    source: Points

    @property
    def shape(self) -> Any:
        return self.source.shape

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: slice | Indices) -> Tensor:
        return select_rows(self.source, rows).cpu()


def unwrap_device_points(points: Points) -> Points:
    """Return `points` with blocks on the GPU if they are rows of `DevicePoints`, and else unchanged."""
    if isinstance(points, View) and points.transform is _keep_block:
        return replace(points, source=unwrap_device_points(points.source))
    return points.source if isinstance(points, DevicePoints) else points


def get_device(points: Points) -> torch.device:
    """Return the device of the blocks of `points`."""
    return points[:1].device


def select_rows(points: Points, rows: slice | Indices) -> Tensor:
    """Return the `rows` of `points`. For a tensor, a slice gives a view and an index array gives a copy."""
    if isinstance(points, Tensor) and not isinstance(rows, slice):
        return points.index_select(0, torch.as_tensor(rows, device=points.device))  # faster than indexing
    return points[rows]


def iter_blocks(points: Points, max_elements: int = BLOCK_ELEMENTS) -> Iterator[tuple[slice, Tensor]]:
    """Yield the slice and the rows of each block of `points`, of at most `max_elements` values or else one row.

    On a GPU, the maximum is at least `GPU_BLOCK_ELEMENTS`.
    """
    first_row = points[:1]
    block_size = max(max(max_elements, GPU_BLOCK_ELEMENTS * first_row.is_cuda) // first_row.shape[1], 1)
    for start in range(0, len(points), block_size):
        yield (rows := slice(start, start + block_size)), points[rows]


def materialize_if_small(points: Points) -> Points:
    """Return lazy `points` as a tensor if that takes at most `MAX_MATERIALIZED_BYTES`, and else unchanged."""
    return map_rows(points) if 4 * len(points) * points.shape[1] <= MAX_MATERIALIZED_BYTES else points


def map_rows(points: Points, transform: Callable[[Tensor], Tensor] = _keep_block) -> Tensor:
    """Apply the row-wise `transform` to `points` block by block, and return the results as one tensor."""
    first_row = transform(points[:1])
    result = first_row.new_empty((len(points), *first_row.shape[1:]))
    for rows, block in iter_blocks(points):
        result[rows] = transform(block)
    return result
