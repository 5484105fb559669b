import pytest
import timm
import torch
from safetensors.torch import save_file

from crossface import CrossfaceError
from crossface.networks import ComponentSpec, EmbeddingNetwork, NetworkSpec
from crossface.networks.attention import MultiPartAttention


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def build_network(name="efficientnet_b0", stage=3, attention="mpa", embedding_size=None, size=64, weights=None):
    backbone = ComponentSpec(name="timm", options={"name": name, "stage": stage})
    spec = NetworkSpec(backbone=backbone, attention=ComponentSpec(name=attention), embedding_size=embedding_size)
    return EmbeddingNetwork(spec, size, weights)


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_parameter_counts_and_output_size_match_the_paper():
    network = build_network(size=224)
    assert (count_parameters(network.backbone), count_parameters(network.attention), count_parameters(network)) == (
        851_808,
        50_628,
        851_808 + 50_628,
    )
    assert network(torch.rand(2, 3, 224, 224)).shape == (2, 21_952)


@pytest.mark.parametrize("embedding_size", [10_976, 65_856])
def test_every_size_of_the_sweep_has_a_projection(embedding_size):
    network = build_network(embedding_size=embedding_size, size=224)
    assert network.output_size == embedding_size
    assert count_parameters(network.projection) == 112 * embedding_size // 196
    assert build_network(embedding_size=embedding_size, size=112).output_size == embedding_size // 4


@pytest.mark.parametrize(
    "options",
    [
        *({"name": "test_efficientnet", "attention": name} for name in ("mpa", "single", "cbam", "lka", "none")),
        *({"name": name} for name in ("test_resnet", "mobilenetv3_small_050")),
        *({"name": name, "stage": 2} for name in ("test_convnext", "test_vit", "densenet121")),
    ],
    ids=str,
)
def test_unit_embeddings_and_a_gradient_for_every_parameter(options):
    network = build_network(**options).train()
    embeddings = network(torch.rand(2, 3, 64, 64))
    torch.testing.assert_close(embeddings.norm(dim=1), torch.ones(2))
    embeddings[:, :50].sum().backward()
    assert [name for name, parameter in network.named_parameters() if parameter.grad is None] == []


def test_attention_equals_the_papers_equation():
    attention, features = MultiPartAttention(3), torch.randn(2, 3, 14, 5)
    attention.alpha.data = torch.tensor([1.0, 2.0, 3.0, 4.0])
    refined = attention(features)
    for row, part in enumerate([0] * 4 + [1] * 4 + [2] * 3 + [3] * 3):
        gate, row_features = attention.gates[part], features[:, :, row]
        expected = (
            (part + 1) * torch.sigmoid(gate.weight[:, :, 0, 0] @ row_features + gate.bias[:, None]) * row_features
        )
        torch.testing.assert_close(refined[:, :, row], expected)


def test_truncated_backbone_matches_timm(tmp_path):
    full_model = timm.create_model("efficientnet_b0").eval()
    save_file(full_model.state_dict(), tmp_path / "b0.safetensors")
    backbone, images = build_network(weights=str(tmp_path / "b0.safetensors")).backbone, torch.rand(1, 3, 64, 64)
    expected = full_model.blocks[:5](full_model.bn1(full_model.conv_stem((images - backbone.mean) / backbone.std)))
    torch.testing.assert_close(backbone(images) / expected.norm(), expected / expected.norm())


def test_weights_of_another_model_are_rejected(tmp_path):
    save_file(timm.create_model("resnet10t").state_dict(), tmp_path / "other.safetensors")
    with pytest.raises(CrossfaceError, match="Cannot build efficientnet_b0"):
        build_network(weights=str(tmp_path / "other.safetensors"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "resnet81"}, "timm has no model 'resnet81'"),
        ({"name": "hf-hub:timm/resnet18"}, "timm has no model"),
        ({"stage": 9}, "5 feature stages"),
        ({"size": 32}, "2 rows cannot be split into 4 parts"),
        ({"attention": "mpaa"}, "no attention named 'mpaa'; known are cbam"),
        ({"weights": "absent.pt"}, "no file absent.pt"),
    ],
)
def test_invalid_options_are_named(options, message):
    with pytest.raises(CrossfaceError, match=message):
        build_network(**options)
