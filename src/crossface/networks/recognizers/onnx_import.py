"""Translation of a face recognizer's ONNX file into a `GraphBuilder`, which is checked against ONNX Runtime.

The graph is run on one image, and every value that does not depend on its pixels, such as a shape, becomes a constant.
So a file that was exported for a batch of one accepts any batch afterwards.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from crossface.errors import CrossfaceError
from crossface.networks.recognizers.graph import INPUT, WEIGHTED_OPERATORS, GraphBuilder

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would send model metadata
import onnxruntime

TOLERANCE = 1e-2  # of the embedding's length; it admits a float16 file
DIRECT_OPERATORS = {
    **{name: name.lower() for name in ("Abs", "Add", "Div", "Erf", "MatMul", "Mul", "PRelu", "Relu", "Sigmoid")},
    **{"HardSwish": "hard_swish", "Sqrt": "sqrt", "Sub": "sub", "Tanh": "tanh"},
}
REDUCTIONS = {"ReduceL2": "norm", "ReduceMean": "mean", "ReduceSum": "sum"}
RESHAPES = {"Flatten", "Reshape", "Squeeze", "Unsqueeze"}
FLOAT_TYPES = {onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE}


def import_onnx(file: Path, image_size: int) -> tuple[GraphBuilder, str]:
    """Translate `file`, and return the builder and the name of the embedding, which is the file's first output.

    Raises:
        CrossfaceError: If the file is damaged, takes another input than images of `image_size`, has an unsupported
            operator, or is not reproduced within `TOLERANCE`.
    """
    try:
        model, options = onnx.load(file), onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:  # protobuf's and ONNX Runtime's errors have no common base class
        raise CrossfaceError(f"{file} is damaged, or is not an ONNX model ({str(error)[:200]}).") from error
    translator, is_channels_last = _Translator(model, image_size), _check_input(file, session, image_size)
    builder, image_input = translator.builder, session.get_inputs()[0]
    translator.names[image_input.name] = (
        builder.add_node("permute", INPUT, dims=[0, 2, 3, 1]) if is_channels_last else INPUT
    )
    unsupported = translator.translate_graph(file)
    if (embedding := translator.names.get(model.graph.output[0].name)) is None:
        raise CrossfaceError(
            f"{file} uses ONNX operators that crossface cannot train: {', '.join(unsupported) or 'a constant output'}. "
            "Use an unquantized export, or register the network as a backbone plug-in."
        )
    if (shape := builder.values[embedding].shape).numel() != max(shape, default=0):
        raise CrossfaceError(f"The first output of {file} must be an embedding (got the shape {list(shape)}).")
    _compare_outputs(file, session, builder, embedding, is_channels_last)
    return builder, embedding


def _check_input(file: Path, session: Any, image_size: int) -> bool:
    """Return whether the input is channels-last. Raises `CrossfaceError` unless it is one image of `image_size`."""
    inputs = session.get_inputs()
    shape = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape] if inputs else []
    if (
        len(inputs) != 1
        or len(shape) != 4
        or 3 not in shape[1::2]
        or shape[0] not in (1, None)
        or "float" not in inputs[0].type
    ):
        raise CrossfaceError(
            f"{file} must have one float input of 3-channel images, with a batch size of 1 or a dynamic one "
            f"(got {', '.join(f'{item.type} {item.shape}' for item in inputs)})."
        )
    height, width = shape[2:] if shape[1] == 3 else shape[1:3]
    if {height, width} - {None, image_size}:
        advice = f"Set crop.size={height}." if height == width else "Only square inputs are supported."
        raise CrossfaceError(f"{file} takes images of {width} x {height} pixels, and crop.size={image_size}. {advice}")
    return shape[1] != 3


def _compare_outputs(file: Path, session: Any, builder: GraphBuilder, embedding: str, is_channels_last: bool) -> None:
    """Raise `CrossfaceError` unless a batch of two random images gives ONNX Runtime's embedding of each."""
    images = torch.rand(2, *builder.values[INPUT].shape[1:], generator=torch.Generator().manual_seed(0))
    images = images * 255 if builder.normalizes_input() else images * 2 - 1
    image_input = session.get_inputs()[0]
    arrays = (images.permute(0, 2, 3, 1) if is_channels_last else images).numpy()
    arrays = arrays.astype(np.float16 if "16" in image_input.type else np.float32)
    expected = np.stack([session.run(None, {image_input.name: array[None]})[0].ravel() for array in arrays]).astype(
        float
    )
    try:
        with torch.no_grad():
            actual = builder.build_network(embedding)(images).numpy().reshape(expected.shape)
        is_equal = np.linalg.norm(actual - expected) <= TOLERANCE * np.linalg.norm(expected)
    except RuntimeError, ValueError:
        is_equal = False
    if not is_equal:
        raise CrossfaceError(
            f"The translation of {file} does not reproduce ONNX Runtime's embeddings for a batch of images. "
            "Register the network as a backbone plug-in."
        )


