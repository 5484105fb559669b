"""The built-in losses.

A loss is called with (batch, size) unit `embeddings`, their (batch,) `labels`, the bank's (identities, size) unit
`centroids` and its `temperature`, and returns a scalar. If it has a parameter named `spectra`, it also gets a (batch,)
tensor that is 0 for a visible image and 1 or more for an infrared one. A loss whose parameter is named `batch` gets a
`LossBatch` instead.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from crossface.errors import CrossfaceError
from crossface.plugins import register

Loss = Callable[..., Tensor]


@register("loss", "cosface")
class CosFaceLoss(nn.Module):
    """Wang et al. (2018): cross-entropy over the centroids, with `margin` (0 to 2) taken off the target cosine."""

    def __init__(self, margin: float) -> None:
        super().__init__()
        self.margin = _validate_option("margin", margin, 2)

    def forward(self, embeddings: Tensor, labels: Tensor, centroids: Tensor, temperature: float) -> Tensor:
        cosines = embeddings @ centroids.T - self.margin * F.one_hot(labels, len(centroids))
        return F.cross_entropy(cosines / temperature, labels)


@register("loss", "softmax")
class SoftmaxLoss(CosFaceLoss):
    """Eq. 3 and 4 of Nikhal et al.: cross-entropy over the centroids."""

    def __init__(self) -> None:
        super().__init__(margin=0.0)


@register("loss", "arcface")
class ArcFaceLoss(nn.Module):
    """Deng et al. (2019): cross-entropy over the centroids, with `margin` radians (0 to 1.5) added to the target angle.

    Where the sum would exceed pi, the cosine is shifted instead, so that the loss still increases with the angle.
    """

    def __init__(self, margin: float) -> None:
        super().__init__()
        self.margin = _validate_option("margin", margin, 1.5)

    def forward(self, embeddings: Tensor, labels: Tensor, centroids: Tensor, temperature: float) -> Tensor:
        cosines = embeddings @ centroids.T
        targets = cosines.gather(1, labels[:, None])
        angles = targets.clamp(-1 + 1e-6, 1 - 1e-6).acos() + self.margin  # acos has an infinite gradient at -1 and 1
        targets = torch.where(angles <= math.pi, angles.cos(), targets + math.cos(self.margin) - 1)
        return F.cross_entropy(cosines.scatter(1, labels[:, None], targets) / temperature, labels)


@register("loss", "triplet")
class CrossSpectralTripletLoss(nn.Module):
    """Batch-hard triplet loss (Hermans et al., 2017) in which the positive and the negative are of another spectrum.

    Args:
        margin: The cosine (0 to 2) by which an anchor's least similar positive must exceed its most similar negative.
        softmax_weight: The weight (0 to 100) of an added `SoftmaxLoss`, which also trains anchors that have no triplet.
    """

    def __init__(self, margin: float, softmax_weight: float) -> None:
        super().__init__()
        self.margin = _validate_option("margin", margin, 2)
        self.softmax_weight, self.softmax = _validate_option("softmax_weight", softmax_weight, 100), SoftmaxLoss()

    def forward(
        self, embeddings: Tensor, labels: Tensor, centroids: Tensor, temperature: float, spectra: Tensor
    ) -> Tensor:
        cosines, is_cross_spectral = embeddings @ embeddings.T, spectra[:, None] != spectra
        is_genuine = labels[:, None] == labels
        is_positive, is_negative = is_cross_spectral & is_genuine, is_cross_spectral & ~is_genuine
        positives, negatives = cosines.where(is_positive, 2).amin(1), cosines.where(is_negative, -2).amax(1)
        has_triplet = is_positive.any(1) & is_negative.any(1)
        hinge = (F.relu(negatives - positives + self.margin) * has_triplet).sum() / has_triplet.sum().clamp(min=1)
        # Dividing by the temperature puts both terms on the scale of logits.
        return hinge / temperature + self.softmax_weight * self.softmax(embeddings, labels, centroids, temperature)


def _validate_option(name: str, value: float, maximum: float) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= maximum:
        raise CrossfaceError(f"loss.{name} must be a number from 0 to {maximum} (got {value!r}).")
    return value
