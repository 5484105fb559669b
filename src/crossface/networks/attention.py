"""Attention modules. Each takes `channels`, and preserves the shape (batch, channels, height, width)."""

import torch
from torch import Tensor, nn

from crossface.errors import CrossfaceError
from crossface.plugins import register


@register("attention", "mpa")
class MultiPartAttention(nn.Module):
    """Eq. 1 and 2 of Nikhal et al.: horizontal band p becomes `alpha_p * sigmoid(conv_p(F_p)) * F_p`.

    Args:
        channels: The channel count of the feature map.
        parts: The number of bands. If it does not divide the height, the upper bands get one more row: 14 rows are
            split as 4, 4, 3, 3.

    Raises:
        CrossfaceError: If `parts` is not an integer of at least 1.
    """

    def __init__(self, channels: int, parts: int = 4) -> None:
        super().__init__()
        if not isinstance(parts, int) or parts < 1:
            raise CrossfaceError(f"attention.parts must be an integer of at least 1 (got {parts!r}).")
        self.gates = nn.ModuleList(nn.Conv2d(channels, channels, 1) for _ in range(parts))
        self.alpha = nn.Parameter(torch.ones(parts))

    def open_gates(self) -> None:
        """Make all gates equal, so that the untrained module does not distort pretrained features."""
        for parameter in self.gates.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        """Gate `features`, (batch, channels, height, width). Raises `CrossfaceError` if height is below `parts`."""
        if features.shape[2] < len(self.gates):
            raise CrossfaceError(
                f"A feature map of {features.shape[2]} rows cannot be split into {len(self.gates)} parts. "
                "Raise crop.size, or lower backbone.stage or attention.parts."
            )
        bands = features.tensor_split(len(self.gates), dim=2)
        parts = zip(self.alpha, self.gates, bands, strict=True)
        return torch.cat([alpha * gate(band).sigmoid() * band for alpha, gate, band in parts], dim=2)


@register("attention", "single")
def build_single_part_attention(channels: int) -> nn.Module:
    """Build `MultiPartAttention` over `channels` with a single band."""
    return MultiPartAttention(channels, parts=1)


@register("attention", "cbam")
def build_cbam(channels: int) -> nn.Module:
    """Build CBAM (Woo et al., 2018) over `channels`: channel attention, then spatial attention."""
    from timm.layers.cbam import CbamModule  # timm takes seconds to import

    return CbamModule(channels, rd_channels=max(round(channels / 16), 1))


@register("attention", "lka")
class LargeKernelAttention(nn.Module):
    """Guo et al. (2022): a 21 x 21 gate, factored into a local, a dilated and a pointwise convolution."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Conv2d(channels, channels, 5, padding=2, groups=channels),
            nn.Conv2d(channels, channels, 7, padding=9, dilation=3, groups=channels),
            nn.Conv2d(channels, channels, 1),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Gate `features`, (batch, channels, height, width)."""
        return self.gate(features) * features


@register("attention", "none")
def build_identity_attention(channels: int) -> nn.Module:
    """Build a module that returns its input; `channels` is ignored."""
    return nn.Identity()
