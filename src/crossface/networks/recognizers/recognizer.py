"""The backbone that wraps a user's own face recognizer, from an ONNX file or a PyTorch state dict."""

import textwrap
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from crossface.errors import CrossfaceError
from crossface.networks.recognizers.edgeface import EdgeFaceNetwork, EdgeFaceSpec
from crossface.networks.recognizers.graph import GraphBuilder, GraphNetwork, GraphSpec
from crossface.networks.recognizers.state_dicts import (
    EXPORT_ADVICE,
    build_adaface,
    build_iresnet,
    read_state_dict,
    select_submodule,
)
from crossface.plugins import register
from crossface.validation import ConfigModel, wrap_validation_errors

MID_LEVEL = 127.5
STATE_DICT_SIZE = 112  # the input side of all three architectures
GRAPH_BUILDERS = {"layer1.0.prelu.weight": build_iresnet, "input_layer.0.weight": build_adaface}  # by a unique key
EDGEFACE_KEY = "stem.0.weight"
ARCHITECTURE_ERRORS = (LookupError, RuntimeError, TypeError, ValueError, AttributeError)

Network = GraphNetwork | EdgeFaceNetwork


class RecognizerConfig(ConfigModel):
    """The `backbone.*` keys of a recognizer, as `conf/backbone/recognizer.yaml` describes them."""

    name: str = "recognizer"
    output: Literal["embedding", "feature_map"] = "feature_map"
    channel_order: Literal["rgb", "bgr"] = "rgb"
    mean: float | tuple[float, float, float] | None = None
    std: PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None


@register("backbone", "recognizer")
class RecognizerBackbone(nn.Module):
    """A face recognizer with its own input convention. Its embedding is returned as a 1 x 1 feature map.

    Args:
        image_size: The side of the square input, in pixels.
        weights: The path of the recognizer's file. It is not read if `structure` is given.
        structure: The attribute of that name, as a model file stores it.
        **options: The fields of `RecognizerConfig`.

    Attributes:
        structure: The architecture as JSON values, which hold no name or path from `weights`.

    Raises:
        CrossfaceError: If an option is invalid, or the file is missing, unsupported or made for another size.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, image_size: int, weights: str | None, structure: dict[str, Any] | None = None, **options: Any
    ) -> None:
        super().__init__()
        with wrap_validation_errors("backbone"):
            self.config = config = RecognizerConfig(**options)
        if structure is None:
            self.network, normalizes_input = _read_network(weights, image_size, config.output == "embedding")
        else:
            self.network, normalizes_input = _restore_network(structure, image_size), False
        self.structure = self.network.spec.model_dump(mode="json")
        default_mean, default_std = (0.0, 1.0) if normalizes_input else (MID_LEVEL, MID_LEVEL)
        self.register_buffer("mean", _expand_channels(default_mean if config.mean is None else config.mean))
        self.register_buffer("std", _expand_channels(config.std or default_std))

    def forward(self, images: Tensor) -> Tensor:
        """Map RGB `images` in [0, 1], (batch, 3, size, size), to (batch, channels, height, width)."""
        images = images.flip(1) if self.config.channel_order == "bgr" else images
        features = self.network((images * 255 - self.mean) / self.std)
        return features.flatten(1)[:, :, None, None] if self.config.output == "embedding" else features


def _expand_channels(values: float | Sequence[float]) -> Tensor:
    return (torch.tensor(values) * torch.ones(3)).view(1, 3, 1, 1)


def _restore_network(structure: dict[str, Any], image_size: int) -> Network:
    try:
        network = (
            EdgeFaceNetwork(EdgeFaceSpec(**structure))
            if "variant" in structure
            else GraphNetwork(GraphSpec(**structure))
        )
        with torch.no_grad():
            network.eval()(torch.zeros(1, 3, image_size, image_size))
    except ARCHITECTURE_ERRORS as error:
        raise CrossfaceError(
            f"The stored recognizer is damaged, or does not take {image_size} px crops ({_shorten(error)})."
        ) from error
    return network


def _read_network(weights: str | None, image_size: int, returns_embedding: bool) -> tuple[Network, bool]:
    """Return the network of the file `weights`, and whether it normalizes its own input."""
    if weights in (None, "pretrained"):
        raise CrossfaceError(
            "A recognizer needs its file: backbone.weights=FILE, or backbone.weights=hf://OWNER/REPOSITORY/FILE."
        )
    if not (file := Path(weights).expanduser()).is_file():
        raise CrossfaceError(f"There is no file {file}. backbone.weights is a recognizer's ONNX or PyTorch file.")
    if file.suffix.lower() == ".onnx":
        if not (find_spec("onnx") and find_spec("onnxruntime")):
            raise CrossfaceError("Reading an ONNX file needs: pip install onnx onnxruntime (the onnx extra).")
        from crossface.networks.recognizers.onnx_import import import_onnx

        return _cut_graph(*import_onnx(file, image_size), returns_embedding)

    state = read_state_dict(file)
    try:
        if edgeface_state := select_submodule(state, EDGEFACE_KEY):
            return EdgeFaceNetwork.from_state_dict(edgeface_state, returns_embedding), False
        for key, build_graph in GRAPH_BUILDERS.items():
            if graph_state := select_submodule(state, key):
                if returns_embedding and image_size != STATE_DICT_SIZE:
                    raise CrossfaceError(
                        f"The embedding of {file} needs crop.size={STATE_DICT_SIZE} (got {image_size})."
                    )
                return _cut_graph(*build_graph(graph_state, STATE_DICT_SIZE), returns_embedding)
        raise ValueError(f"its first tensor is {next(iter(state), None)}")
    except ARCHITECTURE_ERRORS as error:
        raise CrossfaceError(
            f"{file} is not the state dict of InsightFace's IResNet, AdaFace's IR or an unquantized EdgeFace "
            f"({_shorten(error)}). {EXPORT_ADVICE}"
        ) from error


def _cut_graph(builder: GraphBuilder, embedding: str, returns_embedding: bool) -> tuple[GraphNetwork, bool]:
    output = embedding if returns_embedding else builder.find_feature_map(embedding)
    return builder.build_network(output), builder.normalizes_input()


def _shorten(error: Exception) -> str:
    return textwrap.shorten(str(error), 200)
