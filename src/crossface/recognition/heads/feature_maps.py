"""The feature maps within an embedding, and linear functions of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor

from crossface.data.spectra import VISIBLE

type MapShape = tuple[int, int, int]  # rows, columns, channels


@dataclass(frozen=True)
class MapLayout:
    """The layout of an embedding: flattened maps of `shapes`, and the same again for the mirrored crop if it has one.

    Attributes:
        shapes: The shape of each map. The first is the backbone's, of the whole crop.
        level: Whether `split_maps` normalizes each position, and not each map as a whole.
    """

    shapes: Sequence[MapShape]
    level: bool

    @property
    def sizes(self) -> list[int]:
        """The number of values in each map."""
        return list(map(prod, self.shapes))

    def split_maps(self, embeddings: Tensor) -> list[Tensor]:
        """Return each map of (batch, length) `embeddings` as (batch, orientations, positions, channels), normalized.

        A position has unit length, or does on average without `level`.
        """
        return [self.select_map(embeddings, index) for index in range(len(self.shapes))]

    def normalize_maps(self, embeddings: Tensor) -> Tensor:
        """Return (batch, length) `embeddings` with each map normalized as in `split_maps`."""
        return torch.cat([maps.flatten(2) for maps in self.split_maps(embeddings)], 2).flatten(1)

    def split_grids(self, embeddings: Tensor) -> list[Tensor]:
        """Return views of the maps of (batch, length) `embeddings`: (batch, orientations, channels, rows, columns)."""
        parts = embeddings.unflatten(1, (-1, sum(self.sizes))).split(self.sizes, dim=2)
        return [part.unflatten(2, shape).movedim(4, 2) for part, shape in zip(parts, self.shapes, strict=True)]

    def select_map(self, embeddings: Tensor, index: int) -> Tensor:
        """Return `split_maps(embeddings)[index]`."""
        values = embeddings.unflatten(1, (-1, sum(self.sizes))).split(self.sizes, dim=2)[index]
        rows, columns, channels = self.shapes[index]
        if self.level:
            return F.normalize(values.unflatten(2, (-1, channels)), dim=3)
        return F.normalize(values, dim=2).unflatten(2, (-1, channels)) * (rows * columns) ** 0.5


@dataclass(frozen=True)
class LinearProbe:
    """An affine function of one map, for visible images and for infrared ones. The fields are stored tensor names."""

    weights: Tensor  # (2, orientations * positions * channels)
    biases: Tensor  # (2,)

    def __call__(self, maps: Tensor, spectrum: str) -> Tensor:
        """Return a value for each of the (batch, orientations, positions, channels) `maps` of `spectrum`."""
        side = int(spectrum != VISIBLE)
        return maps.flatten(1) @ self.weights[side] + self.biases[side]
