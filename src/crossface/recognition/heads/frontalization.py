"""Mapping the feature map of any view and spectrum to one frontal grid and one set of channels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from crossface.data.spectra import VISIBLE
from crossface.recognition.heads.head import select_mean

FRONTAL, VIEW_COUNT = 0, 3  # view 1 has the nose towards the crop's right edge, and view 2 towards its left
MIRRORED_VIEWS = [0, 2, 1]
VIEW_SHARPNESS = 10  # views blend within about 0.2 of a boundary, so a template is continuous in its crop


def compute_view_weights(turns: Tensor) -> Tensor:
    """Return (batch, VIEW_COUNT) weights that sum to 1, for (batch,) `turns`, whose view boundaries are at -1 and 1."""
    return (VIEW_SHARPNESS * torch.stack([torch.ones_like(turns), turns, -turns], dim=1)).softmax(1)


@dataclass(frozen=True)
class Frontalizer:
    """Subtracts the mean of a map's view, projects its channels, and moves its positions to the frontal grid.

    `channels` is shared by all positions and `positions` by all channels, so a few dozen subjects determine them.
    """

    means: dict[str, Tensor]  # by spectrum: (VIEW_COUNT, positions, channels)
    channels: Tensor  # (2, channels, components), for visible and for infrared maps
    positions: Tensor  # (VIEW_COUNT, frontal positions, positions)

    def __call__(self, maps: Tensor, spectrum: str, view_weights: Tensor | None) -> Tensor:
        """Map (batch, orientations, positions, channels) `maps` to (batch, orientations * positions * components).

        `view_weights` is (batch, VIEW_COUNT) and describes the unmirrored crops. None treats all as frontal.
        """
        channels = self.channels[int(spectrum != VISIBLE)]
        maps, means = maps @ channels, select_mean(self.means, spectrum) @ channels
        result = maps - means[FRONTAL]
        if view_weights is not None:
            weights = torch.stack([view_weights, view_weights[:, MIRRORED_VIEWS]], dim=1)[:, : maps.shape[1], :, None]
            result = result * weights[:, :, :1]
            for view in range(1, VIEW_COUNT):
                moved = ((maps - means[view]).mT @ self.positions[view].T).mT
                result = result + moved * weights[:, :, view, None]
        return result.flatten(1)
