"""Correcting pseudo-labels by what is known for certain: given subjects, and faces that were seen at once."""

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from crossface.clustering.clusters import compact_labels, compute_label_means
from crossface.clustering.dbscan import NOISE
from crossface.clustering.points import Indices, Points, select_rows


def apply_known_subjects(labels: Indices, subjects: Indices, groups: Indices) -> Indices:
    """Return `labels` corrected by the known `subjects`. All arrays are (images,), with -1 for none.

    An image with a subject gets that subject's label, as do the other images of its group. An identity that holds one
    known subject passes it on to its other images, which joins the identities of a split subject. If it holds several,
    its other images are left out.
    """
    table = pd.DataFrame({"label": labels, "subject": subjects, "group": groups}).replace(NOISE, np.nan)
    by_group = table.groupby("group")["subject"]
    table["subject"] = table["subject"].fillna(by_group.transform("max").where(by_group.transform("nunique") == 1))
    by_label = table.groupby("label")["subject"]
    subject_counts = by_label.transform("nunique")
    combined = (
        table["subject"]
        .fillna(by_label.transform("max").where(subject_counts == 1))
        .fillna((table["label"] + int(subjects.max()) + 1).where(subject_counts == 0))
    )
    return compact_labels(combined.to_numpy(), combined.notna().to_numpy())


def separate_distinct_points(labels: Indices, points: Points, spectra: NDArray[np.str_], pairs: Indices) -> Indices:
    """Split each identity that holds two points which are known to show different subjects.

    Each point of such an identity goes with the nearer of the two, after its spectrum's mean is subtracted.

    Args:
        labels: The identity of each point, (points,); -1 for none.
        points: (points, dimensions).
        spectra: The spectrum name of each point, (points,).
        pairs: The indices of the points that differ, (pairs, 2).

    Returns:
        New labels, in which no pair shares one.
    """
    labels, (first_labels, second_labels) = labels.copy(), labels[pairs.T]
    if not len(conflicts := pairs[(first_labels == second_labels) & (first_labels != NOISE)]):
        return labels
    spectrum_indices = np.unique(spectra, return_inverse=True)[1]
    means = compute_label_means(points, spectrum_indices)

    def read_centered(rows: Indices) -> Tensor:
        return F.normalize(select_rows(points, rows) - means[torch.from_numpy(spectrum_indices[rows])])

    for pair in conflicts:
        if labels[pair[0]] == labels[pair[1]]:  # an earlier split may have separated them
            rows = np.flatnonzero(labels == labels[pair[0]])
            is_second = (read_centered(rows) @ read_centered(pair).T).argmax(1).bool().numpy()
            labels[rows[(is_second | (rows == pair[1])) & (rows != pair[0])]] = labels.max() + 1
    return labels
