"""Neighbor search: FAISS partitions points into cells, sketches estimate cosines, and full vectors verify them."""

from collections.abc import Iterator
from itertools import pairwise

import faiss
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array, triu
from torch import Tensor

from crossface.clustering.nearest import find_nearest
from crossface.clustering.points import Indices, Points, ScaledRows, iter_blocks, select_rows
from crossface.clustering.products import cast_low_precision, compute_inner_products
from crossface.clustering.sketches import Sketches

MAX_EXACT_POINT_COUNT = 30_000  # above this, only points in nearby cells are compared
EXACT_CELL_SIZE, APPROXIMATE_CELL_SIZE = 48, 160  # mean number of points in a cell
PARTITION_DIMENSIONS = 256  # sketch dimensions for the cells of an exact search, where they affect only speed
NEIGHBOR_CELL_COUNT = 16
MAX_VERIFIED_COLUMNS = 128  # for each cell and verification pass of an approximate search
TILE_ROWS, TILE_COLUMNS = 512, 4096
VERIFICATION_BATCH_SIZE = 128
MIN_DENSE_PAIRS_PER_ROW = 6  # from this density, a matrix product is faster than indexed inner products

Floats = NDArray[np.float32]
Tile = tuple[Indices, Indices, Floats]  # rows, columns, and the estimates of their cosines


class NeighborSearch:
    """Estimates and verifies pairwise cosines, one tile at a time.

    All row and column indices refer to `order`.

    Args:
        points: Unit vectors, (points, dimensions).

    Attributes:
        order: The permutation of the points that makes each cell contiguous.
        exact: Whether all pairs are estimated, or only those in nearby cells.
        error_margins: Each point's additive error bound, from sketch collisions and rounding, (points,).
    """

    def __init__(self, points: Points) -> None:
        self.points = points
        self.exact = len(points) <= MAX_EXACT_POINT_COUNT
        self.sketches = Sketches.from_points(points)
        self.order, self.cell_bounds = np.arange(len(points)), np.array([0, len(points)])
        self.vectors = self.sketches.vectors
        if not self.exact or (self.sketches.deviation and len(points) > TILE_ROWS):
            partition_vectors = self.vectors[:, :PARTITION_DIMENSIONS].contiguous() if self.exact else self.vectors
            self.order, self.cell_bounds = _partition_into_cells(
                partition_vectors, EXACT_CELL_SIZE if self.exact else APPROXIMATE_CELL_SIZE
            )
            self.vectors = select_rows(self.vectors, self.order)
        self.error_margins = self.sketches.error_margins[self.order]
        if self.sketches.deviation:
            full_precision, self.vectors = self.vectors, cast_low_precision(self.vectors)
            rounding_errors = torch.cat(
                [(block - self.vectors[rows]).norm(dim=1) for rows, block in iter_blocks(full_precision)]
            )
            self.error_margins += (
                rounding_errors.numpy() + torch.finfo(self.vectors.dtype).eps / 8
            )  # the products are rounded too
        if isinstance(points, Tensor):
            self.points = ScaledRows(points.contiguous(), torch.ones(len(points), 1))

    def iter_diagonal_tiles(self) -> Iterator[Tile]:
        """Yield the tile within each row group, where neighbors are likeliest. Its diagonal and below are -inf."""
        for start, stop in self._get_group_bounds():
            rows = np.arange(start, stop)
            estimates = compute_inner_products(self.vectors[start:stop], self.vectors[start:stop])
            yield rows, rows, np.where(rows[:, None] < rows, estimates.numpy(), np.float32(-np.inf))

    def iter_off_diagonal_tiles(self) -> Iterator[Tile]:
        """Yield the tiles between row groups, with each pair once."""
        for (start, stop), group_columns in zip(self._get_group_bounds(), self._iter_group_columns(), strict=True):
            for offset in range(0, len(group_columns), TILE_COLUMNS):
                columns = group_columns[offset : offset + TILE_COLUMNS]
                column_vectors = select_rows(
                    self.vectors, slice(columns[0], columns[-1] + 1) if self.exact else columns
                )
                yield (
                    np.arange(start, stop),
                    columns,
                    compute_inner_products(self.vectors[start:stop], column_vectors).numpy(),
                )

    def estimate_max_cosines(self) -> Floats:
        """Return each point's highest estimated cosine with another point, (points,), in the input order."""
        max_cosines = np.full(len(self.order), -np.inf, np.float32)
        for tiles in (self.iter_diagonal_tiles(), self.iter_off_diagonal_tiles()):
            for rows, columns, estimates in tiles:
                max_cosines[rows] = np.maximum(max_cosines[rows], estimates.max(1))
                max_cosines[columns] = np.maximum(max_cosines[columns], estimates.max(0))
        return max_cosines[self.order.argsort()]

    def compute_cosines(self, rows: Indices, columns: Indices, estimates: Floats) -> Floats:
        """Compute exact cosines one cell at a time, because a cell's rows share most of their columns.

        Args:
            rows: The first point of each pair, (pairs,).
            columns: The second point of each pair, (pairs,).
            estimates: The estimated cosines, (pairs,), which rank a cell's columns in an approximate search.

        Returns:
            The cosines, (pairs,); -inf for a pair that `MAX_VERIFIED_COLUMNS` excludes.
        """
        cosines, by_row = np.full(len(rows), -np.inf, np.float32), rows.argsort(kind="stable")
        for pairs in np.split(by_row, rows[by_row].searchsorted(self.cell_bounds[1:-1])):
            if not self.exact:
                ranked_columns = pd.unique(columns[pairs][np.argsort(-estimates[pairs], kind="stable")])
                pairs = pairs[np.isin(columns[pairs], ranked_columns[:MAX_VERIFIED_COLUMNS])]
            if len(pairs):
                pairs = pairs[columns[pairs].argsort(kind="stable")]
                cosines[pairs] = _compute_pair_cosines(self.points, self.order[rows[pairs]], self.order[columns[pairs]])
        return cosines

    def _get_group_bounds(self) -> list[tuple[int, int]]:
        count = len(self.order)
        return list(pairwise([*range(0, count, TILE_ROWS), count] if self.exact else self.cell_bounds.tolist()))

    def _iter_group_columns(self) -> Iterator[Indices]:
        """Yield, for each row group, the indices of the later points that it is compared with."""
        groups = self._get_group_bounds()
        if self.exact:
            yield from (np.arange(stop, len(self.order)) for _, stop in groups)
            return
        means = torch.nn.functional.normalize(
            torch.stack([self.vectors[start:stop].float().sum(0) for start, stop in groups])
        )
        nearest_cells = find_nearest(means, means, min(NEIGHBOR_CELL_COUNT, len(groups)))[1]
        adjacency = coo_array(
            (
                np.ones(nearest_cells.size),
                (np.arange(len(nearest_cells)).repeat(nearest_cells.shape[1]), nearest_cells.ravel()),
            ),
            (len(nearest_cells),) * 2,
        )
        for cells in triu(adjacency + adjacency.T, 1, "lil").rows:
            yield np.concatenate([np.empty(0, np.intp), *(np.arange(*groups[cell]) for cell in cells)])


