"""Neighbor search and DBSCAN over cosine distance, on FAISS or on a device."""

from crossface.clustering.dbscan import FaissDBSCAN

__all__ = ["FaissDBSCAN"]
