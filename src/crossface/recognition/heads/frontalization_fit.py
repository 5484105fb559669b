"""Closed-form fitting of a `Frontalizer` to the mean maps of identities."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crossface.clustering.clusters import compute_label_means
from crossface.clustering.points import Indices, Points, View, select_rows
from crossface.data.spectra import VISIBLE
from crossface.recognition.heads.feature_maps import MapLayout
from crossface.recognition.heads.frontalization import FRONTAL, MIRRORED_VIEWS, VIEW_COUNT, Frontalizer
from crossface.recognition.heads.head_fit import compute_matrix_power

MAX_IDENTITY_COUNT = 256  # for the covariances
MAX_COMPONENT_COUNT = 16
MIN_PAIR_COUNT = 4  # identities with a frontal and a turned view, below which positions are not moved
RIDGE = 0.3  # times the mean variance, for channels and for positions
ROW_PENALTY = 400  # times the mean variance and the squared vertical distance in map heights: a turn keeps the rows


@dataclass(frozen=True)
class CellMeans:
    """The mean maps of each cell, which is one identity in one spectrum and one view. The arrays are (cells,)."""

    labels: Indices
    spectra: NDArray[np.str_]
    views: Indices
    maps: list[Tensor]  # each (cells, orientations, positions, channels)
    layout: MapLayout

    @classmethod
    def from_embeddings(
        cls, embeddings: Points, layout: MapLayout, labels: Indices, spectra: NDArray[np.str_], views: Indices
    ) -> Self:
        """Average (images, length) `embeddings`, given each image's label (-1 for none), spectrum and view."""
        names, spectrum_indices = np.unique(spectra, return_inverse=True)
        rows = np.flatnonzero(labels >= 0)
        cells, indices = np.unique(np.c_[labels, spectrum_indices, views][rows], axis=0, return_inverse=True)
        points = View(embeddings, layout.normalize_maps, rows)
        means = compute_label_means(points, indices).view(len(cells), -1, sum(layout.sizes)).split(layout.sizes, dim=2)
        maps = [values.unflatten(2, (-1, shape[2])) for values, shape in zip(means, layout.shapes, strict=True)]
        return cls(cells[:, 0], names[cells[:, 1]], cells[:, 2], maps, layout)


def fit_frontalizers(cells: CellMeans, cca: bool, previous: list[Frontalizer] | None = None) -> list[Frontalizer]:
    """Fit a frontalizer to each map of `cells`. A mirrored identity counts as another one.

    Args:
        cells: The training identities.
        cca: Whether to project the channels onto those that correlate between visible and infrared maps.
        previous: Frontalizers for frontal faces. Their channels and frontal means are kept.
    """
    kept = np.flatnonzero(np.unique(cells.labels, return_inverse=True)[1] < MAX_IDENTITY_COUNT)
    orientations = np.arange(cells.maps[0].shape[1])
    labels = np.unique(2 * cells.labels[kept, None] + orientations, return_inverse=True)[1].ravel()
    views = np.c_[cells.views, np.take(MIRRORED_VIEWS, cells.views)][kept][:, orientations].ravel()
    spectra = cells.spectra[kept].repeat(len(orientations))
    frontalizers = []
    for index, (maps, shape) in enumerate(zip(cells.maps, cells.layout.shapes, strict=True)):
        samples, means = _center_samples(select_rows(maps, kept).flatten(0, 1), spectra, views)
        pairs = _PairedMaps.from_samples(samples, labels, spectra != VISIBLE, views, shape[0])
        if previous:
            channels, old_means = previous[index].channels, previous[index].means
            means = old_means | {
                name: mean - mean[FRONTAL] + old_means.get(name, mean)[FRONTAL] for name, mean in means.items()
            }
        else:
            channels = pairs.fit_channels() if cca else torch.eye(shape[2]).repeat(2, 1, 1)
        frontalizers.append(Frontalizer(means, channels, pairs.fit_positions(channels)))
    return frontalizers


def remove_centering(frontalizer: Frontalizer) -> Frontalizer:
    """Return `frontalizer` with zero means, for `template.centre=false`."""
    return replace(frontalizer, means={name: 0 * mean for name, mean in frontalizer.means.items()})


def add_ridge(moments: Tensor, ridge: float = RIDGE) -> Tensor:
    """Return the square matrix `moments` with `ridge` times the mean of its diagonal added to the diagonal."""
    return moments + torch.eye(len(moments)) * (ridge * moments.diagonal().mean()).clamp(min=1e-12)


def _center_samples(samples: Tensor, spectra: NDArray[np.str_], views: Indices) -> tuple[Tensor, dict[str, Tensor]]:
    """Subtract, in place, the mean of each spectrum and view. A view without samples gets its spectrum's mean."""
    names, spectrum_indices = np.unique(spectra, return_inverse=True)
    membership = (spectrum_indices == np.arange(len(names))[:, None, None]) * (
        1e-6 + (views == np.arange(VIEW_COUNT)[:, None])
    )
    weights = torch.tensor(membership / membership.sum(2, keepdims=True), dtype=torch.float32)
    means = (weights @ samples.flatten(1)).unflatten(2, samples.shape[1:])
    return samples.sub_(means[spectrum_indices, views]), dict(zip(map(str, names), means, strict=True))


