"""The template head: maps embeddings to templates with training-set statistics, none of which describes one subject."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from crossface.cohort import compute_cohort_scales
from crossface.data.spectra import VISIBLE
from crossface.recognition.heads.base import BUILT_IN_PREFIX, Head

MEAN_PREFIX, LINEAR_HEAD = "mean.", BUILT_IN_PREFIX + "linear"


@dataclass(frozen=True)
class Projection:
    """Rotates a feature map's position and channel axes, selects the `kept` coefficients, and applies `mixing`.

    `cohort` holds the second moments of the training templates. The field names are tensor names in stored models.
    """

    positions: Tensor  # (positions, positions)
    channels: Tensor  # (channels, channels)
    kept: Tensor  # (size,) indices into the rotated embedding
    mixing: Tensor  # (size, size)
    cohort: Tensor | None = None  # (size, size)

    def select_coefficients(self, embeddings: Tensor) -> Tensor:
        """Map (batch, positions * channels) `embeddings` to their (batch, size) `kept` coefficients."""
        return rotate_embeddings(embeddings, self.positions, self.channels)[:, self.kept]

    def __call__(self, embeddings: Tensor) -> Tensor:
        """Map centered `embeddings` to (batch, size) templates: unit vectors, scaled down if there is a `cohort`."""
        templates = F.normalize(self.select_coefficients(embeddings) @ self.mixing)
        if self.cohort is None:
            return templates
        return templates * compute_cohort_scales((templates @ self.cohort * templates).sum(1, keepdim=True))


def rotate_embeddings(embeddings: Tensor, positions: Tensor, channels: Tensor) -> Tensor:
    """Express (batch, positions * channels) `embeddings` in the bases given by the columns of the two matrices."""
    maps = embeddings.unflatten(1, (len(positions), len(channels)))
    return (positions.T @ (maps @ channels)).flatten(1)


def normalize_positions(embeddings: Tensor, channels: int) -> Tensor:
    """L2-normalize each position of (batch, positions * `channels`) `embeddings`, so that no strong edge dominates."""
    return F.normalize(embeddings.unflatten(1, (-1, channels)), dim=2).flatten(1)


def select_mean(means: Mapping[str, Tensor], spectrum: str) -> Tensor:
    """Return the mean of `spectrum`; for an unseen one, the average of the infrared `means`, or else of all."""
    if spectrum in means:
        return means[spectrum]
    infrared = [mean for name, mean in sorted(means.items()) if name != VISIBLE]
    return torch.stack(infrared or list(means.values())).mean(0)


def pop_tensors(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Remove the `tensors` whose names start with `prefix`, and return them by the rest of their names."""
    return {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}


@dataclass(frozen=True)
class TemplateHead(Head):
    """Normalizes positions (optional), subtracts the spectrum's mean, and applies the `projection` (optional)."""

    means: dict[str, Tensor]  # by spectrum
    projection: Projection | None = None
    level: int = 0  # channel count for `normalize_positions`; 0 disables it
    _mean_axes: dict[str, Tensor] = field(default_factory=dict, init=False, repr=False)  # a cache, by spectrum

    @property
    def spec(self) -> dict[str, Any]:
        return {"name": LINEAR_HEAD}

    @property
    def is_leveled(self) -> bool:
        return bool(self.level)

    @property
    def size(self) -> int:
        return len(self.projection.kept if self.projection else next(iter(self.means.values())))

    @property
    def is_projected(self) -> bool:
        return self.projection is not None

    @property
    def mean_cohort_spread(self) -> float:
        cohort = self.projection.cohort if self.projection else None
        return 0.0 if cohort is None else float(cohort.square().sum()) / len(cohort)

    def __call__(self, embeddings: Tensor, spectrum: str) -> Tensor:
        centered = self.embed_uncentered(embeddings, spectrum) - select_mean(self.means, spectrum)
        return self.projection(centered) if self.projection else F.normalize(centered)

    def embed_uncentered(self, embeddings: Tensor, spectrum: str) -> Tensor:
        return normalize_positions(embeddings, self.level) if self.level else embeddings

    def replace_means(self, means: Mapping[str, Tensor]) -> Self:
        return replace(self, means=dict(means))

    def measure_templates(self, templates: Tensor, spectrum: str) -> Tensor:
        if spectrum not in self._mean_axes:
            self._mean_axes[spectrum] = self.compute_mean_axis(select_mean(self.means, spectrum))
        return torch.stack([F.normalize(templates) @ self._mean_axes[spectrum], templates.norm(dim=1)], dim=1)

    def compute_mean_axis(self, mean: Tensor) -> Tensor:
        """Return the (size,) template of the negated `mean`, scaled so that unit training templates deviate by 1 on it.

        It is zero without a projection that has a cohort.
        """
        if not (projection := self.projection) or projection.cohort is None:
            return torch.zeros(self.size)
        direction = F.normalize(projection.select_coefficients(mean[None]) @ projection.mixing)[0]
        return -direction / (direction @ projection.cohort @ direction / len(direction)).sqrt().clamp(min=1e-12)

    def to_tensors(self) -> dict[str, Tensor]:
        tensors = {MEAN_PREFIX + name: mean for name, mean in self.means.items()} | {"level": torch.tensor(self.level)}
        tensors |= vars(self.projection) if self.projection else {}
        return {name: tensor for name, tensor in tensors.items() if tensor is not None}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        """Rebuild a head from the `tensors` that `to_tensors` returned."""
        means = pop_tensors(remaining := dict(tensors), MEAN_PREFIX)
        level = int(remaining.pop("level"))
        return cls(means, Projection(**remaining) if remaining else None, level)