class _Translator:
    """Holds the ONNX values so far: `constants` as arrays, and the `names` in `builder` of the computed ones."""

    def __init__(self, model: onnx.ModelProto, image_size: int) -> None:
        self.graph, self.builder = model.graph, GraphBuilder(image_size)
        self.opsets = {item.domain.removeprefix("ai.onnx"): item.version for item in model.opset_import}
        self.constants: dict[str, NDArray[Any]] = {
            tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer
        }
        self.names: dict[str, str] = {}

    def translate_graph(self, file: Path) -> list[str]:
        """Translate each node whose inputs are known, and return the operators at which that stopped."""
        unsupported = set()
        for node in self.graph.node:
            if all(name in self.constants or name in self.names for name in node.input if name):
                try:
                    self._translate_node(node)
                except NotImplementedError as error:
                    unsupported.add(f"{node.op_type} ({error})" if str(error) else node.op_type)
                except (RuntimeError, ValueError, IndexError, TypeError) as error:
                    raise CrossfaceError(f"Cannot translate a {node.op_type} node of {file}: {error}") from error
        return sorted(unsupported)

    def _translate_node(self, node: onnx.NodeProto) -> None:
        if node.domain not in ("", "ai.onnx") or any(item.HasField("g") for item in node.attribute):
            raise NotImplementedError
        if node.op_type == "Shape" or not self.names.keys() & set(node.input):
            self.constants |= zip(node.output, self._evaluate_node(node), strict=False)
            return
        attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
        if node.op_type == "Split":
            self._translate_split(node, attributes.get("axis", 0))
        else:
            self.names[node.output[0]] = self._translate_operator(node, attributes)

    def _evaluate_node(self, node: onnx.NodeProto) -> list[NDArray[Any]]:
        """Run `node` alone with ONNX's reference implementation."""
        inputs = {
            name: self.constants[name] if name in self.constants else self.builder.values[self.names[name]].numpy()
            for name in node.input
            if name
        }
        values = [[onnx.helper.make_empty_tensor_value_info(name) for name in names] for names in (inputs, node.output)]
        graph = onnx.helper.make_graph([node], "node", values[0], values[1])
        return list(map(np.asarray, ReferenceEvaluator(graph, opsets=self.opsets).run(None, inputs)))

    def _get_operand(self, name: str, is_trainable: bool = True) -> str:
        """Return the name in `builder` of an ONNX value. A scalar constant is never trained."""
        if name in self.names:
            return self.names[name]
        tensor = torch.tensor(self.constants[name])
        return self.builder.add_tensor(tensor, is_trainable and tensor.numel() > 1)

    def _get_argument(self, node: onnx.NodeProto, index: int, default: Any = None) -> Any:
        """Return the constant input at `index` as Python numbers, or `default` if the node omits it."""
        if index >= len(node.input) or not node.input[index]:
            return default
        if node.input[index] not in self.constants:
            raise NotImplementedError(f"input {index} depends on the image")
        return self.constants[node.input[index]].tolist()

    def _translate_operator(self, node: onnx.NodeProto, attributes: dict[str, Any]) -> str:
        add_node, kind = self.builder.add_node, node.op_type
        if kind in DIRECT_OPERATORS or kind in ("Concat", "LayerNormalization"):
            # Constants before the first layer normalize the input.
            is_trainable = kind == "MatMul" or any(item.operator in WEIGHTED_OPERATORS for item in self.builder.nodes)
            operands = [self._get_operand(name, is_trainable) for name in node.input if name]
            if kind == "Concat":
                return add_node("concat", *operands, dim=attributes["axis"])
            if kind == "LayerNormalization":
                return add_node("layer_norm", *operands, eps=attributes.get("epsilon", 1e-5))
            return add_node(DIRECT_OPERATORS[kind], *operands)

        x = self._get_operand(node.input[0])
        shape = list(self.builder.values[x].shape)
        if kind in RESHAPES:
            return self._add_reshape(x, self._evaluate_node(node)[0].shape)
        if kind in REDUCTIONS:
            dims = self._get_argument(node, 1, attributes.get("axes")) or list(range(len(shape)))
            return add_node(REDUCTIONS[kind], x, dim=dims, keepdim=bool(attributes.get("keepdims", 1)))
        translate: Callable[[onnx.NodeProto, str, dict[str, Any]], str] | None = {
            "AveragePool": self._translate_window,
            "Conv": self._translate_window,
            "Gather": self._translate_gather,
            "Gemm": self._translate_gemm,
            "MaxPool": self._translate_window,
            "Slice": self._translate_slice,
        }.get(kind)
        if translate:
            return translate(node, x, attributes)
        match kind:
            case "Dropout" | "Identity":
                return x
            case "Cast" if attributes["to"] in FLOAT_TYPES:
                return x
            case "BatchNormalization":
                tensors = [self._get_operand(name, index < 2) for index, name in enumerate(node.input[1:])]
                return add_node("batch_norm", x, *tensors, eps=attributes.get("epsilon", 1e-5))
            case "Clip":
                low, high = (
                    self._get_argument(node, index, attributes.get(key)) for index, key in ((1, "min"), (2, "max"))
                )
                return add_node("clamp", x, low=low, high=high)
            case "Expand":
                return add_node("expand", x, shape=[-1, *self._evaluate_node(node)[0].shape[1:]])
            case "Gelu":
                return add_node("gelu", x, approximate=attributes.get("approximate", b"none").decode())
            case "GlobalAveragePool":
                return add_node("mean", x, dim=[2, 3], keepdim=True)
            case "HardSigmoid":
                return add_node("hard_sigmoid", x, alpha=attributes.get("alpha", 0.2), beta=attributes.get("beta", 0.5))
            case "LeakyRelu":
                return add_node("leaky_relu", x, slope=attributes.get("alpha", 0.01))
            case "Pad" if attributes.get("mode", b"constant") == b"constant" and len(node.input) < 4:
                value = self._get_argument(node, 2, attributes.get("value", 0.0))
                return self._add_padding(x, self._get_argument(node, 1, attributes.get("pads")), value)
            case "Pow":
                return add_node("pow", x, exponent=np.array(self._get_argument(node, 1)).item())
            case "Softmax":
                return add_node("softmax", x, dim=attributes.get("axis", -1 if self.opsets[""] >= 13 else 1))
            case "Transpose":
                return add_node("permute", x, dims=attributes.get("perm", list(range(len(shape)))[::-1]))
        raise NotImplementedError

    def _add_reshape(self, x: str, shape: tuple[int, ...]) -> str:
        """Reshape `x` to `shape`, whose first axis grows with the batch."""
        return self.builder.add_node("reshape", x, shape=[-1, *shape[1:]])

    def _add_padding(self, x: str, pads: list[int], value: float = 0.0) -> str:
        """ONNX lists all starts and then all ends; torch lists pairs, from the last axis."""
        padding = np.reshape(pads, (2, -1)).T[::-1].ravel().tolist()
        return self.builder.add_node("pad", x, padding=padding, value=value) if any(padding) else x

    def _translate_window(self, node: onnx.NodeProto, x: str, attributes: dict[str, Any]) -> str:
        """Translate a Conv, MaxPool or AveragePool node."""
        if len(sides := np.array(self.builder.values[x].shape[2:])) != 2:
            raise NotImplementedError(f"{len(sides)}-D")
        tensors = [self._get_operand(name) for name in node.input[1:] if name]
        kernel = attributes.get("kernel_shape") or list(self.builder.values[tensors[0]].shape[2:])
        stride, dilation = attributes.get("strides", [1, 1]), attributes.get("dilations", [1, 1])
        pads = attributes.get("pads", [0] * 4)
        if (mode := attributes.get("auto_pad", b"")).startswith(b"SAME"):
            totals = ((-(-sides // stride) - 1) * stride + (np.array(kernel) - 1) * dilation + 1 - sides).clip(0)
            starts = (totals + (mode == b"SAME_LOWER")) // 2
            pads = [*starts.tolist(), *(totals - starts).tolist()]
        if pads[:2] != pads[2:]:
            if node.op_type == "AveragePool" and not attributes.get("count_include_pad"):
                raise NotImplementedError("asymmetric padding")
            x, pads = self._add_padding(x, pads, -1e30 if node.op_type == "MaxPool" else 0.0), [0] * 4
        options = {"stride": stride, "padding": pads[:2]}
        if node.op_type == "Conv":
            groups = attributes.get("group", 1)
            return self.builder.add_node("conv", x, *tensors, **options, dilation=dilation, groups=groups)
        options |= {"kernel_size": kernel, "ceil_mode": bool(attributes.get("ceil_mode"))}
        if node.op_type == "MaxPool":
            return self.builder.add_node("max_pool", x, **options, dilation=dilation)
        return self.builder.add_node(
            "avg_pool", x, **options, count_include_pad=bool(attributes.get("count_include_pad"))
        )

    def _translate_gemm(self, node: onnx.NodeProto, x: str, attributes: dict[str, Any]) -> str:
        if attributes.get("transA") or attributes.get("alpha", 1) != 1 or attributes.get("beta", 1) != 1:
            raise NotImplementedError("transA, alpha or beta")
        weight, *bias = (self._get_operand(name) for name in node.input[1:] if name)
        product = self.builder.add_node("linear" if attributes.get("transB") else "matmul", x, weight)
        return self.builder.add_node("add", product, *bias) if bias else product

    def _translate_slice(self, node: onnx.NodeProto, x: str, attributes: dict[str, Any]) -> str:
        starts, stops, dims, steps = (
            self._get_argument(node, index, attributes.get(key))
            for index, key in enumerate(("starts", "ends", "axes", "steps"), 1)
        )
        slices = zip(dims or range(len(starts)), starts, stops, steps or [1] * len(starts), strict=True)
        return self.builder.add_node("slice", x, slices=list(map(list, slices)))

    def _translate_gather(self, node: onnx.NodeProto, x: str, attributes: dict[str, Any]) -> str:
        dim = attributes.get("axis", 0)
        indices = (np.ravel(self._get_argument(node, 1)) % self.builder.values[x].shape[dim]).tolist()
        if indices != list(range(indices[0], indices[-1] + 1)):
            raise NotImplementedError("non-consecutive indices")
        if len(indices) < self.builder.values[x].shape[dim]:  # otherwise only a reshape, whose axis may hold the batch
            x = self.builder.add_node("slice", x, slices=[[dim, indices[0], indices[-1] + 1, 1]])
        return self._add_reshape(x, self._evaluate_node(node)[0].shape)

    def _translate_split(self, node: onnx.NodeProto, dim: int) -> None:
        x, start = self._get_operand(node.input[0]), 0
        for name, part in zip(node.output, self._evaluate_node(node), strict=True):
            self.names[name] = self.builder.add_node("slice", x, slices=[[dim, start, start + part.shape[dim], 1]])
            start += part.shape[dim]
