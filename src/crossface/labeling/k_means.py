"""k-means as an alternative to DBSCAN. It needs the number of subjects, and labels no image as noise."""

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans

from crossface.clustering.points import Indices
from crossface.errors import CrossfaceError
from crossface.plugins import register

INITIALIZATION_COUNT = 3


@register("clusterer", "k_means")
class KMeansClusterer:
    """Seeded k-means with `count` clusters. Raises `CrossfaceError` unless `count` is an integer of at least 2."""

    def __init__(self, count: int) -> None:
        if not isinstance(count, int) or count < 2:
            raise CrossfaceError(f"clusterer.count must be an integer of at least 2 (got {count!r}).")
        self.count = count

    def fit_predict(self, points: NDArray[np.float32]) -> Indices:
        """Return the cluster index of each row of `points`, (images, dimensions).

        Raises:
            CrossfaceError: If there are fewer than `count` rows.
        """
        if len(points) < self.count:
            raise CrossfaceError(f"clusterer.count is {self.count}, and a spectrum has only {len(points)} images.")
        return KMeans(self.count, n_init=INITIALIZATION_COUNT, random_state=0).fit_predict(points).astype(np.intp)
