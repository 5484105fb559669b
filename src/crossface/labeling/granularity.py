"""Hierarchical clustering of one spectrum, and selection of a level by the other spectra's assignment margin."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from crossface.clustering.clusters import compute_centroids, compute_label_means
from crossface.clustering.dbscan import run_dbscan
from crossface.clustering.dense_search import DenseSearch
from crossface.clustering.neighbors import NeighborSearch
from crossface.clustering.points import Indices, select_rows
from crossface.clustering.products import compute_inner_products

COSINE_DECAY = 0.92  # the ratio of each round's cosine threshold to the previous round's
MIN_COSINE = 0.02
MAX_QUERY_COUNT, QUERY_BATCH_SIZE = 1024, 256
CANDIDATE_RATIO, MIN_UNWHITENED_RATIO, TIE_RATIO = 0.6, 0.85, 0.98  # fractions of the highest assignment margin
MAX_SPLIT_COUNT, MIN_COARSE_GAIN = 8, 2  # a level with this many times fewer clusters needs this many times the margin
MIN_CORRECTED_COUNT = 64  # levels of fewer clusters are compared by their plain margins
CLIP_TIE_RATIO = 0.93  # a later step merges split clips, and nothing separates merged ones


def build_hierarchy(points: Tensor) -> Iterator[tuple[float, Indices]]:
    """Merge clusters in rounds of DBSCAN with an increasing radius.

    Each round clusters the previous round's cluster means. The inner product of two means is the mean cosine of their
    pairs, so an outlier in one subject's cluster does not chain it to another subject.

    Args:
        points: Unit vectors, (points, dimensions).

    Yields:
        The radius and the labels, (points,), of each level, from singletons to the coarsest with 2 or more clusters.
    """
    labels, means, cosine = np.arange(len(points)), points, 1.0
    yield 0.0, labels
    # The mean cosine of two clusters is at most the maximum cosine of their points, so a round skips most clusters.
    search_class = DenseSearch if points.is_cuda else NeighborSearch
    max_cosines: NDArray[np.floating] = search_class(points).estimate_max_cosines() + 1e-5
    while (cosine := cosine * COSINE_DECAY) >= MIN_COSINE:
        if len(active := np.flatnonzero(max_cosines >= cosine)) < 2:
            continue
        active_labels = run_dbscan(select_rows(means, active), 1 - cosine, min_samples=1)[0]
        merged = np.arange(len(means))
        merged[active] = active[np.unique(active_labels, return_index=True)[1]][active_labels]
        merged = np.unique(merged, return_inverse=True)[1]
        if merged.max() == 0:
            return
        if merged.max() + 1 < len(means):
            labels, max_cosines = merged[labels], pd.Series(max_cosines).groupby(merged).max().to_numpy()
            means = compute_label_means(points, labels)
            yield 1 - cosine, labels


def compute_assignment_margin(points: Tensor, labels: Indices, queries: Tensor) -> float:
    """Compute the mean difference between each query's highest and second-highest centroid cosine.

    The margin is low if a subject is split (two near centroids) or subjects are merged (no near centroid).

    Args:
        points: Unit vectors of one spectrum, (points, dimensions).
        labels: Their cluster indices, (points,), with at least 2 clusters.
        queries: Unit vectors of the other spectra, (queries, dimensions).
    """
    means = compute_centroids(points, labels)
    cosines = torch.cat(
        [compute_inner_products(batch, means).topk(2).values for batch in queries.split(QUERY_BATCH_SIZE)]
    )
    return float((cosines[:, 0] - cosines[:, 1]).mean())


def select_granularity(
    whitened: dict[str, Tensor], unwhitened: dict[str, Tensor], spectrum: str, tie_ratio: float = TIE_RATIO
) -> tuple[float, Indices]:
    """Select the level of one spectrum's hierarchy with the highest assignment margin for the other spectra.

    With few subjects and many frames, whitening also amplifies within-subject variation, and so favors too fine a
    level. Levels with a low margin in the unwhitened space are therefore excluded. Among few centroids the margin
    is high by chance, so a much coarser level excludes others only if its margin is much higher. A near tie goes to the
    finer level, because training can correct a split but not a merge.

    Args:
        whitened: Whitened unit vectors by spectrum, each (images, dimensions).
        unwhitened: The same points before whitening.
        spectrum: The key of the spectrum to cluster.
        tie_ratio: The fraction of the highest margin from which a finer level is a near tie.

    Returns:
        The selected level's radius and its labels, (images,).
    """
    levels = list(build_hierarchy(whitened[spectrum]))
    cluster_counts = np.array([labels.max() + 1 for _, labels in levels])
    # By chance alone, the best of k centroids leads the next by about 1 / sqrt(log k), which favors coarse levels.
    corrections = np.sqrt(np.log(cluster_counts.clip(min=MIN_CORRECTED_COUNT)))

    def compute_margins(space: dict[str, Tensor], level_mask: NDArray[np.bool_]) -> NDArray[np.float64]:
        other_points = [points for other_spectrum, points in space.items() if other_spectrum != spectrum]
        queries = torch.cat([points[:: -(-sum(map(len, other_points)) // MAX_QUERY_COUNT)] for points in other_points])
        return corrections * np.array(
            [
                compute_assignment_margin(space[spectrum], level[1], queries) if is_selected else 0
                for level, is_selected in zip(levels, level_mask, strict=True)
            ]
        )

    margins = compute_margins(whitened, np.full(len(levels), True))
    unwhitened_margins = compute_margins(
        unwhitened, margins >= tie_ratio * CANDIDATE_RATIO * margins.max()
    )  # only these can be selected
    best = margins.argmax()
    is_credible = (MAX_SPLIT_COUNT * cluster_counts >= cluster_counts[best]) | (
        unwhitened_margins >= MIN_COARSE_GAIN * unwhitened_margins[best]
    )
    reference = unwhitened_margins[is_credible & (margins >= CANDIDATE_RATIO * margins.max())].max()
    margins[unwhitened_margins < MIN_UNWHITENED_RATIO * reference] = -1
    return levels[np.argmax(margins >= tie_ratio * margins.max())]
