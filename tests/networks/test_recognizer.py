"""Small random networks with the layers and tensor names of the published recognizers."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn

import crossface
from crossface.data import hub
from crossface.errors import CrossfaceError
from crossface.networks.recognizers.recognizer import RecognizerBackbone
from crossface.recognition.model_file import save_model
from crossface.training import build_model

IMAGES = torch.rand(3, 3, 112, 112, generator=torch.Generator().manual_seed(1))


def build_conv_norm(inputs, outputs, kernel, stride=1, groups=1):
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)]


def build_residual_layers(inputs, outputs, stride):
    layers = [nn.BatchNorm2d(inputs), *build_conv_norm(inputs, outputs, 3), nn.PReLU(outputs)]
    return [*layers, *build_conv_norm(outputs, outputs, 3, stride)]


class IResNetBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.bn1, self.conv1, self.bn2, self.prelu, self.conv2, self.bn3 = build_residual_layers(
            inputs, outputs, stride
        )
        self.downsample = nn.Sequential(*build_conv_norm(inputs, outputs, 1, stride) * (stride > 1))

    def forward(self, x):
        return self.bn3(self.conv2(self.prelu(self.bn2(self.conv1(self.bn1(x)))))) + self.downsample(x)


class IResNet(nn.Sequential):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1, self.prelu = *build_conv_norm(3, 4, 3), nn.PReLU(4)
        for stage in range(1, 5):
            self.add_module(f"layer{stage}", nn.Sequential(IResNetBlock(4, 4, 2), IResNetBlock(4, 4, 1)))
        self.bn2, self.flatten = nn.BatchNorm2d(4), nn.Flatten()
        self.fc, self.features = nn.Linear(4 * 49, 16), nn.BatchNorm1d(16)

    def forward_features(self, x):
        return nn.Sequential(*list(self)[:-3])(x)


class AdaFaceBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.res_layer = nn.Sequential(*build_residual_layers(inputs, outputs, stride))
        projection = nn.Sequential(*build_conv_norm(inputs, outputs, 1, stride))
        self.shortcut_layer = nn.MaxPool2d(1, stride) if inputs == outputs else projection

    def forward(self, x):
        return self.res_layer(x) + self.shortcut_layer(x)


class AdaFace(nn.Module):
    def __init__(self):
        super().__init__()
        self.input_layer = nn.Sequential(*build_conv_norm(3, 3, 3), nn.PReLU(3))
        self.body = nn.Sequential(*(AdaFaceBlock(*s) for s in [(3, 3, 2), (3, 4, 2), (4, 4, 1), (4, 5, 2), (5, 6, 2)]))
        layers = nn.BatchNorm2d(6), nn.Dropout(), nn.Flatten(), nn.Linear(6 * 49, 16), nn.BatchNorm1d(16, affine=False)
        self.output_layer = nn.Sequential(*layers)

    def forward_features(self, x):
        return self.output_layer[0](self.body(self.input_layer(x)))

    def forward(self, x):
        x = self.output_layer[1:](self.forward_features(x))
        return x / x.norm(2, 1, True)


class SFace(nn.Module):
    """A MobileNet that rescales its own input, and ends in a global depthwise convolution."""

    def __init__(self):
        super().__init__()
        depthwise_layers = [*build_conv_norm(8, 8, 3, 4, groups=8), nn.PReLU(8)]
        self.body = nn.Sequential(*build_conv_norm(3, 8, 3, 4), nn.PReLU(8), *depthwise_layers)
        self.pool, self.fc = nn.Conv2d(8, 8, 7, groups=8), nn.Linear(8, 16)

    def forward_features(self, x):
        return self.body((x - 127.5) * 0.0078125)

    def forward(self, x):
        return self.fc(self.pool(self.forward_features(x)).reshape(1, -1))  # for one image only


def build_small_edgenext():
    return timm.create_model("edgenext_xx_small", depths=(1, 2, 1, 2), dims=(8, 8, 8, 8), num_classes=16)


def randomize_network(build):
    torch.manual_seed(0)
    network = build().eval()
    for name, tensor in network.state_dict().items():
        if tensor.ndim == 1 and not name.endswith("bias"):
            tensor.uniform_(0.3, 1)
    return network


def write_onnx(network, file, images=IMAGES, **options):
    pytest.importorskip("onnxruntime")
    with warnings.catch_warnings(action="ignore"):  # the published files come from this exporter
        torch.onnx.export(network, (images[:1],), file, dynamo=False, **options)
    return file


def assert_reproduces(network, file, inputs, **options):
    """The backbone gives both outputs of `network`, and all its parameters get a gradient."""
    for output, forward in [("embedding", network), ("feature_map", network.forward_features)]:
        backbone = RecognizerBackbone(112, str(file), output=output, **options).eval()
        actual, expected = backbone(IMAGES), torch.cat([forward(image[None]) for image in inputs])
        torch.testing.assert_close(F.normalize(actual.flatten(1)), F.normalize(expected.flatten(1)), atol=1e-4, rtol=0)
        assert actual.ndim == 4
        actual.sin().sum().backward()
        assert all(parameter.grad is not None for parameter in backbone.parameters())


@pytest.mark.parametrize(
    ("build", "inputs", "options", "opset"),
    [
        (IResNet, IMAGES * 2 - 1, {}, 11),
        (AdaFace, IMAGES.flip(1) * 2 - 1, {"channel_order": "bgr"}, 13),
        (SFace, IMAGES * 255, {}, 9),
        (build_small_edgenext, IMAGES, {"mean": 0, "std": [255, 255, 255]}, 17),
    ],
    ids=["arcface", "adaface", "sface", "edgeface"],
)
def test_onnx_file_for_one_image_reproduces_its_network_on_a_batch(build, inputs, options, opset, tmp_path):
    network = randomize_network(build)
    assert_reproduces(network, write_onnx(network, tmp_path / "r.onnx", opset_version=opset), inputs, **options)


def test_state_dicts_reproduce_their_networks(tmp_path):
    network = randomize_network(IResNet)
    save_file({f"module.{name}": tensor for name, tensor in network.state_dict().items()}, tmp_path / "r.safetensors")
    assert_reproduces(network, tmp_path / "r.safetensors", IMAGES * 2 - 1)
    with pytest.raises(CrossfaceError, match=r"needs crop.size=112 \(got 96\)"):
        RecognizerBackbone(96, str(tmp_path / "r.safetensors"), output="embedding")

    network = randomize_network(AdaFace)
    state = network.state_dict(prefix="model.") | {"head.kernel": torch.ones(2)}
    torch.save({"state_dict": state, "callbacks": {IResNet: SFace}}, tmp_path / "r.ckpt")
    assert_reproduces(network, tmp_path / "r.ckpt", IMAGES * 2 - 1)


def test_edgeface_state_dict_with_low_rank_layers_reproduces_its_network(tmp_path):
    network = randomize_network(lambda: timm.create_model("edgenext_xx_small", num_classes=16))
    mlp = network.stages[0].blocks[0].mlp
    mlp.fc1 = nn.Sequential()
    mlp.fc1.linear1, mlp.fc1.linear2 = nn.Linear(24, 5, bias=False), nn.Linear(5, 96)
    torch.save(network.state_dict(prefix="model."), tmp_path / "r.pt")
    assert_reproduces(network, tmp_path / "r.pt", IMAGES * 2 - 1)


def test_saved_model_needs_neither_the_file_nor_the_hub(tmp_path, monkeypatch):
    file, requests = write_onnx(randomize_network(IResNet), tmp_path / "secret.onnx", input_names=["secret"]), []
    monkeypatch.setattr(hub, "download_file", lambda *names, revision: requests.append((*names[:2], revision)) or file)
    backbone = {"family": "recognizer", "weights": "hf://owner/secret@v1/onnx/r.onnx"}
    model = build_model(backbone, regions={"fine_map": False, "windows": {}})
    save_model(model, tmp_path / "model.safetensors")
    file.unlink()
    crops = np.random.default_rng(0).integers(256, size=(2, 112, 112, 3), dtype=np.uint8)
    loaded = crossface.load(tmp_path, "cpu")
    np.testing.assert_array_equal(loaded.embed_crops(crops, "thermal"), model.embed_crops(crops, "thermal"))
    assert requests == [("owner/secret", "onnx/r.onnx", "v1")]
    assert b"secret" not in (tmp_path / "model.safetensors").read_bytes()

    with safe_open(tmp_path / "model.safetensors", "pt") as stored:
        structure = json.loads(stored.metadata()["crossface"])["network"]["backbone"]["structure"]
    structure["nodes"][0]["operator"] = "load"
    with pytest.raises(CrossfaceError, match="stored recognizer is damaged"):
        RecognizerBackbone(112, None, structure)
    with pytest.raises(CrossfaceError, match="hf://OWNER/REPOSITORY"):
        build_model({"family": "recognizer", "weights": "hf://owner/r.onnx"})


class DirectoryCreator:
    def __init__(self, directory):
        self.directory = directory

    def __reduce__(self):
        return Path.mkdir, (self.directory,)


def test_pickled_code_never_runs(tmp_path):
    torch.save({"state_dict": DirectoryCreator(tmp_path / "created")}, tmp_path / "r.pt")
    with pytest.raises(CrossfaceError, match="never unpickled"):
        RecognizerBackbone(112, str(tmp_path / "r.pt"))
    assert not (tmp_path / "created").exists()


def test_unusable_pytorch_files_are_explained(tmp_path):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "other.pt")
    torch.save(IResNet().state_dict() | {"layer1.0.se.weight": torch.ones(1)}, tmp_path / "extra.pt")
    torch.save(IResNet(), tmp_path / "module.pt")
    (tmp_path / "text.pt").write_text("text")
    for name, message in {
        "other.pt": "is not the state dict of",
        "extra.pt": "unknown layers, such as layer1.0.se.weight",
        "module.pt": "never unpickled",
        "text.pt": "is damaged",
        "missing.pt": "There is no file",
    }.items():
        with pytest.raises(CrossfaceError, match=message):
            RecognizerBackbone(112, str(tmp_path / name))
    with pytest.raises(CrossfaceError, match="needs its file"):
        RecognizerBackbone(112, None)
    with pytest.raises(CrossfaceError, match=r"backbone\.channel_order"):
        RecognizerBackbone(112, None, channel_order="grb")


def test_unusable_onnx_files_are_explained(tmp_path):
    for layers, size, message in [
        ([nn.Softplus(), nn.Flatten()], 112, "cannot train: Softplus"),
        ([nn.Flatten()], 96, r"Set crop\.size=112"),
        ([nn.ReLU()], 112, "must be an embedding"),
        ([nn.Flatten()], 112, "no feature map"),
        ([nn.Softmax(0), nn.Flatten()], 112, "does not reproduce"),
    ]:
        with pytest.raises(CrossfaceError, match=message):
            RecognizerBackbone(size, str(write_onnx(nn.Sequential(*layers), tmp_path / "r.onnx")))
    (tmp_path / "r.onnx").write_text("text")
    with pytest.raises(CrossfaceError, match="not an ONNX model"):
        RecognizerBackbone(112, str(tmp_path / "r.onnx"))
