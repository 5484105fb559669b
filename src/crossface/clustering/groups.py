"""Groups of images that are known to show one subject: clips, near-duplicate frames and cells of large clusters."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from crossface.clustering.dbscan import run_dbscan
from crossface.clustering.points import Indices, Points, View, iter_blocks
from crossface.clustering.radius import compute_pair_fraction, sample_pair_distances

MAX_FRAMES_PER_GROUP = 32  # that a group's mean is computed from
DUPLICATE_RADIUS_RATIO = 0.15  # of the median distance; different subjects are rarely within 0.25 of it
MIN_DUPLICATES_PER_IMAGE = 2  # on average; fewer do not distort the clustering
MIN_LARGE_CLUSTER_SIZE, MIN_SIZE_RATIO = 64, 4  # of the largest cluster, and of that size to the lower quartile
CELL_COUNT = 8  # for each cluster with more points


def sample_members(groups: Indices, max_count: int, order: Indices | None = None) -> Indices:
    """Choose at most `max_count` evenly spaced members of each group.

    Args:
        groups: Group indices from 0, (images,); -1 belongs to no group.
        max_count: The maximum number of members of one group.
        order: Sort keys within a group, (images,). By default the image index.

    Returns:
        Image indices, (groups.max() + 1, at most max_count), padded with -1.
    """
    indices = np.lexsort((np.arange(len(groups)) if order is None else order, groups))[np.sum(groups < 0) :]
    sizes = np.bincount(groups[indices])[:, None]
    counts, columns = np.minimum(sizes, max_count), np.arange(min(int(sizes.max()), max_count))
    positions = sizes.cumsum(0) - sizes + columns * sizes // np.maximum(counts, 1)
    return np.where(columns < counts, indices[np.minimum(positions, len(indices) - 1)], -1)


@dataclass(frozen=True)
class GroupMeans:
    """`Points` whose row g is the mean of the `source` rows in `members[g]`, as `sample_members` returns them."""

    source: Points
    members: Indices

    @property
    def shape(self) -> tuple[int, int]:
        """(groups, dimensions)."""
        return len(self), self.source.shape[1]

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, rows: slice | Indices) -> Tensor:
        members = self.members[rows]
        owners, sums = torch.from_numpy(np.nonzero(members >= 0)[0]), torch.zeros(len(members), self.shape[1])
        for block_rows, block in iter_blocks(View(self.source, rows=members[members >= 0])):
            sums.index_add_(0, owners[block_rows], block)
        return sums.div_(torch.from_numpy((members >= 0).sum(1, keepdims=True)))


def fill_missing_clips(clips: Indices) -> Indices:
    """Return (images,) `clips` with an index of its own in place of each -1."""
    return np.where(clips < 0, clips.max() + 1 + np.arange(len(clips)), clips)


def group_near_duplicates(embeddings: Points, spectra: NDArray[np.str_], clips: Indices) -> Indices:
    """Extend `clips` by the chains of near-duplicate frames among the images that have no clip.

    A spectrum with few near-duplicates is left as it is. Distances are measured before centering, because a long
    recording shifts the mean towards its subject.

    Args:
        embeddings: (images, dimensions).
        spectra: The spectrum name of each image, (images,).
        clips: Clip indices, (images,); -1 for none.

    Returns:
        Group indices from 0 with no gaps, (images,). An image with no clip and no duplicate is a group of its own.
    """
    groups = fill_missing_clips(clips)
    for spectrum in np.unique(spectra):
        if len(rows := np.flatnonzero((spectra == spectrum) & (clips < 0))) <= MIN_DUPLICATES_PER_IMAGE:
            continue
        points = View(embeddings, F.normalize, rows)
        radius = DUPLICATE_RADIUS_RATIO * float(np.median(distances := sample_pair_distances(points)))
        if radius > 0 and compute_pair_fraction(distances, radius) * (len(rows) - 1) >= MIN_DUPLICATES_PER_IMAGE:
            labels = run_dbscan(points, radius, min_samples=1)[0]
            groups[rows] = groups[rows[np.unique(labels, return_index=True)[1]]][labels]
    return np.unique(groups, return_inverse=True)[1]


def group_large_clusters(points: Points, clusters: Indices) -> Indices:
    """Divide each large cluster into a few cells, if the clusters' sizes are very uneven.

    A subject with hundreds of distinct frames dominates the mean, the whitening and the granularity, at the cost of
    subjects with a few. Cells grow around farthest points, so a subject who was merged into the cluster gets their own.

    Args:
        points: (points, dimensions).
        clusters: The cluster index of each point, (points,); -1 is noise.

    Returns:
        A cell index for each point, (points,). A point outside the large clusters is a cell of its own.
    """
    cells, sizes = np.arange(len(clusters)), np.bincount(clusters[clusters >= 0])
    if not len(sizes) or sizes.max() < max(MIN_LARGE_CLUSTER_SIZE, MIN_SIZE_RATIO * np.quantile(sizes, 0.25)):
        return cells
    for cluster in np.flatnonzero(sizes > CELL_COUNT):
        rows = np.flatnonzero(clusters == cluster)
        members, highest_cosines = View(points, F.normalize, rows), np.full(len(rows), -np.inf)
        for _ in range(CELL_COUNT):
            seed = int(highest_cosines.argmin())
            vector = members[seed : seed + 1][0]
            cosines = torch.cat([block @ vector for _, block in iter_blocks(members)]).numpy()
            cells[rows[cosines > highest_cosines]] = rows[seed]
            highest_cosines = np.maximum(highest_cosines, cosines)
    return cells
