"""Conversion between a DBSCAN radius and the fraction of pairs within it."""

import numpy as np
import torch
from numpy.typing import NDArray

from crossface.clustering.points import Points

MAX_SAMPLE_SIZE = 2048


def sample_pair_distances(points: Points) -> NDArray[np.float32]:
    """Return the cosine distances, (pairs,), between the unit vectors `points`, (points, dimensions).

    Above `MAX_SAMPLE_SIZE` points, it uses a seeded sample that is the same every epoch.
    """
    is_sampled = len(points) > MAX_SAMPLE_SIZE
    sample = points[
        np.random.default_rng(0).choice(len(points), MAX_SAMPLE_SIZE, replace=False) if is_sampled else slice(None)
    ]
    first, second = torch.triu_indices(len(sample), len(sample), offset=1, device=sample.device)
    return (1 - sample @ sample.T)[first, second].clamp(0, 2).cpu().numpy()


def compute_pair_fraction(distances: NDArray[np.float32], radius: float) -> float:
    """Return the fraction of `distances` that are at most `radius`."""
    return float(np.mean(distances <= radius))


def find_radius(distances: NDArray[np.float32], fraction: float) -> float:
    """Return the radius that includes `fraction` of `distances`."""
    return float(np.quantile(distances, fraction))
