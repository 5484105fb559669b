"""The built-in augmentation: random transforms of a whole batch, on the batch's device."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from crossface.validation import ConfigModel

LUMA_WEIGHTS = (0.299, 0.587, 0.114)

Augmentation = Callable[[Tensor], Tensor]  # a plug-in, from and to (batch, 3, size, size) RGB in [0, 1]


class AugmentConfig(ConfigModel):
    """The `augment` section: each transform's maximum magnitude or its probability. 0 disables it."""

    shift: float = Field(ge=0, le=0.5)
    scale: float = Field(ge=0, le=0.5)
    rotation: float = Field(ge=0, le=180)
    gamma: float = Field(ge=0, le=2)
    grey: float = Field(ge=0, le=1)
    occlusion: float = Field(ge=0, le=1)


def sample_parameters(image_count: int, config: AugmentConfig, generator: torch.Generator) -> Tensor:
    """Return uniform samples for `augment_images`, as (image_count, 6), or (image_count, 11) with occlusion."""
    parameter_counts = 6, 5 * bool(config.occlusion)
    return torch.cat([torch.rand(count, image_count, generator=generator) for count in parameter_counts]).T


def augment_images(images: Tensor, config: AugmentConfig, parameters: Tensor) -> Tensor:
    """Apply an affine transform, grayscale conversion, gamma and occlusion.

    Args:
        images: (batch, 3, size, size) RGB in [0, 1].
        config: The magnitudes.
        parameters: One row of `sample_parameters` for each image.

    Returns:
        Images of the same shape and range.
    """
    samples = parameters.T.to(images.device, non_blocking=True)
    shift_x, shift_y, scale, rotation, gamma = 2 * samples[:5] - 1
    with torch.autocast(images.device.type, enabled=False):  # bfloat16 cannot represent pixel coordinates
        if config.shift or config.scale or config.rotation:
            scale, angle = 1 + config.scale * scale, math.radians(config.rotation) * rotation
            cos, sin = scale * angle.cos(), scale * angle.sin()
            affine = torch.stack([cos, -sin, 2 * config.shift * shift_x, sin, cos, 2 * config.shift * shift_y], dim=1)
            grid = F.affine_grid(affine.view(-1, 2, 3), list(images.shape), align_corners=False)
            images = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
        if config.grey:
            weights = torch.tensor(LUMA_WEIGHTS).to(images, non_blocking=True)
            luma = (images * weights.view(1, 3, 1, 1)).sum(1, keepdim=True)
            images = torch.where(samples[5].view(-1, 1, 1, 1) < config.grey, luma, images)
        if config.gamma:
            images = images ** (config.gamma * gamma).exp().view(-1, 1, 1, 1)
        if config.occlusion:
            images = _occlude_eyes(images, config.occlusion, samples[6:])
    return images


def _occlude_eyes(images: Tensor, probability: float, samples: Tensor) -> Tensor:
    """Draw a uniform bar at eye level: glasses are opaque to a thermal camera."""
    selection, center, height, width, intensity = samples[..., None, None, None]
    coordinates = torch.linspace(0, 1, images.shape[3], device=images.device)
    rows = (coordinates[:, None] - 0.4 - 0.1 * center).abs() < 0.04 + 0.05 * height
    columns = (coordinates - 0.5).abs() < 0.2 + 0.1 * width
    return torch.where((selection < probability) & rows & columns, intensity, images)
