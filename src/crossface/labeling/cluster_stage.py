"""The first stage of the built-in labeler: clustering and matching, with each clip as one point."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from crossface.clustering.clusters import Clusters
from crossface.clustering.groups import (
    MAX_FRAMES_PER_GROUP,
    GroupMeans,
    fill_missing_clips,
    group_large_clusters,
    group_near_duplicates,
    sample_members,
)
from crossface.clustering.points import Indices, Points, map_rows, materialize_if_small
from crossface.data.spectra import VISIBLE
from crossface.labeling.annotations import Annotations
from crossface.labeling.embedded_images import EmbeddedImages
from crossface.labeling.matching import Links
from crossface.labeling.pseudo_labels import Clusterer, ClusteringConfig, Labeling, PseudoLabeler


class ClusterStage:
    """Labels the mean of each group of frames, so that a long clip neither splits nor outweighs the others.

    With `clustering.group_frames`, the first call also groups near-duplicates and the frames of very large clusters.

    Args:
        config: The `clustering` config section.
        match: A matcher, called with the visible clusters and those of one other spectrum.
        clusterer: A replacement for DBSCAN.

    Attributes:
        groups: The group index of each image, once the first call has inferred them.
        shares: Those of `PseudoLabeler`.
    """

    def __init__(
        self, config: ClusteringConfig, match: Callable[[Clusters, Clusters], Links], clusterer: Clusterer | None = None
    ) -> None:
        self.config, self.match, self.clusterer = config, match, clusterer
        self.groups: Indices | None = None
        self.shares: dict[str, float] = {}

    def __call__(self, images: EmbeddedImages, annotations: Annotations, _: Labeling) -> Labeling:
        """Return a new `Labeling`. Raises as `PseudoLabeler` does."""
        infers_groups = self.config.group_frames and self.groups is None
        if infers_groups:
            self.groups = sort_groups(group_near_duplicates(images.points, annotations.spectra, annotations.clips))
        groups = sort_groups(fill_missing_clips(annotations.clips)) if self.groups is None else self.groups
        points, labeler = _average_groups(images.points, groups), self.build_group_labeler(annotations, groups)
        labeling = labeler(points, images.turn_probe is not None)
        if infers_groups:
            cells = group_large_clusters(points, labeling.labels if labeling.clusters is None else labeling.clusters)
            if len(np.unique(cells)) < len(cells):
                self.groups = sort_groups(cells[groups])
                return self(images, annotations, labeling)
        self.shares = labeler.shares
        clusters = None if labeling.clusters is None else labeling.clusters[groups]
        return replace(labeling, labels=labeling.labels[groups], clusters=clusters, groups=groups)

    def build_group_labeler(self, annotations: Annotations, groups: Indices) -> PseudoLabeler:
        """Return the labeler of the means of `groups`. Raises CrossfaceError if a spectrum has too few."""
        spectra = annotations.spectra[np.unique(groups, return_index=True)[1]]
        sizes = np.bincount(groups, annotations.frame_counts).astype(np.intp)
        labeler = PseudoLabeler(self.config, spectra, VISIBLE, self.match, self.clusterer, sizes)
        labeler.shares = self.shares
        return labeler

    def state_dict(self) -> dict[str, Any]:
        """Return what the first call has fixed, for a checkpoint."""
        return {"shares": self.shares} | ({} if self.groups is None else {"groups": torch.from_numpy(self.groups)})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore a `state_dict`."""
        self.shares = state_dict["shares"]
        self.groups = state_dict["groups"].numpy() if "groups" in state_dict else None


def sort_groups(groups: Indices) -> Indices:
    """Number the (images,) `groups` by their first image, so that groups of one image keep the images' order."""
    _, first_images, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return first_images.argsort().argsort()[inverse]


def _average_groups(points: Points, groups: Indices) -> Points:
    if groups.max() + 1 == len(groups):
        return points
    means = GroupMeans(points, sample_members(groups, MAX_FRAMES_PER_GROUP))
    return map_rows(means) if isinstance(points, Tensor) else materialize_if_small(means)
