"""Reading a face recognizer's PyTorch state dict without running code, and the graphs of the residual architectures."""

import re
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import ZipFile, is_zipfile

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from crossface.errors import CrossfaceError
from crossface.networks.recognizers.graph import INPUT, GraphBuilder

EXPORT_ADVICE = "Export the network with torch.onnx.export, and give the .onnx file."
# Entries that only the archives of `torch.export.save` and `torch.jit.save` have.
PROGRAM_PATTERN = r"(.*/)?(archive_format|constants\.pkl|serialized_exported_program\.json)"

StateDict = dict[str, Tensor]


def read_state_dict(file: Path) -> StateDict:
    """Return the tensors of a safetensors file, or of a `torch.save` file that holds them or a `state_dict` entry.

    Raises:
        CrossfaceError: If the file is damaged, or could only be loaded by running code that it contains.
    """
    if is_zipfile(file):
        with ZipFile(file) as archive:
            if any(re.fullmatch(PROGRAM_PATTERN, name) for name in archive.namelist()):
                raise CrossfaceError(
                    f"{file} is a torch.export or TorchScript archive, which can run code as it loads. {EXPORT_ADVICE}"
                )
    try:
        contents: Any = load_file(file) if file.suffix == ".safetensors" else _load_pickled_tensors(file)
        contents = contents.get("state_dict", contents)
        return {name: value for name, value in contents.items() if isinstance(value, Tensor)}
    except (UnpicklingError, SafetensorError, RuntimeError, EOFError, AttributeError, LookupError, ValueError) as error:
        raise CrossfaceError(
            f"{file} is damaged, or holds objects other than tensors, which are never unpickled. "
            f"Save model.state_dict() alone. Or: {EXPORT_ADVICE}"
        ) from error


class _IgnoredObject:
    """Stands for an object in a training checkpoint, such as a Lightning callback, whose class is never imported."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _load_pickled_tensors(file: Path) -> StateDict:
    class_names = torch.serialization.get_unsafe_globals_in_checkpoint(file) if is_zipfile(file) else []
    with torch.serialization.safe_globals([(_IgnoredObject, name) for name in class_names]):
        return torch.load(file, "cpu", weights_only=True)


def select_submodule(state: StateDict, key: str) -> StateDict:
    """Return the tensors of the module that has `key`, without a wrapper's prefix such as `module.`; or none."""
    prefix = min((name.removesuffix(key) for name in state if f".{name}".endswith(f".{key}")), key=len, default=None)
    if prefix is None:
        return {}
    return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}


class _LayerBuilder:
    """Adds the layers of `state` to a graph by name, and records which tensors they have used."""

    def __init__(self, state: StateDict, image_size: int) -> None:
        self.state, self.graph = state, GraphBuilder(image_size)
        self.unused = {name for name in state if not name.endswith("num_batches_tracked")}

    def has_layer(self, name: str) -> bool:
        return f"{name}.weight" in self.state

    def add_weights(self, name: str) -> list[str]:
        keys = [f"{name}.weight", *([f"{name}.bias"] if f"{name}.bias" in self.state else [])]
        self.unused -= set(keys)
        return [self.graph.add_tensor(self.state[key]) for key in keys]

    def add_conv(self, x: str, name: str, stride: int = 1) -> str:
        padding = self.state[f"{name}.weight"].shape[-1] // 2
        return self.graph.add_node("conv", x, *self.add_weights(name), stride=stride, padding=padding)

    def add_norm(self, x: str, name: str) -> str:
        keys = [f"{name}.running_mean", f"{name}.running_var"]
        mean, variance = (self.state[key] for key in keys)
        self.unused -= set(keys)
        identity = torch.ones_like(mean), torch.zeros_like(mean)
        affine = self.add_weights(name) if self.has_layer(name) else [self.graph.add_tensor(t, False) for t in identity]
        statistics = [self.graph.add_tensor(tensor, is_trainable=False) for tensor in (mean, variance)]
        return self.graph.add_node("batch_norm", x, *affine, *statistics, eps=1e-5)

    def add_conv_unit(self, x: str, conv: str, norm: str, prelu: str | None = None, stride: int = 1) -> str:
        x = self.add_norm(self.add_conv(x, conv, stride), norm)
        return self.graph.add_node("prelu", x, *self.add_weights(prelu)) if prelu else x

    def add_block(self, x: str, layers: list[str], shortcut: str, stride: int) -> str:
        """Add a residual block of six `layers`: a norm, then convolution, norm, PReLU, then convolution and norm."""
        y = self.add_conv_unit(self.add_norm(x, layers[0]), layers[1], layers[2], layers[3])
        y = self.add_conv_unit(y, layers[4], layers[5], stride=stride)
        if self.has_layer(f"{shortcut}.0"):
            x = self.add_conv_unit(x, f"{shortcut}.0", f"{shortcut}.1", stride=stride)
        elif stride > 1:
            x = self.graph.add_node("max_pool", x, kernel_size=1, stride=stride)
        return self.graph.add_node("add", y, x)

    def add_output(self, x: str, map_norm: str, linear: str, norm: str) -> tuple[GraphBuilder, str]:
        x = self.add_norm(x, map_norm)
        x = self.graph.add_node("reshape", x, shape=[-1, self.graph.values[x].numel()])
        embedding = self.add_norm(self.graph.add_node("linear", x, *self.add_weights(linear)), norm)
        if self.unused:
            raise ValueError(f"it has unknown layers, such as {min(self.unused)}")
        return self.graph, embedding


def build_iresnet(state: StateDict, image_size: int) -> tuple[GraphBuilder, str]:
    """Return the graph of InsightFace's IResNet of any depth from its `state`, and the name of the embedding."""
    layers = _LayerBuilder(state, image_size)
    x = layers.add_conv_unit(INPUT, "conv1", "bn1", "prelu")
    for stage in range(1, 5):
        index = 0
        while layers.has_layer(f"{(block := f'layer{stage}.{index}')}.conv1"):
            names = [f"{block}.{name}" for name in ("bn1", "conv1", "bn2", "prelu", "conv2", "bn3")]
            x, index = layers.add_block(x, names, f"{block}.downsample", stride=1 if index else 2), index + 1
    return layers.add_output(x, "bn2", "fc", "features")


def build_adaface(state: StateDict, image_size: int) -> tuple[GraphBuilder, str]:
    """Return the graph of AdaFace's IR-18 to IR-101 from its `state`, and the name of the embedding."""
    layers, index = _LayerBuilder(state, image_size), 0
    x = layers.add_conv_unit(INPUT, "input_layer.0", "input_layer.1", "input_layer.2")
    while layers.has_layer(f"{(block := f'body.{index}')}.res_layer.1"):
        names, shortcut = [f"{block}.res_layer.{number}" for number in range(6)], f"{block}.shortcut_layer"
        starts_stage = index == 0 or layers.has_layer(f"{shortcut}.0")
        x, index = layers.add_block(x, names, shortcut, stride=2 if starts_stage else 1), index + 1
    return layers.add_output(x, "output_layer.0", "output_layer.3", "output_layer.4")
