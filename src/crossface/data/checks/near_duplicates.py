"""Chains of nearly identical crops, found in O(n log n) time with no network.

Descriptors are integers whose products float32 holds exactly, so that no result depends on the CPU or the thread count.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from crossface.data.cache.crops import Crops
from crossface.data.checks.duplicates import compute_descriptors, label_components, map_crop_batches
from crossface.data.samples import Rows

BAND = 4, 16  # of DCT frequencies: lower ones are alike in all faces, and higher ones change with a shift of a pixel
SCALE = 1024  # the length of a descriptor
MAX_DISTANCE = 0.03  # of a link; on simulated sets, the nearest crops of two subjects were 0.077 apart
MAX_DISTANCE_RATIO, SPREAD_QUANTILE, SPREAD_SAMPLE_SIZE = 0.04, 0.99, 512
TREE_COUNT, MAX_LEAF_SIZE = 4, 256
MAX_LAG, LAG_RADIUS_RATIO, LAG_BLOCK_SIZE = 8, 2, 4096
MIN_ORDERED_FRACTION = 0.25  # of a block's pairs at one lag that are linked, if its frames are in temporal order

Descriptors = NDArray[np.int16]


def describe_crops(crops: Crops, rows: Rows) -> Descriptors:
    """Return a descriptor of the thumbnail of each of one or more `rows`, reading `crops` in batches."""

    def describe_batch(pixels: NDArray[np.uint8]) -> Descriptors:
        return np.rint(SCALE * compute_descriptors(pixels, BAND, np.float64)).astype(np.int16)

    return np.concatenate(list(map_crop_batches(describe_batch, crops, rows, "Selecting")))


def compute_distances(descriptors: Descriptors) -> NDArray[np.float32]:
    """Return the (n, n) cosine distances of n `descriptors`. A crop with no detail is at 1 from all others."""
    vectors = descriptors.astype(np.float32)
    distances = 1 - vectors @ vectors.T / SCALE**2
    np.fill_diagonal(distances, 0)
    return distances


def find_chains(descriptors: Descriptors) -> Rows:
    """Return an index for each of the `descriptors` of one spectrum, which is shared along chains of near-duplicates.

    A link is at most `MAX_DISTANCE` long, and shorter if all crops are alike, as under a strong fixed pattern. Only the
    pairs within a leaf of a random projection tree are compared. A missed link can split a chain, and never joins two.
    Where the frames are in temporal order, those at most `MAX_LAG` apart may be `LAG_RADIUS_RATIO` times as distant,
    because few such pairs show two subjects.
    """
    rng, count = np.random.default_rng(0), len(descriptors)
    spread = np.quantile(compute_distances(descriptors[rng.permutation(count)[:SPREAD_SAMPLE_SIZE]]), SPREAD_QUANTILE)
    radius, roots = min(MAX_DISTANCE, MAX_DISTANCE_RATIO * float(spread)), np.empty((TREE_COUNT, count), np.intp)
    for tree_roots in roots:
        for leaf in _iter_leaves(descriptors, np.arange(count), rng):
            labels = connected_components(csr_array(compute_distances(descriptors[leaf]) <= radius))[1]
            tree_roots[leaf] = leaf[np.unique(labels, return_index=True)[1]][labels]
    tree_links = np.stack([np.tile(np.arange(count), TREE_COUNT), roots.ravel()])
    return label_components([tree_links, *_iter_lag_links(descriptors, LAG_RADIUS_RATIO * radius)], count)


def _iter_lag_links(descriptors: Descriptors, radius: float) -> Iterator[Rows]:
    """Yield the (2, pairs) indices of `descriptors` within `radius` and `MAX_LAG`, in blocks that are not shuffled."""
    for start in range(0, len(descriptors), LAG_BLOCK_SIZE):
        vectors = descriptors[start : start + LAG_BLOCK_SIZE + MAX_LAG].astype(np.float32)
        links = {
            lag: start + np.flatnonzero(1 - np.vecdot(vectors[:-lag], vectors[lag:]) / SCALE**2 <= radius)
            for lag in range(1, MAX_LAG + 1)
        }
        if max(map(len, links.values())) >= MIN_ORDERED_FRACTION * len(vectors):
            yield from (np.stack([indices, indices + lag]) for lag, indices in links.items())


def _iter_leaves(descriptors: Descriptors, indices: Rows, rng: np.random.Generator) -> Iterator[Rows]:
    """Halve `indices` along the line through two random members, until each part has at most `MAX_LEAF_SIZE`."""
    if len(indices) <= MAX_LEAF_SIZE:
        yield indices
        return
    first, second = descriptors[rng.choice(indices, 2, replace=False)].astype(np.float32)
    order = (descriptors[indices].astype(np.float32) @ (first - second)).argsort(kind="stable")
    for half in np.array_split(indices[order], 2):
        yield from _iter_leaves(descriptors, half, rng)
