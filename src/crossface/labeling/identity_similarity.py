"""Comparing identities frame by frame, to find a subject who is split between two of them.

A centroid blurs the views of an identity, so a frontal clip is not near the centroid of a clip in which the head turns.
Each of its frames is still near one frame of that clip.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from crossface.clustering.clusters import compact_labels
from crossface.clustering.dbscan import NOISE, find_connected_components
from crossface.clustering.groups import sample_members
from crossface.clustering.nearest import find_nearest
from crossface.clustering.points import Indices, Points, View, unwrap_device_points
from crossface.labeling.whitening import center_points, project_to_principal_spaces

MAX_FRAMES_PER_IDENTITY = 24
CANDIDATE_COUNT = 8  # nearest centroids, whose frames are compared
BATCH_SIZE = 64
SPLIT_MARGIN = 0.15  # over the median second-highest similarity, which estimates the nearest impostor's
MIN_MERGE_SIMILARITY, MAX_SECOND_RATIO = 0.5, 0.75  # a whitened cosine, and the second-highest over the highest


@dataclass(frozen=True)
class IdentityFrames:
    """A sample of each identity's images, spread over its spectra and groups.

    Attributes:
        members: Image indices, (identities, frames), padded with -1.
        vectors: Their centered and whitened unit vectors, (identities, frames, components), padded with zeros.
    """

    members: Indices
    vectors: Tensor

    @classmethod
    def from_labels(cls, embeddings: Points, labels: Indices, spectra: NDArray[np.str_], groups: Indices) -> Self:
        """Sample (images, dimensions) `embeddings`, given each image's label (-1 for none), spectrum and group."""
        names, spectrum_indices = np.unique(spectra, return_inverse=True)
        members = sample_members(labels, MAX_FRAMES_PER_IDENTITY, spectrum_indices * len(groups) + groups)
        masks = {str(name): mask for name in names if (mask := (members >= 0) & (spectra[members] == name)).any()}
        embeddings = unwrap_device_points(embeddings)
        views = {name: center_points(View(embeddings, rows=members[mask])) for name, mask in masks.items()}
        whitened = project_to_principal_spaces(views)[0]
        vectors = torch.zeros(*members.shape, next(iter(whitened.values())).shape[1])
        for name, mask in masks.items():
            vectors[torch.from_numpy(mask)] = whitened[name].cpu()
        return cls(members, vectors)


@dataclass(frozen=True)
class IdentitySimilarity:
    """Each identity's most similar other identity. All arrays are (identities,).

    The similarity of A to B is the mean, over A's frames, of the highest whitened cosine with a frame of B.

    Attributes:
        nearest: The index of the most similar other identity.
        highest: The similarity to it.
        second: The similarity to the next, or 0 if there are only two identities.
    """

    nearest: Indices
    highest: NDArray[np.float32]
    second: NDArray[np.float32]

    @classmethod
    def from_frames(cls, identity_frames: IdentityFrames) -> Self:
        """Compare the two or more identities of `identity_frames`."""
        frames, is_frame = identity_frames.vectors, torch.from_numpy(identity_frames.members >= 0)
        centroids = F.normalize(frames.sum(1))
        candidates = find_nearest(centroids, centroids, min(CANDIDATE_COUNT + 1, len(centroids)))[1]
        similarities = torch.zeros(candidates.shape)
        for rows in torch.arange(len(frames)).split(BATCH_SIZE):
            others = torch.from_numpy(candidates)[rows]
            cosines = torch.einsum("ifd,icgd->icfg", frames[rows], frames[others])
            best = cosines.masked_fill(~is_frame[others][:, :, None], -1).amax(3) * is_frame[rows, None]
            similarities[rows] = (best.sum(2) / is_frame[rows].sum(1, keepdim=True)).where(others != rows[:, None], 0)
        values, columns = similarities.topk(2)
        return cls(candidates[np.arange(len(candidates)), columns[:, 0].numpy()], *values.numpy().T)

    @property
    def split_doubt(self) -> NDArray[np.floating[Any]]:
        """By how much each identity's `highest` exceeds what two different subjects usually reach."""
        return self.highest - np.median(self.second) - SPLIT_MARGIN


def merge_split_identities(labels: Indices, similarity: IdentitySimilarity) -> Indices:
    """Merge each split identity with its nearest, and return the new `labels`, (images,).

    A small identity that may be split but has no clear match, as with hooded faces, is left out: as a class of its own
    it would be trained apart from its subject's other images.
    """
    is_doubtful, highest = similarity.split_doubt > 0, similarity.highest
    is_certain = is_doubtful & (highest >= MIN_MERGE_SIMILARITY) & (similarity.second <= MAX_SECOND_RATIO * highest)
    sources, sizes = np.flatnonzero(is_certain), np.bincount(labels[labels != NOISE]).clip(max=MAX_FRAMES_PER_IDENTITY)
    merged = find_connected_components(sources, similarity.nearest[sources], len(sizes))
    is_ambiguous = is_doubtful & (np.bincount(merged)[merged] == 1) & (sizes < np.median(sizes))
    return np.append(compact_labels(merged, ~is_ambiguous), NOISE)[labels]
