import re

import pytest
import timm
import torch
from safetensors.torch import load, save, save_file

from crossface import CrossfaceError
from crossface.networks.backbones import TimmBackbone


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "stage", "expected_shape"),
    [
        pytest.param("swin_tiny_patch4_window7_224", 0, (96, 16, 16), id="NHWC maps"),
        pytest.param("test_vit", 2, (64, 4, 4), id="tokens"),
        pytest.param("maxvit_pico_rw_256", 1, (32, 16, 16), id="windows"),
        pytest.param("mobileone_s1", 1, (96, 16, 16), id="strided pointwise stem"),
    ],
)
def test_family_trains_and_reloads_with_nchw_features(name, stage, expected_shape):
    backbone, restored = (TimmBackbone(64, None, name, stage).to(memory_format=torch.channels_last) for _ in range(2))
    images = torch.rand(2, 3, 64, 64).contiguous(memory_format=torch.channels_last)
    features = backbone(images)
    assert features.shape == (2, *expected_shape)
    features.square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in backbone.parameters())
    restored.load_state_dict(load(save({key: value.contiguous() for key, value in backbone.state_dict().items()})))
    torch.testing.assert_close(restored.eval()(images), backbone.eval()(images))


@pytest.mark.parametrize("name", ["hrnet_w18_small", "maxvit_pico_rw_256"])
def test_unsupported_crop_size_suggests_a_supported_one(name):
    with pytest.raises(CrossfaceError, match=f"{name} does not support crop.size=112") as failure:
        TimmBackbone(112, None, name, 3)
    size = int(re.search(r"Set crop.size to (\d+)", str(failure.value))[1])
    assert TimmBackbone(size, None, name, 3)(torch.rand(1, 3, size, size)).shape[2:] == (size // 16, size // 16)


def test_weights_that_cannot_be_resized_name_their_crop_size(tmp_path):
    weights_file = tmp_path / "weights.safetensors"
    save_file(timm.create_model("gmlp_ti16_224").state_dict(), weights_file)
    with pytest.raises(CrossfaceError, match=r"cannot resize these weights to crop.size=64\. Set crop.size=224"):
        TimmBackbone(64, str(weights_file), "gmlp_ti16_224", 2)


def test_unknown_pretrained_tag_lists_the_known_tags():
    with pytest.raises(CrossfaceError, match=r"unknown pretrained tag.*resnet18\.a1_in1k"):
        TimmBackbone(64, None, "resnet18.a9_in1k", 2)
