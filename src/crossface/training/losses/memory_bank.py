"""The cross-spectral memory bank, and the loss over its centroids."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from crossface.clustering.clusters import compute_label_means
from crossface.clustering.points import Indices, Points
from crossface.training.losses.functions import Loss
from crossface.validation import ConfigModel


class BankConfig(ConfigModel):
    """The `bank` section, as `conf/recipe/adaptive.yaml` describes it."""

    temperature: float = Field(gt=0)
    momentum: float = Field(ge=0, le=1)
    centre: bool
    enough: float | None = Field(gt=0, le=1)
    frontalize: bool = False


@dataclass(frozen=True)
class BankState:
    """The contents of a `MemoryBank` at the start of an epoch."""

    centroids: Tensor  # (identities, size) unit vectors
    spectrum_means: Tensor  # (spectra, size), or empty without `bank.centre`
    identity_sizes: Tensor  # (identities,) image counts


class MemoryBank(nn.Module):
    """One unit centroid for each identity, shared by the spectra. The identity count changes between epochs.

    Args:
        config: The `bank` section.
        loss: As `functions.py` describes it. An `nn.Module` becomes a submodule, so it is trained.
    """

    def __init__(self, config: BankConfig, loss: Loss) -> None:
        super().__init__()
        self.config, self.loss = config, loss
        # These are no buffers: weight averaging would blend those, and expects them to keep their shapes.
        self.centroids = self.spectrum_means = self.identity_sizes = torch.empty(0)

    def compute_state(self, embeddings: Points, labels: Indices, spectrum_indices: Indices) -> BankState:
        """Return the state for (images, size) `embeddings`, with each image's label (-1 for none) and spectrum."""
        centroids, means = compute_label_means(embeddings, labels), torch.empty(0)
        if self.config.centre:
            means = compute_label_means(embeddings, spectrum_indices)
            centroids -= compute_label_means(torch.eye(len(means))[spectrum_indices], labels) @ means
        return BankState(F.normalize(centroids), means, torch.from_numpy(labels[labels >= 0]).bincount())

    def set_state(self, state: BankState, device: torch.device | str = "cpu") -> None:
        """Replace the bank's contents with `state`, on `device`."""
        tensors = state.centroids, state.spectrum_means, state.identity_sizes
        self.centroids, self.spectrum_means, self.identity_sizes = (tensor.to(device) for tensor in tensors)

    def center_embeddings(self, embeddings: Tensor, spectrum_indices: Tensor, image_indices: Tensor) -> Tensor:
        """With `bank.centre`, subtract each (batch, size) embedding's spectrum mean and normalize it again."""
        return F.normalize(embeddings - self.spectrum_means[spectrum_indices]) if self.config.centre else embeddings

    def split_parts(self, vectors: Tensor) -> tuple[Tensor, ...]:
        """Return the columns of (count, size) `vectors` to which the loss is applied separately: here, all at once."""
        return (vectors,)

    def normalize_parts(self, vectors: Tensor) -> Tensor:
        """Return (count, size) `vectors` with each of `split_parts` at unit length."""
        return torch.cat(list(map(F.normalize, self.split_parts(vectors))), dim=1)

    def forward(self, embeddings: Tensor, labels: Tensor, loss: Loss, **options: Tensor) -> Tensor:
        """Return the float32 `loss` of (batch, size) centered `embeddings` with (batch,) `labels`, given `options`."""
        losses = []
        with torch.autocast(embeddings.device.type, enabled=False):
            for part, centroids in zip(self.split_parts(embeddings), self.split_parts(self.centroids), strict=True):
                if self.config.enough is not None:
                    part = part.where(self._is_below_target(part, centroids, labels, self.config.enough), part.detach())
                losses.append(loss(part, labels, centroids, self.config.temperature, **options))
        return torch.stack(losses).mean(0)

    @torch.no_grad()
    def update_centroids(self, embeddings: Tensor, labels: Tensor) -> None:
        """Move the centroid of each of `labels` towards the mean of its `embeddings`. Call it after backward."""
        membership = (labels[:, None] == labels).float()  # `unique` would wait for a GPU
        means = membership @ embeddings / membership.sum(1, keepdim=True)
        updated = self.normalize_parts(means.lerp(self.centroids[labels], self.config.momentum))
        self.centroids[labels] = updated[membership.argmax(1)]  # a repeated label writes identical values

    def _is_below_target(self, embeddings: Tensor, centroids: Tensor, labels: Tensor, pair_cosine: float) -> Tensor:
        """Mask the images that still need a gradient. Collapsed onto their centroids, they would not generalize.

        If n images have `pair_cosine` with each other, their cosine with the centroid is `centroid_cosine`.
        """
        centroid_cosine = (pair_cosine + (1 - pair_cosine) / self.identity_sizes[labels, None]).sqrt()
        return (embeddings * centroids[labels]).sum(1, keepdim=True) < centroid_cosine

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination[prefix + "centroids"] = self.centroids

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        self.centroids = state_dict[prefix + "centroids"].to(self.centroids.device, copy=True)
