"""First and second moments of labeled features, accumulated chunk by chunk so that the rows need not fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from crossface.subspace.linear import Groups, assign_sketch_buckets, compute_leading_eigenpairs, orthonormalize_rows

BLOCK_SIZE = 256  # features; only the blocks of a scatter matrix on and above its diagonal are computed


@dataclass(frozen=True)
class CenteredMoments:
    """`CenteredFeatures` without the rows.

    Attributes:
        groups: The labels of the rows.
        cell_sums: The sum of each cell's centered rows, (subjects, spectra, features).
        scatter: The scatter of the rows about their cells' means, (features, features).
        balanced_scatter: The same, with each cell's term divided by its row count.
        sketch: The sums of the centered rows by `assign_sketch_buckets`, without bucket 0; or None.
    """

    groups: Groups
    cell_sums: Tensor
    scatter: Tensor
    balanced_scatter: Tensor
    sketch: Tensor | None = None

    def project(self, matrix: Tensor) -> CenteredMoments:
        scatter, balanced_scatter = (matrix.T @ square @ matrix for square in (self.scatter, self.balanced_scatter))
        return CenteredMoments(self.groups, self.cell_sums @ matrix, scatter, balanced_scatter)

    def compute_sum_of_squares(self) -> float:
        return float(self.scatter.diag().double().sum() + self._scale_cell_sums().square().sum(1).double().sum())

    def compute_span(self, max_count: int | None) -> Tensor:
        between = self._scale_cell_sums()
        gram = self.scatter.addmm(between.T, between)
        basis = None
        if self.sketch is not None and len(self.sketch) == max_count:
            basis = orthonormalize_rows(self.sketch @ gram)
        return compute_leading_eigenpairs(gram, max_count)[1] if basis is None else basis

    def compute_scatter(self, centers: Tensor) -> Tensor:
        counts = self.groups.counts
        deviations = (self.cell_sums / counts.clamp(min=1)[..., None] - centers[:, None])[counts > 0]
        return self.balanced_scatter.addmm(deviations.T, deviations) / len(deviations)

    def _scale_cell_sums(self) -> Tensor:
        """Return (cells, features) rows whose Gram matrix is the scatter between the cells."""
        return self.cell_sums.flatten(0, 1) / self.groups.counts.clamp(min=1).view(-1, 1).sqrt()


def order_rows(groups: Groups) -> Tensor:
    """Return the row indices in the order that `MomentAccumulator` adds fastest: by the cell's row count, then cell."""
    return (groups.counts.ravel()[groups.cells] * groups.counts.numel() + groups.cells).argsort(stable=True)


class MomentAccumulator:
    """Accumulates the moments of several subspaces of one set of patch descriptors.

    Args:
        groups: The labels of all rows.
        patch_indices: Each subspace's patches, (subspaces, patches per subspace). Together they cover all patches.
        descriptor_size: The length of a patch's descriptor.
        component_count: The `max_count` of the `compute_span` call for which a sketch is accumulated.
    """

    def __init__(
        self, groups: Groups, patch_indices: Tensor, descriptor_size: int, component_count: int | None
    ) -> None:
        self.groups, self.patch_indices = groups, patch_indices
        row_shape = int(patch_indices.max()) + 1, descriptor_size
        feature_count = patch_indices.shape[1] * descriptor_size
        self.added_counts = torch.zeros(groups.counts.numel())
        self.cell_means = torch.zeros(groups.counts.numel(), *row_shape)
        self.buckets = assign_sketch_buckets(len(groups.cells), feature_count, component_count or feature_count)
        self.bucket_sums = torch.zeros(0 if self.buckets is None else int(self.buckets.max()) + 1, *row_shape)
        # Summation by parts: the balanced scatter is `weight * scatters + corrections`, so a row is multiplied once.
        self.scatters, self.corrections = torch.zeros(2, len(patch_indices), feature_count, feature_count)
        self.weight = 0.0

    def add_rows(self, rows: Tensor, descriptors: Tensor) -> None:
        """Add the (n, patches, descriptor_size) `descriptors` of the (n,) `rows`, which have not been added before."""
        if self.buckets is not None:
            self.bucket_sums.index_add_(0, self.buckets[rows], descriptors)
        cells, cell_indices, counts = self.groups.cells[rows].unique(return_inverse=True, return_counts=True)
        means = torch.zeros(len(cells), *descriptors.shape[1:]).index_add_(0, cell_indices, descriptors)
        means /= counts.view(-1, 1, 1)
        # Chan's pairwise update: where a cell continues, the difference of its two means is one more residual.
        shifts, earlier_counts = means - self.cell_means[cells], self.added_counts[cells]
        fractions, is_continued = counts / (earlier_counts + counts), earlier_counts > 0
        self.cell_means.index_add_(0, cells, shifts * fractions.view(-1, 1, 1))
        self.added_counts[cells] += counts
        shifts = shifts[is_continued] * (earlier_counts * fractions)[is_continued].sqrt().view(-1, 1, 1)
        residuals = torch.cat([descriptors - means[cell_indices], shifts])
        cell_sizes = self.groups.counts.ravel()[torch.cat([cells[cell_indices], cells[is_continued]])]
        for cell_size in cell_sizes.unique().tolist():
            self._add_residuals(residuals[cell_sizes == cell_size], 1 / cell_size)

    def iter_moments(self) -> Iterator[tuple[CenteredMoments, Tensor]]:
        """Yield each subspace's moments and (features,) mean, after all rows have been added."""
        counts = self.added_counts[:, None]
        for patch_indices, scatter, correction in zip(self.patch_indices, self.scatters, self.corrections, strict=True):
            cell_means, sketch = self.cell_means[:, patch_indices].flatten(1), None
            mean = (cell_means * counts).sum(0) / counts.sum()
            if self.buckets is not None:
                sketch = (self.bucket_sums[:, patch_indices].flatten(1) - self.buckets.bincount()[:, None] * mean)[1:]
            cell_sums = ((cell_means - mean) * counts).view(*self.groups.counts.shape, -1)
            scatters = (upper.triu() + upper.triu(1).T for upper in (scatter, self.weight * scatter + correction))
            yield CenteredMoments(self.groups, cell_sums, next(scatters), next(scatters), sketch), mean

    def _add_residuals(self, residuals: Tensor, weight: float) -> None:
        if weight != self.weight:
            self.corrections.add_(self.scatters, alpha=self.weight - weight)
            self.weight = weight
        feature_count = self.scatters.shape[1]
        for patch_indices, scatter in zip(self.patch_indices, self.scatters, strict=True):
            features = residuals.index_select(1, patch_indices).flatten(1)
            for start, stop in pairwise([*range(0, feature_count, BLOCK_SIZE), feature_count]):
                scatter[start:stop, start:].addmm_(features[:, start:stop].T, features[:, start:])
