"""Backbones, attention modules, and the embedding network that combines them."""

from torch import nn

from crossface.networks import attention  # noqa: F401  (importing registers the built-in components)
from crossface.networks.embedding import ComponentSpec, EmbeddingNetwork, NetworkSpec
from crossface.plugins import register

__all__ = ["ComponentSpec", "EmbeddingNetwork", "NetworkSpec"]


@register("backbone", "timm")
def create_timm_backbone(
    image_size: int, weights: str | None, name: str, stage: int, fine_map: bool = False
) -> nn.Module:
    """Return a `TimmBackbone` of these arguments."""
    from crossface.networks.backbones import TimmBackbone  # timm takes as long to import as torch

    return TimmBackbone(image_size, weights, name, stage, fine_map)
