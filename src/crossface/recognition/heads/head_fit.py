"""Fitting of a template head to training embeddings and their labels or pseudo-labels."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from crossface.clustering.clusters import compute_label_means
from crossface.clustering.points import Indices, Points, View, map_rows
from crossface.recognition.heads.head import Projection, TemplateHead, normalize_positions, rotate_embeddings
from crossface.validation import ConfigModel

MAX_IMAGE_COUNT = 8192  # for the projection's statistics
MIN_AXIS_IDENTITY_COUNT = 20
CAMERA_SCATTER = 1000  # damps a direction about thirtyfold


class TemplateConfig(ConfigModel):
    """The `template.*` config keys."""

    mirror: bool
    level: bool
    centre: bool
    whitening: float = Field(ge=0)
    cohort: bool
    cca: bool = False
    views: bool = False
    view_penalty: NonNegativeFloat | Literal["auto"] = 0.0
    occlusion: bool = False


@dataclass(frozen=True)
class PreviousStatistics:
    """A `head` of the same form fitted to other images, and the weight `share` (0 to 1) of its statistics.

    The new head reuses its axes, so that the two sets of statistics can be averaged.
    """

    head: TemplateHead
    share: float

    @property
    def projection(self) -> Projection:
        """The projection of `head`, which must have one."""
        return cast(Projection, self.head.projection)

    def blend_means(self, new: dict[str, Tensor]) -> dict[str, Tensor]:
        """Interpolate the `new` means by spectrum with the previous ones, and keep those that `new` lacks."""
        old = self.head.means
        return old | {name: mean.lerp(old.get(name, mean), self.share) for name, mean in new.items()}

    def blend_scatter(self, new: Tensor, means: dict[str, Tensor]) -> Tensor:
        """Interpolate the `new` (size, size) scatter matrix with the previous one.

        The directions from the previous means to the new `means` get a scatter of `CAMERA_SCATTER`. Whitening then
        suppresses them, so that one mean centers the images of both cameras.
        """
        shifts = torch.stack([mean - self.head.means.get(name, mean) for name, mean in means.items()])
        directions = F.normalize(self.projection.select_coefficients(shifts))
        return (
            new.lerp(compute_matrix_power(self.projection.mixing, -2), self.share)
            + CAMERA_SCATTER * directions.T @ directions
        )

    def blend_cohort(self, new: Tensor, mixing: Tensor) -> Tensor:
        """Interpolate the `new` (size, size) cohort moments with the previous ones, re-expressed under `mixing`."""
        if self.projection.cohort is None:
            return new
        remixing = torch.linalg.solve(self.projection.mixing, mixing)
        old = remixing.T @ self.projection.cohort @ remixing
        return new.lerp(old * new.trace() / old.trace(), self.share)


def fit_head(
    embeddings: Points,
    labels: Indices,
    spectra: NDArray[np.str_],
    channels: int,
    size: int | None,
    config: TemplateConfig,
    previous: PreviousStatistics | None = None,
    axes_from_identities: bool = False,
) -> TemplateHead:
    """Fit the means, the projection and the cohort. Each identity has equal weight in each of its spectra.

    Args:
        embeddings: (images, positions * channels) flattened channels-last feature maps.
        labels: (images,) identity indices; -1 marks an unlabeled image.
        spectra: (images,) spectrum names.
        channels: Channel count of the feature maps.
        size: Maximum template length; None fits no projection.
        config: Which steps the head applies.
        previous: Statistics to blend with the new ones.
        axes_from_identities: Whether the identities' means select the axes, if there are enough, and not the images.

    Returns:
        The fitted head.
    """
    level = channels * config.level
    embeddings = View(embeddings, partial(normalize_positions, channels=level)) if level else embeddings
    spectrum_names, spectrum_indices = np.unique(spectra, return_inverse=True)
    cells, cell_indices, counts = np.unique(
        np.c_[labels, spectrum_indices], axis=0, return_inverse=True, return_counts=True
    )
    # A cell is one (label, spectrum) pair.
    cell_means = compute_label_means(embeddings, cell_indices)
    means = compute_label_means(cell_means, cells[:, 1]) * config.centre
    fitted_means = dict(zip(map(str, spectrum_names), means, strict=True))
    head_means = previous.blend_means(fitted_means) if previous else fitted_means
    if size is None:
        return TemplateHead(head_means, None, level)

    identity_means = compute_label_means(cell_means - means[cells[:, 1]], cells[:, 0])
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:MAX_IMAGE_COUNT]
    weights = torch.from_numpy(counts[cell_indices[rows], None]).rsqrt()
    centered = map_rows(View(embeddings, rows=rows)).sub_(means[spectrum_indices[rows]])
    uses_means = axes_from_identities and len(identity_means) >= MIN_AXIS_IDENTITY_COUNT
    projection = (
        previous.projection
        if previous
        else _fit_axes(identity_means if uses_means else centered * weights, channels, size)
    )
    scatter = _compute_scatter(
        projection.select_coefficients((centered - identity_means[labels[rows]]) * weights), config.whitening
    )
    mixing = compute_matrix_power(previous.blend_scatter(scatter, fitted_means) if previous else scatter, -0.5)
    projection = replace(projection, mixing=mixing, cohort=None)
    if config.cohort:
        templates = projection(centered) * weights
        # Scaled so that a template with a uniformly random direction has an expected cohort spread of 1.
        cohort = templates.T @ templates * templates.shape[1] / weights.square().sum()
        projection = replace(projection, cohort=previous.blend_cohort(cohort, mixing) if previous else cohort)
    return TemplateHead(head_means, projection, level)


def _fit_axes(embeddings: Tensor, channels: int, size: int) -> Projection:
    """Fit separate channel and position axes, which suit any face; plain PCA spans only the training subjects."""
    channel_axes = _compute_principal_axes(embeddings.view(-1, channels))
    maps = embeddings.view(len(embeddings), -1, channels) @ channel_axes
    position_axes = _compute_principal_axes(maps.transpose(1, 2).flatten(0, 1))
    kept = (
        rotate_embeddings(embeddings, position_axes, channel_axes)
        .square()
        .sum(0)
        .argsort(descending=True, stable=True)[:size]
    )
    return Projection(position_axes, channel_axes, kept, torch.eye(len(kept)))


def _compute_principal_axes(rows: Tensor) -> Tensor:
    """Return the principal axes of `rows` as columns."""
    return torch.linalg.eigh((rows.T @ rows).double())[1].float().contiguous()


def _compute_scatter(rows: Tensor, strength: float) -> Tensor:
    """Return a matrix whose inverse square root shrinks the directions in which `rows` vary, and keeps the others."""
    moments = rows.T @ rows
    return torch.eye(len(moments)) + strength * moments / moments.diagonal().mean().clamp(min=1e-30)


def compute_matrix_power(symmetric: Tensor, exponent: float) -> Tensor:
    """Return the positive definite matrix `symmetric` to the power `exponent`."""
    values, axes = torch.linalg.eigh(symmetric.double())
    return (axes * values**exponent @ axes.T).float()
