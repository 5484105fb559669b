"""Pseudo-labeling of embeddings: neighbor search, DBSCAN in each spectrum, and cluster matching across spectra."""

from crossface.clustering import k_means  # noqa: F401  (registers the k_means clusterer)
from crossface.clustering.dbscan import FaissDBSCAN

__all__ = ["FaissDBSCAN"]
