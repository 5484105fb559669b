"""Simulated headwear and hair, from which a template learns when only the face itself can be trusted."""

import torch
import torch.nn.functional as F
from torch import Tensor

EDGE_SHARPNESS = 40


def cover_surroundings(images: Tensor, generator: torch.Generator) -> Tensor:
    """Cover the hair and outline of each of the (batch, 3, size, size) `images` in [0, 1] with a random gray shape.

    The opening's position, size and outline, the fringe, and the cover's extent, brightness and texture are all random.
    """

    def sample_uniform(center: float, radius: float) -> Tensor:
        return center + radius * (2 * torch.rand(len(images), 1, 1, 1, generator=generator) - 1)

    def sample_field(side: int) -> Tensor:
        return F.interpolate(
            2 * torch.rand(len(images), 1, side, side, generator=generator) - 1, images.shape[2:], mode="bicubic"
        )

    x = torch.linspace(-1, 1, images.shape[3])
    y = x[:, None]
    radii = torch.hypot(
        (x - sample_uniform(0, 0.08)) / sample_uniform(0.55, 0.15),
        (y - sample_uniform(0.1, 0.12)) / sample_uniform(0.68, 0.18),
    )
    radii = radii + 0.08 * sample_field(4)
    fringe = sample_uniform(-0.42, 0.17) + sample_uniform(0, 0.15) * x - y
    depth = torch.minimum(torch.maximum(radii - 1, fringe), sample_uniform(1.9, 0.6) - radii)
    texture = (
        sample_uniform(0.4, 0.38)
        + sample_uniform(0.06, 0.06) * sample_field(12)
        + sample_uniform(0.02, 0.02) * sample_field(48)
    )
    return images.lerp(texture.clamp(0, 1).to(images), (EDGE_SHARPNESS * depth).sigmoid().to(images))
