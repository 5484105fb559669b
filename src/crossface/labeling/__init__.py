"""Pseudo-labeling: from the embeddings of both spectra to identities."""

from crossface.labeling import k_means  # noqa: F401  (registers the k_means clusterer)