@dataclass(frozen=True)
class _PairedMaps:
    """Centered `maps`, (2 sides, VIEW_COUNT, identities, positions, channels), zero where not `is_present`."""

    maps: Tensor
    is_present: Tensor  # (2, VIEW_COUNT, identities)
    row_count: int

    @classmethod
    def from_samples(
        cls, samples: Tensor, labels: Indices, sides: NDArray[np.bool_], views: Indices, row_count: int
    ) -> Self:
        shape = 2, VIEW_COUNT, int(labels.max()) + 1
        indices = torch.from_numpy(np.ravel_multi_index((sides.astype(np.intp), views, labels), shape))
        counts = indices.bincount(minlength=int(np.prod(shape)))
        sums = samples.new_zeros(len(counts), *samples.shape[1:]).index_add_(0, indices, samples)
        return cls(sums.div_(counts.clamp(min=1)[:, None, None]).unflatten(0, shape), counts.view(shape) > 0, row_count)

    def fit_channels(self) -> Tensor:
        """Return (2, channels, components) canonical directions, each weighted by the root of its correlation.

        They are fitted to pairs of one view, and then again to those and to pairs of a frontal and a turned view.
        """
        visible, infrared = self.maps
        whitening = [compute_matrix_power(add_ridge(_multiply_channels(side, side)), -0.5) for side in self.maps]
        same_view = _multiply_channels(visible, infrared)
        if not same_view.any():
            return torch.stack([_normalize_matrix(whitening[0] + whitening[1])] * 2)[..., -MAX_COMPONENT_COUNT:]

        def solve_cca(moments: Tensor) -> Tensor:
            left, correlations, right = torch.linalg.svd(whitening[0] @ moments @ whitening[1])
            directions = torch.stack([whitening[0] @ left, whitening[1] @ right.T]) * correlations.sqrt()
            return _normalize_matrix(directions[..., :MAX_COMPONENT_COUNT])

        channels = solve_cca(same_view)
        if not self._has_turned_pairs:
            return channels
        turned = torch.einsum("vqp,svnpc->snqc", self.fit_positions(channels)[1:], self.maps[:, 1:])
        cross_view = _multiply_channels(visible[FRONTAL], turned[1]) + _multiply_channels(turned[0], infrared[FRONTAL])
        return solve_cca(_normalize_matrix(same_view) + _normalize_matrix(cross_view))

    def fit_positions(self, channels: Tensor) -> Tensor:
        """Return the (VIEW_COUNT, positions, positions) ridge regressions from each view's map to the frontal one."""
        positions = torch.eye(self.maps.shape[3]).repeat(VIEW_COUNT, 1, 1)
        if not self._has_turned_pairs:
            return positions
        maps = torch.stack([side @ matrix for side, matrix in zip(self.maps, channels, strict=True)])
        has_frontal, frontal = self.is_present[:, FRONTAL].any(0), maps[:, FRONTAL].mean(0)
        frontal_energy = maps[:, FRONTAL].square().sum() / self.is_present[:, FRONTAL].sum()
        rows = torch.arange(positions.shape[1]) // (positions.shape[1] // self.row_count)
        for view in range(1, VIEW_COUNT):
            sides, identities = (self.is_present[:, view] & has_frontal).nonzero().T
            if len(identities.unique()) < MIN_PAIR_COUNT:
                continue
            inputs, targets = (
                part.transpose(0, 1).flatten(1) for part in (maps[sides, view, identities], frontal[identities])
            )
            moments, cross_moments = inputs @ inputs.T, inputs @ targets.T
            penalties = (
                ROW_PENALTY * moments.diagonal().mean() * ((rows - rows.unique()[:, None]) / self.row_count) ** 2
            )
            solutions = [
                torch.linalg.solve(add_ridge(moments) + penalty.diag(), cross_moments[:, rows == row])
                for row, penalty in enumerate(penalties)
            ]
            # A regression shrinks what it cannot predict. The root of its singular values keeps more detail.
            left, singular_values, right = torch.linalg.svd(torch.cat(solutions, dim=1).T)
            matrix = left * singular_values.sqrt() @ right
            energy = (matrix @ moments * matrix).sum() / len(identities)
            positions[view] = matrix * (frontal_energy / energy.clamp(min=1e-30)).sqrt()
        return positions

    @property
    def _has_turned_pairs(self) -> bool:
        has_view = self.is_present.any(0)
        return bool((has_view[FRONTAL] & has_view[1:].any(0)).sum() >= MIN_PAIR_COUNT)


def _multiply_channels(first: Tensor, second: Tensor) -> Tensor:
    """Return the (channels, channels) sum of outer products over all leading dimensions."""
    return first.flatten(0, -2).T @ second.flatten(0, -2)


def _normalize_matrix(matrix: Tensor) -> Tensor:
    return matrix / matrix.square().mean().sqrt().clamp(min=1e-30)
