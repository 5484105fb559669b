"""Label-free evidence that identities split one subject or merge several."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import Tensor

from crossface.clustering.points import Indices, Points, View
from crossface.labeling.identity_similarity import IdentityFrames, IdentitySimilarity
from crossface.labeling.whitening import center_points, project_to_principal_spaces

COHESION_MARGIN = 0.25  # of the way from the nearest impostor's similarity to the median identity's weakest link
MIN_YAW_DEVIATION = 12  # in degrees; below it, the nose's offset is the face's own and not its pose


@dataclass(frozen=True)
class IdentityReview:
    """How doubtful each identity is. Both arrays are (identities,), and are positive where the doubt is warranted.

    Attributes:
        nearest: The index of each identity's most similar other one.
        split_doubt: By how much that similarity exceeds what impostors reach.
        merge_doubt: By how much the weakest link between the identity's own frames falls short of a genuine link.
    """

    nearest: Indices
    split_doubt: NDArray[np.floating[Any]]
    merge_doubt: NDArray[np.floating[Any]]

    @classmethod
    def from_labels(cls, embeddings: Points, labels: Indices, spectra: NDArray[np.str_], groups: Indices) -> Self:
        """Review the two or more identities of `labels`. The arguments are those of `IdentityFrames.from_labels`."""
        frames = IdentityFrames.from_labels(embeddings, labels, spectra, groups)
        similarity = IdentitySimilarity.from_frames(frames)
        cohesion = np.array(
            [
                _compute_cohesion(vectors[members >= 0], *(keys[members[members >= 0]] for keys in (spectra, groups)))
                for vectors, members in zip(frames.vectors.numpy(), frames.members, strict=True)
            ]
        )
        impostor_level = float(np.median(similarity.highest))
        min_cohesion = impostor_level + COHESION_MARGIN * max(float(np.median(cohesion)) - impostor_level, 0)
        return cls(similarity.nearest, similarity.split_doubt, min_cohesion - cohesion)

    @property
    def doubt(self) -> NDArray[np.floating[Any]]:
        """The larger of the two doubts."""
        return np.maximum(self.split_doubt, self.merge_doubt)


def reduce_embeddings(embeddings: Points, spectra: NDArray[np.str_]) -> Tensor:
    """Return the (images, dimensions) `embeddings` on their leading principal axes, centered within their `spectra`."""
    rows = {str(name): np.flatnonzero(spectra == name) for name in np.unique(spectra)}
    reduced = project_to_principal_spaces({name: center_points(View(embeddings, rows=rows[name])) for name in rows})[1]
    return torch.cat(list(reduced.values()))[torch.from_numpy(np.concatenate(list(rows.values())).argsort())]


def compute_pose_separation(yaws: NDArray[np.float64], labels: Indices) -> float | None:
    """Return the fraction of the variance of `yaws` that lies between the identities of `labels`.

    Near 1, each identity shows one pose, so a subject's poses are separate identities. The result is None if the heads
    do not turn or if most of `yaws`, which is (images,), is NaN.
    """
    table = pd.DataFrame({"yaw": yaws, "label": labels})[labels >= 0].dropna()
    if 2 * len(table) <= np.sum(labels >= 0) or table["yaw"].std() < MIN_YAW_DEVIATION:
        return None
    return float(table.groupby("label")["yaw"].transform("mean").var() / table["yaw"].var())


def _compute_cohesion(vectors: NDArray[np.float32], spectra: NDArray[np.str_], groups: Indices) -> float:
    """Return the cosine of the weakest link that connects the frames of a spectrum, averaged over the spectra."""
    distances = np.where(groups[:, None] == groups, 1, 2 - vectors @ vectors.T)  # 2 - cosine, as 0 means no edge
    masks = [mask for spectrum in np.unique(spectra) if (mask := spectra == spectrum).sum() > 1]
    return float(np.mean([2 - minimum_spanning_tree(distances[mask][:, mask]).max() for mask in masks] or [1]))