def _partition_into_cells(vectors: Tensor, cell_size: int) -> tuple[Indices, Indices]:
    """Return the permutation that sorts `vectors` by k-means cell, and the cell bounds. Oversized cells are split."""
    options = {"niter": 3, "spherical": True, "min_points_per_centroid": 1, "max_points_per_centroid": 32}
    kmeans = faiss.Kmeans(vectors.shape[1], max(len(vectors) // cell_size, 1), **options)
    kmeans.train(vectors.numpy())
    cells = find_nearest(vectors, torch.from_numpy(kmeans.centroids), 1)[1][:, 0]
    bounds = np.unique(np.r_[0, np.bincount(cells).cumsum()])
    starts = [np.arange(start, stop, min(4 * cell_size, TILE_ROWS)) for start, stop in pairwise(bounds)]
    return cells.argsort(kind="stable"), np.concatenate([*starts, [len(cells)]])


def _compute_pair_cosines(points: Points, rows: Indices, columns: Indices) -> Floats:
    """Use indexed inner products for sparse pairs; for dense pairs, copy the rows for a matrix product."""
    (left, row_indices), (right, column_indices) = (
        np.unique(indices, return_inverse=True) for indices in (rows, columns)
    )
    if isinstance(points, ScaledRows) and len(rows) < MIN_DENSE_PAIRS_PER_ROW * (len(left) + len(right)):
        products, matrix = np.empty(len(rows), np.float32), faiss.swig_ptr(points.matrix.numpy())
        endpoints = [indices.astype(np.int64) for indices in (rows, columns)]
        row_pointer, column_pointer = map(faiss.swig_ptr, endpoints)
        faiss.pairwise_indexed_inner_product(  # type: ignore[attr-defined]
            points.shape[1], len(rows), matrix, row_pointer, matrix, column_pointer, faiss.swig_ptr(products)
        )
        return products * (points.scales[rows] * points.scales[columns]).numpy().ravel()
    queries = select_rows(points, left)
    batches = np.split(right, range(VERIFICATION_BATCH_SIZE, len(right), VERIFICATION_BATCH_SIZE))
    return torch.cat([compute_inner_products(select_rows(points, batch), queries) for batch in batches]).numpy()[
        column_indices, row_indices
    ]
