"""Pseudo-labels that treat each clip, and each run of near-duplicate frames, as one point."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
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
from crossface.labeling.constraints import apply_known_subjects, separate_distinct_points
from crossface.labeling.identity_similarity import IdentityFrames, IdentitySimilarity, merge_split_identities
from crossface.labeling.matching import Links
from crossface.labeling.pseudo_labels import MIN_IDENTITY_COUNT, Clusterer, ClusteringConfig, Labeling, PseudoLabeler


class ClipLabeler:
    """Labels the mean of each group of frames, so that a long clip neither splits nor outweighs the others.

    Without `clustering.eps` or a `clusterer`, the first call also groups near-duplicate frames and the frames of very
    large clusters, and every call merges the identities that share a subject. With no groups at all, the
    labels are those of `PseudoLabeler`.

    Args:
        config: The `clustering` config section.
        spectra: The spectrum name of each image, (images,).
        anchor: The spectrum that every other spectrum is matched to.
        match: A matcher, called with the anchor's clusters and those of one other spectrum.
        clusterer: A replacement for DBSCAN.
        clips: Clip indices, (images,); -1 for none. A clip has one spectrum.
        subjects: Subject indices, (images,); -1 where unknown. They override the clustering.
        distinct_clips: Pairs of clips that show different subjects, (pairs, 2). They get different labels.
        frame_counts: The number of frames that each image stands for, (images,), as `min_samples` counts them.

    Attributes:
        groups: The group index of each image, (images,), once it is known.

    Raises:
        CrossfaceError: If `anchor` is absent or the only spectrum, or a spectrum has fewer than 2 groups.
    """

    def __init__(
        self,
        config: ClusteringConfig,
        spectra: NDArray[np.str_],
        anchor: str,
        match: Callable[[Clusters, Clusters], Links],
        clusterer: Clusterer | None = None,
        clips: Indices | None = None,
        subjects: Indices | None = None,
        distinct_clips: Indices | None = None,
        frame_counts: Indices | None = None,
    ) -> None:
        self.subjects, self.distinct_clips, self.frame_counts = subjects, distinct_clips, frame_counts
        self.config, self.spectra, self._arguments = config, spectra, (anchor, match, clusterer)
        self.clips = np.full(len(spectra), -1) if clips is None else clips
        self._is_adaptive, self._has_inferred_groups = config.eps is None and clusterer is None, False
        self._set_groups(fill_missing_clips(self.clips))

    def __call__(
        self, embeddings: Points, join_views: Callable[[Indices], Indices] | None = None, cosine_scale: float = 1
    ) -> Labeling:
        """Return the `Labeling` of `embeddings`, (images, dimensions). Raises as `PseudoLabeler` does.

        With `clustering.join_views`, `join_views` revises the labels before the known subjects and clips are applied.
        `cosine_scale` is a subject's cosine in these embeddings, relative to that in one map of the whole head.
        """
        join_views = join_views if self.config.join_views else None
        has_views = join_views is not None
        needs_groups = self._is_adaptive and not self._has_inferred_groups
        if needs_groups:
            self._set_groups(group_near_duplicates(embeddings, self.spectra, self.clips))
        points = self._get_group_points(embeddings)
        labeling = self._labeler(points, has_views)
        if needs_groups:
            self._has_inferred_groups = True
            cells = group_large_clusters(points, labeling.labels if labeling.clusters is None else labeling.clusters)
            if len(np.unique(cells)) < len(cells):
                self._set_groups(cells[self.groups])
                labeling = self._labeler(points := self._get_group_points(embeddings), has_views)
        if self._has_groups:
            labeling = self._expand_labeling(labeling, embeddings, cosine_scale)
        if join_views and labeling.identity_count > MIN_IDENTITY_COUNT:
            labeling = replace(labeling, labels=join_views(labeling.labels))
        if self.distinct_clips is not None and len(self.distinct_clips):
            labeling = replace(labeling, labels=self._separate_clips(labeling.labels, points, self.distinct_clips))
        if self.subjects is None:
            return labeling
        return replace(labeling, labels=apply_known_subjects(labeling.labels, self.subjects, self.groups))

    def select_images(self, representatives: Indices, groups: Indices) -> ClipLabeler:
        """Return a new labeler of the images in `representatives`, in ascending order.

        Args:
            representatives: The index of the image that stands for each image, (images,), within its clip or group.
            groups: Group indices, (images,); -1 for none. The images of a group that have no clip become one, which
                has the subject that any of them has.
        """
        indices, frame_counts = np.unique(representatives, return_counts=True)
        clips = np.where((self.clips < 0) & (groups >= 0), self.clips.max() + 1 + groups, self.clips)
        if (subjects := self.subjects) is not None:
            group_subjects = np.full(groups.max() + 1, -1)
            np.maximum.at(group_subjects, groups[groups >= 0], subjects[groups >= 0])
            subjects = np.where(groups < 0, subjects, group_subjects[groups])[indices]
        spectra, clips = self.spectra[indices], clips[indices]
        return ClipLabeler(self.config, spectra, *self._arguments, clips, subjects, self.distinct_clips, frame_counts)

    @property
    def _has_groups(self) -> bool:
        return bool(self.groups.max() + 1 < len(self.groups))

    def _get_group_points(self, embeddings: Points) -> Points:
        if not self._has_groups:
            return embeddings
        means = GroupMeans(embeddings, sample_members(self.groups, MAX_FRAMES_PER_GROUP))
        return map_rows(means) if isinstance(embeddings, Tensor) else materialize_if_small(means)

    def _expand_labeling(self, labeling: Labeling, embeddings: Points, cosine_scale: float) -> Labeling:
        """Turn the `labeling` of the groups into one of the images, and merge its split identities."""
        labels = labeling.labels[self.groups]
        if self._is_adaptive and labeling.identity_count > MIN_IDENTITY_COUNT:
            frames = IdentityFrames.from_labels(embeddings, labels, self.spectra, self.groups)
            frames = replace(frames, vectors=frames.vectors / cosine_scale**0.5)
            merged = merge_split_identities(labels, IdentitySimilarity.from_frames(frames))
            labels = merged if merged.max() + 1 >= MIN_IDENTITY_COUNT else labels
        clusters = None if labeling.clusters is None else labeling.clusters[self.groups]
        return replace(labeling, labels=labels, clusters=clusters)

    def _separate_clips(self, labels: Indices, points: Points, clip_pairs: Indices) -> Indices:
        clips, clip_images = np.unique(self.clips, return_index=True)
        pairs, group_images = (
            self.groups[clip_images[clips.searchsorted(clip_pairs)]],
            np.unique(self.groups, return_index=True)[1],
        )
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        return separate_distinct_points(labels[group_images], points, self.spectra[group_images], pairs)[self.groups]

    def state_dict(self) -> dict[str, Any]:
        """Return what the first call has fixed, for a checkpoint."""
        groups = {"groups": torch.from_numpy(self.groups)} if self._has_inferred_groups else {}
        return {"shares": self._labeler.shares, **groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore a `state_dict`."""
        if "groups" in state_dict:
            self._set_groups(state_dict["groups"].numpy())
            self._has_inferred_groups = True
        self._labeler.shares = state_dict["shares"]

    def _set_groups(self, groups: Indices) -> None:
        """Number the groups by their first image, so that groups of one image keep the images' order."""
        _, first_images, inverse = np.unique(groups, return_index=True, return_inverse=True)
        self.groups = first_images.argsort().argsort()[inverse]
        sizes = np.bincount(self.groups, self.frame_counts).astype(np.intp)
        self._labeler = PseudoLabeler(self.config, self.spectra[np.sort(first_images)], *self._arguments, sizes)
