"""Joining the identities that show one subject from different directions."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from crossface.clustering.clusters import compact_labels
from crossface.clustering.dbscan import find_connected_components
from crossface.clustering.points import Indices, select_rows
from crossface.recognition.heads.frontalization import FRONTAL, VIEW_COUNT
from crossface.recognition.heads.frontalization_fit import CellMeans, fit_frontalizers

ROUND_COUNT = 3
MIN_IDENTITY_COUNT = 4  # in each view; fewer give no impostor distribution
NEIGHBOR_COUNT = 5  # whose mean similarity measures hubness
# By how many deviations of the impostor similarities a match must exceed their median: across views, and within one.
MIN_TURNED_DEVIATIONS, MIN_FRONTAL_DEVIATIONS = 1.5, 4
MAD_TO_DEVIATION = 1.4826


def join_views(cells: CellMeans, cca: bool = True) -> Indices:
    """Return a new label for each identity of `cells`, or -1. `cca` is `template.cca`.

    A turned identity joins the frontal one that is its mutual nearest neighbor. Each round fits the frontalizers to the
    joins of the round before. If most of the identities without a frontal view have joined one, the rest get -1: as
    classes of their own, they would be trained apart from their subjects.

    Last, an identity that is still only frontal, such as a visit with a hood, joins one with several views if the last
    map, which by default shows the face alone, clearly matches.
    """
    has_view = np.zeros((cells.labels.max() + 1, VIEW_COUNT), bool)
    has_view[cells.labels, cells.views] = True
    joined, has_frontal = np.arange(len(has_view)), has_view[:, FRONTAL]
    if has_view.all():
        return joined
    for _ in range(ROUND_COUNT):
        prototypes, links = _compute_prototypes(cells, joined, cca), []
        for view in range(1, VIEW_COUNT):
            rows, columns = np.flatnonzero(has_view[:, view]), np.flatnonzero(has_frontal)
            similarities = torch.stack([_compare_views(part, rows, view, columns) for part in prototypes]).sum(0)
            turned, frontal = _match_mutually(similarities, rows, columns, MIN_TURNED_DEVIATIONS)
            # Two identities that both have both views were compared in each, and found to differ.
            links.append(np.stack([turned, frontal])[:, ~(has_frontal[turned] & has_view[frontal, view])])
        previous, joined = joined, _connect_identities(links, len(has_view))
        if np.array_equal(previous, joined):
            break
    has_turned = np.isin(joined, joined[has_view[:, 1:].any(1)])
    rows, columns = np.flatnonzero(has_frontal & ~has_turned), np.flatnonzero(has_frontal & has_turned)
    similarities = _compare_views(prototypes[-1], rows, FRONTAL, columns)
    joined = _connect_identities(
        [*links, _match_mutually(similarities, rows, columns, MIN_FRONTAL_DEVIATIONS)], len(has_view)
    )
    is_anchored = np.isin(joined, joined[has_frontal])
    return compact_labels(joined, is_anchored | (2 * np.sum(is_anchored & ~has_frontal) < np.sum(~has_frontal)))


def _compare_views(prototypes: Tensor, rows: Indices, view: int, columns: Indices) -> Tensor:
    """Return the cosines of the identities `rows` in `view` with the frontal identities `columns`."""
    return select_rows(prototypes[:, view], rows) @ select_rows(prototypes[:, FRONTAL], columns).T


def _connect_identities(links: list[Indices], identity_count: int) -> Indices:
    sources, targets = np.concatenate(links, axis=1)
    return find_connected_components(sources, targets, identity_count)


def _compute_prototypes(cells: CellMeans, joined: Indices, cca: bool) -> list[Tensor]:
    """Return each frontalized map, summed over the spectra, as (identities, views, length) unit vectors."""
    indices, parts = torch.from_numpy(cells.labels * VIEW_COUNT + cells.views), []
    for frontalizer, maps in zip(
        fit_frontalizers(replace(cells, labels=joined[cells.labels]), cca), cells.maps, strict=True
    ):
        sums = torch.zeros(len(joined) * VIEW_COUNT, maps.shape[1] * maps.shape[2] * frontalizer.channels.shape[2])
        for spectrum in np.unique(cells.spectra):
            rows = np.flatnonzero(cells.spectra == spectrum)
            sums.index_add_(
                0,
                select_rows(indices, rows),
                F.normalize(frontalizer(select_rows(maps, rows), spectrum, torch.eye(VIEW_COUNT)[cells.views[rows]])),
            )
        parts.append(F.normalize(sums).unflatten(0, (-1, VIEW_COUNT)))
    return parts


def _match_mutually(similarities: Tensor, rows: Indices, columns: Indices, min_deviations: float) -> Indices:
    """Return the (2, pairs) `rows` and `columns` that are each other's best after a correction for hubness.

    A pair needs `min_deviations` robust standard deviations of all `similarities` above their median.
    """
    if not len(rows) or len(columns) < MIN_IDENTITY_COUNT:
        return np.empty((2, 0), np.intp)
    hubness = [
        similarities.topk(min(NEIGHBOR_COUNT, similarities.shape[axis]), axis).values.mean(axis, True)
        for axis in (0, 1)
    ]
    corrected = similarities - (hubness[1] + hubness[0] * (len(rows) > NEIGHBOR_COUNT)) / 2
    indices, best, offsets = torch.arange(len(rows)), corrected.argmax(1), similarities - similarities.median()
    deviations = offsets[indices, best] / (MAD_TO_DEVIATION * offsets.abs().median()).clamp(min=1e-12)
    is_match = ((corrected.argmax(0)[best] == indices) & (deviations >= min_deviations)).numpy()
    return np.stack([rows, columns[best.numpy()]])[:, is_match]
