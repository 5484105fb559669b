"""Count sketches: short vectors whose cosines estimate those of long vectors, with a known error."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from crossface.clustering.points import Points, ScaledRows, iter_blocks

SKETCH_SIZE = 768


@dataclass(frozen=True)
class Sketches:
    """Count sketches of unit vectors, with their error model.

    A cosine between sketches is a sample correlation, so the error of its Fisher transform is nearly normal. That
    holds if the norm is spread over many dimensions; two large values may also collide in one bucket.

    Attributes:
        vectors: The unit-length sketches, (points, at most `SKETCH_SIZE`).
        error_margins: (points,). A collision changes a pair's cosine by at most the sum of its two margins.
        deviation: The standard deviation of the Fisher transform's error; 0 if `vectors` are the points themselves.
    """

    vectors: Tensor
    error_margins: NDArray[np.float32]
    deviation: float

    @classmethod
    def from_points(cls, points: Points) -> Self:
        """Sketch the unit vectors `points`, (points, dimensions): add each value to one bucket with a random sign."""
        point_count, dimension_count = points.shape
        if dimension_count <= SKETCH_SIZE:
            return cls(points[:], np.zeros(point_count, np.float32), 0.0)
        generator = torch.Generator().manual_seed(0)
        buckets = torch.randperm(dimension_count, generator=generator) % SKETCH_SIZE
        buckets += SKETCH_SIZE * torch.randint(
            2, (dimension_count,), generator=generator
        )  # upper buckets are subtracted
        source, scales = (
            (points.matrix, points.scales) if isinstance(points, ScaledRows) else (points, torch.ones(point_count, 1))
        )
        vectors, max_magnitudes = torch.empty(point_count, SKETCH_SIZE), torch.empty(point_count)
        for rows, block in iter_blocks(source):
            sums = torch.zeros(len(block), 2 * SKETCH_SIZE).scatter_add_(1, buckets.expand(len(block), -1), block)
            vectors[rows] = F.normalize((sums[:, :SKETCH_SIZE] - sums[:, SKETCH_SIZE:]) * scales[rows])
            max_magnitudes[rows] = torch.maximum(block.amax(1), -block.amin(1)) * scales[rows, 0]
        return cls(vectors, (max_magnitudes.square() / 2).numpy(), (SKETCH_SIZE - 3) ** -0.5)

    def offset_cosine(self, cosine: float, deviations: float) -> float:
        """Return the estimate that lies `deviations` standard deviations from `cosine`."""
        if not self.deviation:
            return cosine
        return float(np.tanh(np.arctanh(np.clip(cosine, -1 + 1e-6, 1 - 1e-6)) + deviations * self.deviation)) + (
            1e-5 * deviations  # covers float32 rounding for a cosine near 1
        )
