"""The memory bank of `bank.frontalize`: one centroid for each identity and each frontalized map."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from crossface.clustering.points import Indices, select_rows
from crossface.recognition.heads.feature_maps import MapLayout
from crossface.recognition.heads.frontalization_fit import CellMeans, fit_frontalizers
from crossface.recognition.heads.head import select_mean
from crossface.training.losses.functions import Loss
from crossface.training.losses.memory_bank import BankConfig, BankState, MemoryBank


@dataclass(frozen=True)
class RegionBankState(BankState):
    """A `BankState` whose `centroids` join a unit vector for each map, and whose `spectrum_means` are unused."""

    views: Tensor  # (images,)
    view_means: list[Tensor]  # for each map: (spectra, views, positions, channels)
    positions: list[Tensor]  # for each map: (views, positions, positions)


class RegionBank(MemoryBank):
    """Applies the loss to each map by itself, in the frontal grid, so that hair alone cannot satisfy it.

    Args:
        config: The `bank` section.
        loss: As `MemoryBank` takes it.
        layout: The maps of an embedding.
    """

    def __init__(self, config: BankConfig, loss: Loss, layout: MapLayout) -> None:
        super().__init__(config, loss)
        self.layout = layout

    def compute_region_state(
        self, cells: CellMeans, labels: Indices, spectrum_names: list[str], views: Indices
    ) -> RegionBankState:
        """Return the state for the `cells` of images with `labels` and `views`, in spectra of `spectrum_names`."""
        frontalizers = fit_frontalizers(cells, cca=False)
        view_means = [
            torch.stack([select_mean(item.means, name) for name in spectrum_names]) * self.config.centre
            for item in frontalizers
        ]
        positions, sizes = [item.positions for item in frontalizers], torch.from_numpy(labels[labels >= 0]).bincount()
        spectrum_indices, centroids = np.searchsorted(spectrum_names, cells.spectra), []
        for maps, means, matrices in zip(cells.maps, view_means, positions, strict=True):
            sums = torch.zeros(len(sizes), *maps.shape[2:])
            for view, matrix in enumerate(matrices):
                rows = np.flatnonzero(cells.views == view)
                sums.index_add_(
                    0,
                    torch.from_numpy(cells.labels[rows]),
                    matrix @ (select_rows(maps[:, 0], rows) - means[spectrum_indices[rows], view]),
                )
            centroids.append(sums.flatten(1))
        return RegionBankState(
            self.normalize_parts(torch.cat(centroids, dim=1)),
            torch.empty(0),
            sizes,
            torch.from_numpy(views),
            view_means,
            positions,
        )

    def set_state(self, state: BankState, device: torch.device | str = "cpu") -> None:
        assert isinstance(state, RegionBankState)
        super().set_state(state, device)
        self.views = state.views.to(device)
        self.view_means, self.positions = (
            [tensor.to(device) for tensor in tensors] for tensors in (state.view_means, state.positions)
        )
        self.has_turned_views = bool(state.views.any())

    def center_embeddings(self, embeddings: Tensor, spectrum_indices: Tensor, image_indices: Tensor) -> Tensor:
        """Frontalize the (batch, size) `embeddings` of the training images `image_indices`, and normalize each part."""
        views, parts = self.views[image_indices], []
        with torch.autocast(embeddings.device.type, enabled=False):
            for maps, means, positions in zip(
                self.layout.split_maps(embeddings), self.view_means, self.positions, strict=True
            ):
                centered = maps[:, 0] - means[spectrum_indices, views]
                parts.append((positions[views] @ centered if self.has_turned_views else centered).flatten(1))
            return self.normalize_parts(torch.cat(parts, dim=1))

    def split_parts(self, vectors: Tensor) -> tuple[Tensor, ...]:
        return vectors.split(self.layout.sizes, dim=1)
