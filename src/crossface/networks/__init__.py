"""Backbones, attention modules, and the embedding network that combines them."""

from crossface.networks import attention, graph_cache  # noqa: F401  (importing registers the built-in components)
from crossface.networks.embedding import ComponentSpec, EmbeddingNetwork, NetworkSpec

__all__ = ["ComponentSpec", "EmbeddingNetwork", "NetworkSpec"]
