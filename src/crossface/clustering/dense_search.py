"""Neighbor search over all pairs with matrix products on the points' device, which suits a GPU."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crossface.clustering.points import Indices, Points, View, map_rows

MAX_TILE_ELEMENTS = 2**27
FIRST_TILE_ROWS = 64
MAX_FLOAT32_DIMENSIONS = 1024  # longer vectors are held in float16 on a GPU, which changes a cosine by about 1e-5


class DenseSearch:
    """Computes every pairwise cosine, one tile of rows at a time. All row and column indices refer to `order`.

    The order is random and the tiles grow from `FIRST_TILE_ROWS`, so the first tiles connect most of any large cluster,
    and later tiles can omit its pairs.

    Args:
        points: Unit vectors, (points, dimensions).

    Attributes:
        order: The permutation of the points.
    """

    def __init__(self, points: Points) -> None:
        self.order = np.random.default_rng(0).permutation(len(points))
        is_half = points[:1].is_cuda and points.shape[1] > MAX_FLOAT32_DIMENSIONS
        self.vectors = map_rows(View(points, rows=self.order), Tensor.half if is_half else Tensor.float)

    def find_neighbor_pairs(self, rows: slice, min_cosine: float, components: NDArray[np.int32]) -> Indices:
        """Return the (2, pairs) of `rows` and later points that reach `min_cosine` and differ in `components`."""
        labels = torch.from_numpy(components[rows.start :]).to(self.vectors.device)
        pairs = (
            (self._compute_tile(rows) >= min_cosine) & (labels[: rows.stop - rows.start, None] != labels)
        ).nonzero()
        return pairs.T.cpu().numpy() + rows.start

    def estimate_max_cosines(self) -> NDArray[np.float32]:
        """Return each point's highest cosine with another point, (points,), in the input order."""
        max_cosines = torch.full((len(self.order),), -torch.inf, device=self.vectors.device)
        for rows in self.iter_row_slices():
            cosines = self._compute_tile(rows)
            max_cosines[rows].clamp_(min=cosines.amax(1))
            max_cosines[rows.start :].clamp_(min=cosines.amax(0))
        return max_cosines.cpu().numpy()[self.order.argsort()]

    def iter_row_slices(self) -> Iterator[slice]:
        """Yield the rows of each tile."""
        start, point_count = 0, len(self.order)
        while start < point_count:
            row_count = min(max(start, FIRST_TILE_ROWS), max(MAX_TILE_ELEMENTS // (point_count - start), 1))
            yield slice(start, start := min(start + row_count, point_count))

    def _compute_tile(self, rows: slice) -> Tensor:
        """Return the float32 cosines of `rows` with the points from `rows.start`; the diagonal and below are -inf."""
        left, right = self.vectors[rows], self.vectors[rows.start :].T
        cosines = left @ right if left.dtype == torch.float32 else torch.mm(left, right, out_dtype=torch.float32)
        indices = torch.arange(len(left), device=left.device)
        cosines[:, : len(left)].masked_fill_(indices[:, None] >= indices, -torch.inf)
        return cosines
