"""The two stages that whiten the within-subject scatter. Both weight each of a subject's spectra equally."""

import torch
from torch import Tensor

from crossface.subspace.linear import CenteredFeatures, Stage, compute_principal_axes


class PairWhitening(Stage):
    """The paper's Eq. 1 to 4: optional PCA, whitening of the pairs' deviations, then PCA of the pair centers.

    A pair is a subject's spectra. Its center is the mean of their means, so the image counts need not be equal.

    Args:
        components: The output size of the initial PCA, or None to skip it.
        shrinkage: The multiple of the deviations' mean variance that is added to each of their variances.
    """

    def __init__(self, components: int | None = None, shrinkage: float = 0.0) -> None:
        self.components, self.shrinkage = components, shrinkage

    def _compute_weights(self, centered: CenteredFeatures) -> Tensor:
        axes = centered.compute_span(self.components) if self.components else None
        whitening, centers = _compute_whitening(centered if axes is None else centered.project(axes), self.shrinkage)
        rotated = whitening @ torch.linalg.eigh(centers.T @ centers)[1].flip(1)
        return rotated if axes is None else axes @ rotated


class Discriminant(Stage):
    """Fisher's linear discriminant analysis.

    Args:
        components: The maximum output size. The data limit it to the subject count minus 1.
        shrinkage: Regularizes the within-subject scatter by `shrinkage * features / degrees of freedom`. That term
            vanishes with many images, and keeps the scatter invertible with two images per subject.
    """

    def __init__(self, components: int | None = None, shrinkage: float = 0.2) -> None:
        self.components, self.shrinkage = components, shrinkage

    def _compute_weights(self, centered: CenteredFeatures) -> Tensor:
        subject_count, _, feature_count = centered.cell_sums.shape
        degrees_of_freedom = max(len(centered.groups.subjects) - subject_count, 1)
        whitening, centers = _compute_whitening(centered, self.shrinkage * feature_count / degrees_of_freedom)
        return whitening @ compute_principal_axes(centers, min(self.components or subject_count, subject_count - 1))[1]


def _compute_whitening(centered: CenteredFeatures, shrinkage: float) -> tuple[Tensor, Tensor]:
    """Return the matrix that whitens the within-subject deviations of `centered`, and the whitened subject centers."""
    counts = centered.groups.counts
    centers = (centered.cell_sums / counts.clamp(min=1)[..., None]).sum(1) / (counts > 0).sum(1, keepdim=True)
    scatter, identity = centered.compute_scatter(centers), torch.eye(centers.shape[1], dtype=centers.dtype)
    min_shrinkage = torch.finfo(scatter.dtype).eps * 16 * len(scatter)  # for axes with no within-subject variance
    ridge = max(shrinkage, min_shrinkage) * (float(scatter.diag().mean()) or 1)
    whitening = torch.linalg.solve_triangular(torch.linalg.cholesky(scatter + ridge * identity).T, identity, upper=True)
    return whitening, (centers - centers.mean(0)) @ whitening
