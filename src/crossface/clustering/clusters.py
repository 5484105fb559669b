"""Labeled points and their centroids."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from crossface.clustering.points import Indices, Points, get_device, iter_blocks, unwrap_device_points


@dataclass(frozen=True)
class Clusters:
    """The clusters of one spectrum, as a matcher receives them.

    Attributes:
        points: Unit vectors, (images, dimensions).
        labels: The cluster index of each point, (images,); -1 is noise.
    """

    points: Points
    labels: Indices

    @property
    def count(self) -> int:
        """The number of clusters, excluding noise."""
        return int(self.labels.max()) + 1

    @cached_property
    def centroids(self) -> Tensor:
        """The unit-length mean of each cluster, (count, dimensions)."""
        return compute_centroids(self.points, self.labels)


def compute_label_means(points: Points, labels: Indices) -> Tensor:
    """Average the points of each label.

    Args:
        points: Vectors, (points, dimensions).
        labels: Labels from 0, (points,). Points labeled -1 are excluded.

    Returns:
        The means, (labels.max() + 1, dimensions), on the device of `points`. A label with no points has a zero row.
    """
    source = unwrap_device_points(points)
    bin_indices = torch.from_numpy(labels + 1).to(get_device(source))
    sums = torch.zeros(int(labels.max()) + 2, points.shape[1], device=bin_indices.device)
    for rows, block in iter_blocks(source):
        sums.index_add_(0, bin_indices[rows], block)
    return sums.div_(bin_indices.bincount().clamp(min=1)[:, None])[1:].to(get_device(points))


def compute_centroids(points: Points, labels: Indices) -> Tensor:
    """Return `compute_label_means(points, labels)` with each row normalized to unit length."""
    return F.normalize(means := compute_label_means(points, labels), out=means)


def compact_labels(labels: Indices, keep_mask: NDArray[np.bool_]) -> Indices:
    """Renumber `labels` consecutively from 0, in sorted order, and set them to -1 where `keep_mask` is False."""
    compacted = np.full(len(labels), -1)
    compacted[keep_mask] = np.unique(labels[keep_mask], return_inverse=True)[1]
    return compacted
