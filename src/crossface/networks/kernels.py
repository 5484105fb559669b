"""A replacement for the convolution whose CPU gradient crashes. Its output and its parameters are unchanged."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MIN_STRIDED_POINTWISE_CHANNELS = 16


def replace_strided_pointwise_convolutions(network: nn.Module) -> None:
    """Change the class of each affected convolution of `network`, in place, to `StridedPointwiseConv2d`."""
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.padding) == ((1, 1), (0, 0))
            and layer.stride != (1, 1)
            and layer.in_channels // layer.groups < MIN_STRIDED_POINTWISE_CHANNELS
        ):
            layer.__class__ = StridedPointwiseConv2d


class StridedPointwiseConv2d(nn.Conv2d):
    """A strided 1 x 1 convolution that subsamples its input first, as in the stems of RepVGG, MobileOne and FastViT.

    With a channels-last input of fewer than `MIN_STRIDED_POINTWISE_CHANNELS` channels, the strided CPU gradient of
    torch 2.16 corrupts the heap.
    """

    def forward(self, x: Tensor) -> Tensor:
        """Convolve `x`, (batch, channels, height, width)."""
        if not (x.is_cpu and torch.is_grad_enabled()):
            return super().forward(x)
        return F.conv2d(x[:, :, :: self.stride[0], :: self.stride[1]], self.weight, self.bias, groups=self.groups)
