import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

import crossface
from crossface.errors import CrossfaceError
from crossface.recognition.model_file import save_model
from crossface.training import CrossSpectralModule, build_model


@pytest.fixture
def backbone(monkeypatch, tmp_path):
    """The `backbone` section of `dinov2_small`, with a narrow network and random weights at its native size."""
    section, create_model = dict(crossface.load_config(["backbone=dinov2_small"]).backbone), timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *args, **options: create_model(*args, embed_dim=12, **options))
    save_file(timm.create_model(section["name"]).state_dict(), file := tmp_path / "weights.safetensors")
    return section | {"weights": str(file)}


@pytest.mark.parametrize("size", [56, 126])
def test_patch_tokens_are_the_feature_map_of_a_stored_model(backbone, size, tmp_path):
    model = build_model(backbone, crop={"size": size})
    assert set(model.network.map_shapes) == {(size // 14, size // 14, 12)}
    save_model(model, tmp_path / "model.safetensors")
    crops = np.random.default_rng(0).integers(256, size=(2, size, size, 3), dtype=np.uint8)
    expected = model.embed_crops(crops, "visible")
    np.testing.assert_array_equal(crossface.load(tmp_path, "cpu").embed_crops(crops, "visible"), expected)


def test_invalid_size_and_learning_rate_scale_are_refused(backbone):
    with pytest.raises(CrossfaceError, match=r"Set crop\.size to 56 or 70"):
        build_model(backbone, crop={"size": 64})
    with pytest.raises(CrossfaceError, match=r"backbone\.lr_scale"):
        build_model(backbone | {"lr_scale": 0})


def test_every_parameter_trains_and_the_transformer_at_its_scaled_rate(backbone):
    module = CrossSpectralModule(build_model(backbone, crop={"size": 56}), optimizer={"lr": 0.01})
    module(torch.rand(2, 3, 56, 56))[:, 0].sum().backward()
    assert [name for name, parameter in module.named_parameters() if parameter.grad is None] == []
    rates = {item: group["lr"] for group in module.configure_optimizers().param_groups for item in group["params"]}
    assert {rates[item] for item in module.network.backbone.parameters()} == {0.01 * backbone["lr_scale"]}
    assert {rates[item] for item in module.network.attention.parameters()} == {0.01}
