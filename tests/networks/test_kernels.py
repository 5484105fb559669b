import copy

import pytest
import torch
from timm.models.efficientnet import SqueezeExcite
from torch import nn

from crossface.networks.kernels import install_fast_kernels


def assert_same_as_pytorch(layer, height, width, bfloat16, channels=16, reference_format=torch.channels_last):
    fast = copy.deepcopy(layer)
    install_fast_kernels(fast)
    assert type(fast) is not type(layer)
    x = torch.randn(2, channels, height, width).contiguous(memory_format=torch.channels_last).requires_grad_()
    expected = layer(x.contiguous(memory_format=reference_format))
    with torch.autocast("cpu", enabled=bfloat16):
        actual = fast(x).float()
    upstream = torch.randn_like(expected)
    actual_tensors = actual, *torch.autograd.grad(actual, [x, *fast.parameters()], upstream)
    expected_tensors = expected, *torch.autograd.grad(expected, [x, *layer.parameters()], upstream)
    for tensor, reference in zip(actual_tensors, expected_tensors, strict=True):
        assert (tensor - reference).norm() <= (0.03 if bfloat16 else 1e-5) * reference.norm()


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("side", [3, 7])
@pytest.mark.parametrize("shape", [(7, 10), (2, 3), (1, 1)])
def test_depthwise_values_and_gradients(shape, side, stride, bfloat16):
    torch.manual_seed(0)
    assert_same_as_pytorch(nn.Conv2d(16, 16, side, stride, side // 2, groups=16, bias=False), *shape, bfloat16)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_squeeze_excite_values_and_gradients(bfloat16):
    torch.manual_seed(0)
    assert_same_as_pytorch(SqueezeExcite(16, act_layer=nn.SiLU), 6, 5, bfloat16)


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("shape", [(14, 14), (7, 10)])
def test_strided_pointwise_values_and_gradients(shape, bfloat16):
    torch.manual_seed(0)
    layer = nn.Conv2d(3, 8, 1, stride=2)
    assert_same_as_pytorch(layer, *shape, bfloat16, channels=3, reference_format=torch.contiguous_format)


@pytest.mark.parametrize("options", [{"dilation": 2}, {"bias": True}, {"padding": 0}, {"groups": 4}, {"stride": 3}])
def test_unsupported_convolutions_are_not_replaced(options):
    layer = nn.Conv2d(16, 16, 5, **{"padding": 2, "groups": 16, "bias": False} | options)
    install_fast_kernels(layer)
    assert type(layer) is nn.Conv2d
