"""Replacements for layers whose CPU gradient is slow or crashes. The outputs and the parameters are unchanged."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.models.efficientnet import SqueezeExcite
from torch import Tensor, nn

MAX_FAST_KERNEL_WIDTH = 3
MIN_STRIDED_POINTWISE_CHANNELS = 16


def install_fast_kernels(network: nn.Module) -> None:
    """Change the class of each supported layer of `network`, in place, to its replacement in this module."""
    for layer in network.modules():
        if type(layer) is SqueezeExcite:
            layer.__class__ = ChannelsLastSqueezeExcite
        elif type(layer) is nn.Conv2d and _is_plain_depthwise(layer):
            layer.__class__ = DepthwiseConv2d
        elif type(layer) is nn.Conv2d and _is_narrow_strided_pointwise(layer):
            layer.__class__ = StridedPointwiseConv2d


def _is_plain_depthwise(conv: nn.Conv2d) -> bool:
    kernel_size = conv.kernel_size[0]
    return (
        1 < conv.groups == conv.in_channels == conv.out_channels
        and kernel_size % 2 == 1
        and (conv.kernel_size, conv.padding, conv.dilation)
        == ((kernel_size, kernel_size), (kernel_size // 2, kernel_size // 2), (1, 1))
        and conv.stride in ((1, 1), (2, 2))
        and conv.padding_mode == "zeros"
        and conv.bias is None
    )


def _is_narrow_strided_pointwise(conv: nn.Conv2d) -> bool:
    return (
        (conv.kernel_size, conv.padding) == ((1, 1), (0, 0))
        and conv.stride != (1, 1)
        and conv.in_channels // conv.groups < MIN_STRIDED_POINTWISE_CHANNELS
    )


class StridedPointwiseConv2d(nn.Conv2d):
    """A strided 1 x 1 convolution that subsamples its input first, as in the stems of RepVGG, MobileOne and FastViT.

    With a channels-last input of fewer than `MIN_STRIDED_POINTWISE_CHANNELS` channels, the strided CPU gradient of
    torch 2.16 corrupts the heap.
    """

    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if x.device.type != "cpu" or not torch.is_grad_enabled():
            return super()._conv_forward(x, weight, bias)
        return F.conv2d(x[:, :, :: self.stride[0], :: self.stride[1]], weight, bias, groups=self.groups)


class ChannelsLastSqueezeExcite(SqueezeExcite):
    """Squeeze-excite that pools with `sum`: the gradient of `mean` is channels-first, which slows earlier layers."""

    def forward(self, x: Tensor) -> Tensor:
        """Scale each channel of `x`, (batch, channels, height, width), by its gate."""
        pooled = x.sum((2, 3)) / (x.shape[2] * x.shape[3])
        squeezed = self.act1(F.linear(pooled, self.conv_reduce.weight.flatten(1), self.conv_reduce.bias))
        return (
            x
            * self.gate(F.linear(squeezed, self.conv_expand.weight.flatten(1), self.conv_expand.bias))[..., None, None]
        )


class DepthwiseConv2d(nn.Conv2d):
    """A depthwise convolution with a faster backward pass on the CPU. Without it, bfloat16 is slower than float32."""

    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if x.device.type != "cpu" or not torch.is_grad_enabled():
            return super()._conv_forward(x, weight, bias)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        return _DepthwiseConvFunction.apply(x.to(dtype), weight.to(dtype), bias, self.stride[0])


class _DepthwiseConvFunction(torch.autograd.Function):
    """Avoids the two depthwise gradients for which oneDNN has only a slow generic kernel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return F.conv2d(x, weight, bias, stride=stride, padding=weight.shape[3] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        bias = grad.sum((2, 3)).sum(0) if ctx.needs_input_grad[2] else None
        return (
            _compute_input_gradient(grad, x, weight, ctx.stride),
            _compute_weight_gradient(grad, x, weight, ctx.stride),
            bias,
            None,
        )


def _compute_native_gradient(
    argument_index: int, grad: Tensor, x: Tensor, weight: Tensor, stride: int, padding: int
) -> Tensor:
    """Return PyTorch's gradient for the input (`argument_index=0`) or the weight (`argument_index=1`)."""
    conv_arguments = [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], len(weight)
    return torch.ops.aten.convolution_backward(
        grad, x, weight, None, *conv_arguments, [argument_index == 0, argument_index == 1, False]
    )[argument_index]


def _compute_input_gradient(grad: Tensor, x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """The strided kernel is slow in bfloat16, so in that case convolve the zero-dilated `grad` instead."""
    padding = weight.shape[3] // 2
    if stride == 1 or grad.dtype != torch.bfloat16:
        return _compute_native_gradient(0, grad, x, weight, stride, padding)
    dilated_grad = torch.zeros_like(x)
    dilated_grad[:, :, ::stride, ::stride] = grad
    return F.conv2d(dilated_grad, weight.flip(2, 3), padding=padding, groups=len(weight))


def _compute_weight_gradient(grad: Tensor, x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """The kernel for wide weights is slow, so concatenate strips of at most `MAX_FAST_KERNEL_WIDTH` columns."""
    kernel_size, padding = weight.shape[3], weight.shape[3] // 2
    if kernel_size <= MAX_FAST_KERNEL_WIDTH:
        return _compute_native_gradient(1, grad, x, weight, stride, padding)
    bottom = (grad.shape[2] - 1) * stride + kernel_size - x.shape[2] - padding
    strips = []
    for start in range(0, kernel_size, MAX_FAST_KERNEL_WIDTH):
        strip = weight[..., start : start + MAX_FAST_KERNEL_WIDTH]
        left = padding - start
        right = (grad.shape[3] - 1) * stride + strip.shape[3] - x.shape[3] - left
        padded = F.pad(x, (max(left, 0), max(right, 0), padding, bottom))
        padded = padded[..., max(-left, 0) : padded.shape[3] - max(-right, 0)]
        strips.append(_compute_native_gradient(1, grad, padded, strip, stride, 0))
    return torch.cat(strips, dim=3)
