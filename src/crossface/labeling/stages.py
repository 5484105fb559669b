"""The stages that revise a `Labeling`, and the one that calls a `labeler` plug-in."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike

from crossface.clustering.clusters import compact_labels
from crossface.clustering.dbscan import NOISE
from crossface.clustering.groups import MAX_FRAMES_PER_GROUP, GroupMeans, sample_members
from crossface.clustering.points import Indices
from crossface.errors import CrossfaceError
from crossface.labeling.annotations import Annotations
from crossface.labeling.constraints import apply_known_subjects, separate_distinct_points
from crossface.labeling.embedded_images import EmbeddedImages
from crossface.labeling.identity_similarity import IdentityFrames, IdentitySimilarity, merge_split_identities
from crossface.labeling.pseudo_labels import MIN_IDENTITY_COUNT, Labeling
from crossface.labeling.view_joining import join_views

type Stage = Callable[[EmbeddedImages, Annotations, Labeling], Labeling]

ALL_MAPS_COSINE_SCALE = 0.7  # finer maps vary more between a subject's images than the first map does


def merge_identities(images: EmbeddedImages, annotations: Annotations, labeling: Labeling) -> Labeling:
    """Merge the identities whose frames show one subject. Without groups of frames, there is nothing to correct."""
    groups = cast(Indices, labeling.groups)
    if groups.max() + 1 == len(groups) or labeling.identity_count <= MIN_IDENTITY_COUNT:
        return labeling
    frames = IdentityFrames.from_labels(images.points, labeling.labels, annotations.spectra, groups)
    if images.turn_probe and len(images.layout.sizes) > 1:
        frames = replace(frames, vectors=frames.vectors / ALL_MAPS_COSINE_SCALE**0.5)
    merged = merge_split_identities(labeling.labels, IdentitySimilarity.from_frames(frames))
    return replace(labeling, labels=merged) if merged.max() + 1 >= MIN_IDENTITY_COUNT else labeling


def join_turned_identities(images: EmbeddedImages, annotations: Annotations, labeling: Labeling) -> Labeling:
    """Join the identities that show one subject from different directions."""
    if not images.turn_probe or labeling.identity_count <= MIN_IDENTITY_COUNT:
        return labeling
    joined = join_views(images.compute_cell_means(labeling.labels), images.uses_cca)
    return replace(labeling, labels=np.append(joined, NOISE)[labeling.labels])


def separate_distinct_clips(images: EmbeddedImages, annotations: Annotations, labeling: Labeling) -> Labeling:
    """Give different labels to the clips that were seen at once."""
    if not len(annotations.distinct_clips):
        return labeling
    groups, (clips, clip_images) = cast(Indices, labeling.groups), np.unique(annotations.clips, return_index=True)
    pairs = groups[clip_images[clips.searchsorted(annotations.distinct_clips)]]
    means = GroupMeans(images.points, sample_members(groups, MAX_FRAMES_PER_GROUP))
    rows, pairs = np.unique(groups, return_index=True)[1], pairs[pairs[:, 0] != pairs[:, 1]]
    labels = separate_distinct_points(labeling.labels[rows], means, annotations.spectra[rows], pairs)
    return replace(labeling, labels=labels[groups])


def apply_subjects(images: EmbeddedImages, annotations: Annotations, labeling: Labeling) -> Labeling:
    """Let the given subjects override the labels. With no earlier stage, they are the labels."""
    labels = apply_known_subjects(labeling.labels, annotations.subjects, cast(Indices, labeling.groups))
    return replace(labeling, labels=labels)


@dataclass(frozen=True)
class PluginStage:
    """Takes the labels from `labeler`, a plug-in, whose `state_dict` is checkpointed if it has one."""

    labeler: Callable[[EmbeddedImages, Annotations], ArrayLike]

    def __call__(self, images: EmbeddedImages, annotations: Annotations, labeling: Labeling) -> Labeling:
        result = self.labeler(images, annotations)
        labels = np.asarray(result.cpu() if isinstance(result, torch.Tensor) else result)
        if labels.shape != labeling.labels.shape or labels.dtype.kind not in "iu":
            raise CrossfaceError(
                f"The labeler must return an integer for each of {len(labeling.labels)} images, with -1 for none "
                f"(got {labels.dtype} of shape {labels.shape})."
            )
        labels = compact_labels(labels, labels >= 0)
        return replace(labeling, labels=labels, clusters=labels)

    def state_dict(self) -> dict[str, Any]:
        """Return the plug-in's keys of a checkpoint."""
        return {"plugin": self.labeler.state_dict()} if hasattr(self.labeler, "state_dict") else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore a `state_dict`."""
        if hasattr(self.labeler, "load_state_dict"):
            self.labeler.load_state_dict(state_dict["plugin"])
