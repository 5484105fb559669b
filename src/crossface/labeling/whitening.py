"""Unsupervised PCA whitening of the embeddings, for clustering."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from crossface.clustering.points import Points, View, get_device, iter_blocks, map_rows
from crossface.clustering.products import cast_low_precision, compute_inner_products

MAX_COMPONENT_COUNT = 256
MAX_SAMPLE_SIZE = 1024  # rows of each spectrum from which the axes are estimated
POWER_ITERATIONS = 3


def center_points(points: View, subtract_mean: bool = True) -> View:
    """Center and normalize `points` lazily. They must have `rows`, so that each block is a copy that may be changed."""
    mean = sum(block.sum(0) for _, block in iter_blocks(points)) / len(points) if subtract_mean else 0
    return View(points, lambda block: F.normalize(block.sub_(mean), out=block))


def project_to_principal_spaces(points: Mapping[str, Points]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Project every spectrum onto the leading principal axes of all spectra.

    The leading axes mostly encode illumination, pose and framing. Whitening keeps them from dominating the cosines.

    Args:
        points: Vectors by spectrum, each (images, dimensions).

    Returns:
        The whitened and the unwhitened unit vectors by spectrum, each (images, at most `MAX_COMPONENT_COUNT`).
    """
    generator = torch.Generator().manual_seed(0)
    sample_indices = [
        torch.randperm(len(vectors), generator=generator)[:MAX_SAMPLE_SIZE].numpy() for vectors in points.values()
    ]
    singular_values, axes = _compute_randomized_svd(
        [
            View(vectors, cast_low_precision, rows)
            for vectors, rows in zip(points.values(), sample_indices, strict=True)
        ],
        generator,
    )
    scales = (singular_values**2 + (singular_values**2).mean()).clamp(min=1e-12).rsqrt()
    unwhitened = {
        name: map_rows(vectors, lambda block: F.normalize(compute_inner_products(cast_low_precision(block), axes)))
        for name, vectors in points.items()
    }
    return {name: F.normalize(vectors * scales) for name, vectors in unwhitened.items()}, unwhitened


def _compute_randomized_svd(views: list[View], generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Return the singular values and right vectors (as rows) like `torch.svd_lowrank`, without copying `views`."""
    row_counts, dimension_count = [len(view) for view in views], views[0].shape[1]
    projected = torch.randn(
        sum(row_counts), min(MAX_COMPONENT_COUNT, sum(row_counts), dimension_count), generator=generator
    ).to(get_device(views[0]))
    for iteration in range(POWER_ITERATIONS):
        axes = projected.new_zeros(projected.shape[1], dimension_count)
        basis = torch.linalg.qr(projected).Q if iteration else projected
        for view, view_basis in zip(views, basis.split(row_counts), strict=True):
            for rows, block in iter_blocks(view):
                axes += compute_inner_products(cast_low_precision(view_basis[rows]).T, block.T)
        axes = cast_low_precision(torch.linalg.qr(axes.T).Q.T)
        projected = torch.cat([compute_inner_products(block, axes) for view in views for _, block in iter_blocks(view)])
    _, singular_values, basis = torch.linalg.svd(projected, full_matrices=False)
    return singular_values, cast_low_precision(basis) @ axes
