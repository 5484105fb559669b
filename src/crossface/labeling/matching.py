"""Matchers, which link visible clusters to infrared clusters.

Each takes the visible and the infrared `Clusters`, and returns `Links`: the visible and the infrared cluster index of
every link, each (links,). The cluster counts are at least 1 and may differ, and any cluster may stay unmatched.
"""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from crossface.clustering.clusters import Clusters
from crossface.clustering.nearest import find_nearest
from crossface.clustering.points import Indices
from crossface.errors import CrossfaceError
from crossface.plugins import register

SINKHORN_ITERATIONS = 100

Links = tuple[Indices, Indices]


@register("matcher", "vote")
def match_by_vote(visible: Clusters, infrared: Clusters) -> Links:
    """Link each `visible` cluster to the `infrared` centroid nearest to a strict majority of its images.

    This is the rule of Nikhal et al. Several visible clusters may link to one infrared cluster.
    """
    is_clustered = visible.labels >= 0
    assignments = np.stack([visible.labels, find_nearest(visible.points, infrared.centroids, 1)[1][:, 0]])[
        :, is_clustered
    ]
    (cluster, nearest_cluster), vote_counts = np.unique(assignments, axis=1, return_counts=True)
    has_majority = 2 * vote_counts > np.bincount(assignments[0])[cluster]
    return cluster[has_majority], nearest_cluster[has_majority]


@register("matcher", "mutual_best")
def match_mutual_best(visible: Clusters, infrared: Clusters) -> Links:
    """Link each `visible` and `infrared` cluster whose centroids are mutual nearest neighbors."""
    nearest_infrared = find_nearest(visible.centroids, infrared.centroids, 1)[1][:, 0]
    nearest_visible = find_nearest(infrared.centroids, visible.centroids, 1)[1][:, 0]
    linked = np.flatnonzero(nearest_visible[nearest_infrared] == np.arange(visible.count))
    return linked, nearest_infrared[linked]


@register("matcher", "hungarian")
def match_hungarian(visible: Clusters, infrared: Clusters) -> Links:
    """Link `visible` to `infrared` clusters one-to-one, maximizing the total gain. Each link's gain is positive."""
    gains = _compute_link_gains(visible, infrared).clamp(min=0).numpy()
    rows, columns = linear_sum_assignment(gains, maximize=True)
    is_positive = gains[rows, columns] > 0
    return rows[is_positive], columns[is_positive]


@register("matcher", "transport")
def match_by_transport(visible: Clusters, infrared: Clusters, softness: float) -> Links:
    """Link the clusters that exchange more than half of their mass in a Sinkhorn transport plan.

    The plan has an extra row and column for unmatched mass.

    Args:
        visible: The visible clusters.
        infrared: The infrared clusters.
        softness: The entropic regularization, in units of cosine similarity.

    Raises:
        CrossfaceError: If `softness` is not a number above 0.
    """
    if not isinstance(softness, int | float) or not softness > 0:
        raise CrossfaceError(f"matcher.softness must be a number above 0 (got {softness!r}).")
    plan = F.pad(
        _compute_link_gains(visible, infrared) / softness, (0, 1, 0, 1)
    )  # log domain; the padding is unconstrained
    for _ in range(SINKHORN_ITERATIONS):
        plan[:-1] = plan[:-1].log_softmax(1)
        plan[:, :-1] = plan[:, :-1].log_softmax(0)
    plan = plan[:-1, :-1].exp()
    masses, columns = plan.max(1)
    rows = torch.where(masses > 0.5)[0]
    return rows.numpy(), columns[rows].numpy()


def _compute_link_gains(visible: Clusters, infrared: Clusters) -> Tensor:
    """Return the centroid cosines minus the median second-best cosine, which estimates an impostor's best match."""
    cosines = visible.centroids @ infrared.centroids.T
    second_best = [matrix.topk(2).values[:, 1] for matrix in (cosines, cosines.T) if matrix.shape[1] > 1]
    return cosines - (min(matrix.median().item() for matrix in second_best) if second_best else 0)
