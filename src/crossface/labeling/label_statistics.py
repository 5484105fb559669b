"""Diagnostics of an epoch's pseudo-labels. They are reported only, and do not affect training."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from crossface.clustering.dbscan import NOISE
from crossface.clustering.points import Indices
from crossface.labeling.pseudo_labels import Labeling


def compute_label_statistics(labeling: Labeling, previous_labels: Indices, subjects: Indices) -> dict[str, Any]:
    """Summarize one epoch's pseudo-labels.

    Args:
        labeling: The epoch's labels, clusters and links.
        previous_labels: The previous epoch's labels, (images,); -1 where there is none.
        subjects: The true subject indices, (images,); -1 where unknown.

    Returns:
        `clusters`, `images_used`, `coverage`, `radius` and `clusters_found`; and, where they can be computed,
        `stability` (the adjusted Rand index with `previous_labels`), `links`, `purity` and `link_precision`.
    """
    labels = labeling.labels
    used = labels != NOISE
    statistics: dict[str, Any] = {
        "clusters": labeling.identity_count,
        "images_used": int(used.sum()),
        "coverage": float(used.mean()),
        "radius": labeling.radii,
        "clusters_found": labeling.cluster_counts,
    }
    if (labeled_in_both := used & (previous_labels != NOISE)).any():
        statistics["stability"] = adjusted_rand_score(previous_labels[labeled_in_both], labels[labeled_in_both])
    if labeling.clusters is None:  # the labels are the subjects, or those of an earlier epoch
        return statistics
    if known_count := int(np.sum(used & (subjects != NOISE))):
        statistics["purity"] = int(_find_majority_subjects(labels, subjects)["count"].sum()) / known_count
    if labeling.links is not None:
        statistics["links"] = labeling.links.shape[1]
        cluster_subjects = _find_majority_subjects(labeling.clusters, subjects)["subject"]
        link_subjects = pd.DataFrame(labeling.links.T).apply(lambda endpoint: endpoint.map(cluster_subjects)).dropna()
        if known_count and len(link_subjects):
            statistics["link_precision"] = float(np.mean(link_subjects[0] == link_subjects[1]))
    return statistics


def compute_label_outcomes(labels: Indices, subjects: Indices) -> tuple[float, float, float]:
    """Compare cluster `labels` with the true `subjects`, both (images,).

    Returns:
        The fractions of images that show their cluster's most frequent subject, that show another, and that are noise.
    """
    correct_count = int(_find_majority_subjects(labels, subjects)["count"].sum())
    noise_count = int(np.sum(labels == NOISE))
    return (
        correct_count / len(labels),
        (len(labels) - correct_count - noise_count) / len(labels),
        noise_count / len(labels),
    )


def _find_majority_subjects(labels: Indices, subjects: Indices) -> pd.DataFrame:
    """Return each label's most frequent `subject` and its `count`, indexed by label."""
    pairs = pd.DataFrame({"label": labels, "subject": subjects})[(labels != NOISE) & (subjects != NOISE)]
    return pairs.value_counts().reset_index().drop_duplicates("label").set_index("label")
