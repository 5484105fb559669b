import copy

import pytest
import torch
from torch import nn

from crossface.networks.kernels import StridedPointwiseConv2d, replace_strided_pointwise_convolutions


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("shape", [(14, 14), (7, 10)])
def test_strided_pointwise_values_and_gradients_match_pytorch(shape, bfloat16):
    torch.manual_seed(0)
    layer = nn.Conv2d(3, 8, 1, stride=2)
    replace_strided_pointwise_convolutions(replacement := copy.deepcopy(layer))
    assert type(replacement) is StridedPointwiseConv2d
    x = torch.randn(2, 3, *shape).contiguous(memory_format=torch.channels_last).requires_grad_()
    expected = layer(x.contiguous())  # channels-last would crash
    with torch.autocast("cpu", enabled=bfloat16):
        actual = replacement(x).float()
    upstream = torch.randn_like(expected)
    actual_tensors = actual, *torch.autograd.grad(actual, [x, *replacement.parameters()], upstream)
    expected_tensors = expected, *torch.autograd.grad(expected, [x, *layer.parameters()], upstream)
    for tensor, reference in zip(actual_tensors, expected_tensors, strict=True):
        assert (tensor - reference).norm() <= (0.03 if bfloat16 else 1e-5) * reference.norm()


@pytest.mark.parametrize("options", [{"kernel_size": 3}, {"padding": 1}, {"stride": 1}, {"in_channels": 16}])
def test_other_convolutions_are_not_replaced(options):
    layer = nn.Conv2d(**{"in_channels": 3, "out_channels": 8, "kernel_size": 1, "stride": 2} | options)
    replace_strided_pointwise_convolutions(layer)
    assert type(layer) is nn.Conv2d
