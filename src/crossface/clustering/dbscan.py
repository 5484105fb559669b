"""DBSCAN over cosine distance, with memory linear in the number of points."""

import warnings
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import validate_data

from crossface.clustering.dense_search import DenseSearch
from crossface.clustering.neighbors import Floats, NeighborSearch, Tile
from crossface.clustering.points import Indices, Points, ScaledRows, get_device

NOISE = -1
COSINE_TOLERANCE = 1e-6
PAIR_BATCH_SIZE = 2**20
# Offsets from the cosine threshold, in standard deviations of a sketch estimate. An estimate above ACCEPT_DEVIATIONS
# is accepted unverified. Each verification pass computes the exact cosine of the pairs above its offset.
ACCEPT_DEVIATIONS = 5.5
EXACT_PASS_DEVIATIONS = (1.5, -0.5, -4.25)
APPROXIMATE_PASS_DEVIATIONS = (1.5, -1.5)


class FaissDBSCAN(ClusterMixin, BaseEstimator):
    """DBSCAN that gives the labels of `sklearn.cluster.DBSCAN(metric="cosine")`, faster on long vectors.

    Above 30,000 points only nearby k-means cells are compared, so a pair within `eps` may be missed.

    Args:
        eps: The neighborhood radius, as a cosine distance above 0.
        min_samples: The minimum neighborhood size of a core point, including the point itself.

    Attributes:
        labels_: The cluster index of each point, (points,); -1 is noise.
        core_sample_indices_: The indices of the core points.
    """

    def __init__(self, eps: float = 0.6, min_samples: int = 4) -> None:
        self.eps = eps
        self.min_samples = min_samples

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Cluster the rows of `X`, (points, dimensions), and return this estimator. `y` is ignored.

        Raises:
            ValueError: If `eps` or `min_samples` is out of range, or `X` is not finite in float32.
        """
        if not isinstance(self.eps, Real) or not self.eps > 0:
            raise ValueError(f"eps must be a cosine distance above 0 (got {self.eps!r}).")
        if not isinstance(self.min_samples, Integral) or self.min_samples < 1:
            raise ValueError(f"min_samples must be an integer of at least 1 (got {self.min_samples!r}).")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # torch warns if X is read-only
            rows = torch.from_numpy(validate_data(self, X, dtype=np.float32, order="C", ensure_all_finite=False))
        if not (norms := rows.norm(dim=1, keepdim=True)).isfinite().all():
            raise ValueError("X contains NaN or infinity, or values too large for float32.")
        points = ScaledRows(rows, 1 / norms.clamp(min=1e-30))
        self.labels_, self.core_sample_indices_ = run_dbscan(points, self.eps, self.min_samples)
        return self


def run_dbscan(points: Points, eps: float, min_samples: int) -> tuple[Indices, Indices]:
    """Cluster points with DBSCAN over cosine distance.

    A pair whose sketch estimate is inconclusive is verified on the full vectors, highest estimates first, unless both
    points are already core points of one cluster. A pair at a distance of exactly `eps` is missed with a probability
    of about 1e-5, and a closer pair less often. Points on a GPU go to `run_dense_dbscan`.

    Args:
        points: Unit vectors, (points, dimensions).
        eps: The neighborhood radius, as a cosine distance.
        min_samples: The minimum neighborhood size of a core point, including the point itself.

    Returns:
        The label of each point (-1 is noise), and the indices of the core points.
    """
    if get_device(points).type == "cuda":
        return run_dense_dbscan(points, eps, min_samples)
    search = NeighborSearch(points)
    graph = _NeighborGraph(len(points), min_samples)
    threshold = 1 - eps - COSINE_TOLERANCE
    accept_threshold = search.sketches.offset_cosine(threshold, ACCEPT_DEVIATIONS)
    pass_thresholds = [
        search.sketches.offset_cosine(threshold, deviations)
        for deviations in (EXACT_PASS_DEVIATIONS if search.exact else APPROXIMATE_PASS_DEVIATIONS)
    ]
    for tiles in (search.iter_diagonal_tiles(), search.iter_off_diagonal_tiles()):
        for rows, columns, estimates in _iter_candidate_pairs(tiles, pass_thresholds[-1], search.error_margins, graph):
            error_margins = search.error_margins[rows] + search.error_margins[columns]
            resolved = estimates - error_margins >= accept_threshold
            graph.add_pairs(rows[resolved], columns[resolved])
            for min_estimate in pass_thresholds if search.sketches.deviation else ():
                pair_indices = np.flatnonzero(
                    ~resolved & (estimates + error_margins >= min_estimate) & graph.is_disconnected(rows, columns)
                )
                neighbor_pairs = pair_indices[
                    search.compute_cosines(rows[pair_indices], columns[pair_indices], estimates[pair_indices])
                    >= threshold
                ]
                graph.add_pairs(rows[neighbor_pairs], columns[neighbor_pairs])
                resolved[pair_indices] = True
    return graph.compute_labels(search.order)


def run_dense_dbscan(points: Points, eps: float, min_samples: int) -> tuple[Indices, Indices]:
    """Compute `run_dbscan` from the cosines of all pairs, on the device of `points`."""
    search, graph = DenseSearch(points), _NeighborGraph(len(points), min_samples)
    for rows in search.iter_row_slices():
        if (pairs := search.find_neighbor_pairs(rows, 1 - eps - COSINE_TOLERANCE, graph.component)).size:
            graph.add_pairs(*pairs)
    return graph.compute_labels(search.order)


def _iter_candidate_pairs(
    tiles: Iterator[Tile], min_estimate: float, error_margins: Floats, graph: _NeighborGraph
) -> Iterator[Tile]:
    """Yield the disconnected pairs that may reach `min_estimate`, in flat batches of about `PAIR_BATCH_SIZE`."""
    pending: list[Tile] = []
    for rows, columns, estimates in tiles:
        is_candidate = estimates >= (min_estimate - error_margins[rows].max()) - error_margins[columns]
        if is_candidate.any():
            row_offsets, column_offsets = np.divmod(
                np.flatnonzero(is_candidate & graph.is_disconnected(rows[:, None], columns)), len(columns)
            )
            pending.append((rows[row_offsets], columns[column_offsets], estimates[row_offsets, column_offsets]))
        if sum(len(tile[0]) for tile in pending) >= PAIR_BATCH_SIZE:
            yield _concatenate_tiles(pending)
            pending = []
    if pending:
        yield _concatenate_tiles(pending)


def _concatenate_tiles(tiles: list[Tile]) -> Tile:
    rows, columns, estimates = map(np.concatenate, zip(*tiles, strict=True))
    return rows, columns, estimates


class _NeighborGraph:
    """The connected components of the neighbor pairs added so far. A non-core point is its own component."""

    def __init__(self, point_count: int, min_samples: int) -> None:
        self.missing_neighbor_counts = np.full(point_count, min_samples - 1)
        self.component = np.arange(point_count, dtype=np.int32)
        self.noncore_pairs = np.empty((2, 0), np.intp)  # neighbor pairs with a non-core point

    def is_disconnected(self, rows: Indices, columns: Indices) -> NDArray[np.bool_]:
        """Return whether the points `rows` and `columns`, which broadcast, are in different components."""
        return self.component[rows] != self.component[columns]

    def add_pairs(self, rows: Indices, columns: Indices) -> None:
        """Record that `rows[i]` and `columns[i]` are neighbors, and merge the components of core pairs."""
        point_count = len(self.missing_neighbor_counts)
        self.missing_neighbor_counts -= np.bincount(rows, minlength=point_count) + np.bincount(
            columns, minlength=point_count
        )
        pairs = np.c_[self.noncore_pairs, np.stack([rows, columns])]
        both_core = (self.missing_neighbor_counts <= 0)[pairs].all(axis=0)
        left, right = self.component[pairs[:, both_core]].astype(np.intp)
        self.component = find_connected_components(left, right, point_count)[self.component].astype(np.int32)
        self.noncore_pairs = pairs[:, ~both_core]

    def compute_labels(self, order: Indices) -> tuple[Indices, Indices]:
        """Return the labels and the core indices, where node `i` is input point `order[i]`.

        As in scikit-learn, clusters are numbered by their first core point, and a border point takes the lowest label.
        """
        point_count, inverse_order = len(order), order.argsort()
        core = self.missing_neighbor_counts[inverse_order] <= 0
        _, first, cluster = np.unique(self.component[inverse_order][core], return_index=True, return_inverse=True)
        labels = np.full(point_count, point_count)
        labels[core] = first.argsort().argsort()[cluster]
        rows, columns = order[np.c_[self.noncore_pairs, self.noncore_pairs[::-1]]]
        np.minimum.at(labels, rows, np.where(core[columns], labels[columns], point_count))
        return np.where(labels < point_count, labels, NOISE), np.flatnonzero(core)


def find_connected_components(left: Indices, right: Indices, node_count: int) -> Indices:
    """Return the component index of each of `node_count` nodes, given undirected edges `(left[i], right[i])`."""
    edges = coo_array((np.ones(len(left), dtype=bool), (left, right)), shape=(node_count, node_count))
    return connected_components(edges, directed=False)[1].astype(np.intp)
