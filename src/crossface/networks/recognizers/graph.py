"""A trainable network that is described by data: a list of operators from a fixed table, and their tensors."""

import operator
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, field_validator
from torch import Tensor, nn

from crossface.errors import CrossfaceError
from crossface.validation import ConfigModel

INPUT = "input"
WEIGHTED_OPERATORS = {"conv", "linear", "matmul"}
MAX_HEAD_LAYER_COUNT = 4  # of `WEIGHTED_OPERATORS`, between the last feature map and the embedding


def _apply_prelu(x: Tensor, slope: Tensor) -> Tensor:
    is_per_channel = slope.numel() == 1 or slope.numel() == x.shape[1] == slope.shape[max(slope.ndim - x.ndim + 1, 0)]
    return F.prelu(x, slope.flatten().to(x.dtype)) if is_per_channel else x.where(x > 0, x * slope)


def _apply_slice(x: Tensor, slices: list[list[int]]) -> Tensor:
    for dim, start, stop, step in slices:
        x = torch.ops.aten.slice(x, dim, start, stop, step)
    return x


# Each takes a node's input tensors and its attributes. A model file can select nothing else.
OPERATORS: dict[str, Callable[..., Tensor]] = {
    "abs": torch.abs,
    "add": operator.add,
    "avg_pool": F.avg_pool2d,
    "batch_norm": lambda x, weight, bias, mean, variance, eps: F.batch_norm(x, mean, variance, weight, bias, eps=eps),
    "clamp": lambda x, low, high: x.clamp(low, high),
    "concat": lambda *tensors, dim: torch.cat(tensors, dim),
    "conv": F.conv2d,
    "div": operator.truediv,
    "erf": torch.erf,
    "expand": lambda x, shape: x.expand(shape),
    "gelu": F.gelu,
    "hard_sigmoid": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "hard_swish": F.hardswish,
    "layer_norm": lambda x, weight, bias=None, *, eps: F.layer_norm(x, weight.shape, weight, bias, eps),
    "leaky_relu": lambda x, slope: F.leaky_relu(x, slope),
    "linear": F.linear,
    "matmul": operator.matmul,
    "max_pool": F.max_pool2d,
    "mean": lambda x, dim, keepdim: x.mean(dim, keepdim),
    "mul": operator.mul,
    "norm": lambda x, dim, keepdim: torch.linalg.vector_norm(x, 2, dim, keepdim),
    "pad": lambda x, padding, value: F.pad(x, padding, value=value),
    "permute": lambda x, dims: x.permute(dims),
    "pow": lambda x, exponent: x**exponent,
    "prelu": _apply_prelu,
    "relu": torch.relu,
    "reshape": lambda x, shape: x.reshape(shape),
    "sigmoid": torch.sigmoid,
    "slice": _apply_slice,
    "softmax": lambda x, dim: x.softmax(dim),
    "sqrt": torch.sqrt,
    "sub": operator.sub,
    "sum": lambda x, dim, keepdim: x.sum(dim, keepdim),
    "tanh": torch.tanh,
}


class Node(ConfigModel):
    """One call of an entry of `OPERATORS`. `inputs` name `INPUT`, tensors, or the `output` of earlier nodes."""

    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]

    @field_validator("operator")
    @classmethod
    def _validate_operator(cls, name: str) -> str:
        if name not in OPERATORS:
            raise ValueError("is not a known operator")
        return name


class GraphSpec(ConfigModel):
    """The `nodes` in execution order, of which the last gives the output, and the tensors' shapes by name."""

    nodes: list[Node]
    parameters: dict[str, list[NonNegativeInt]]
    buffers: dict[str, list[NonNegativeInt]]


class GraphNetwork(nn.Module):
    """Executes `spec`. Its tensors are zero until a state dict is loaded, and batch norms keep their statistics."""

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__()
        self.spec = spec
        for name, shape in spec.parameters.items():
            self.register_parameter(name, nn.Parameter(torch.zeros(shape)))
        for name, shape in spec.buffers.items():
            self.register_buffer(name, torch.zeros(shape))
        self._last_uses = {name: index for index, node in enumerate(spec.nodes) for name in node.inputs}

    def forward(self, images: Tensor) -> Tensor:
        """Return the last node's output for the normalized `images`, (batch, 3, size, size)."""
        values = {INPUT: images, **dict(self.named_parameters()), **dict(self.named_buffers())}
        for index, node in enumerate(self.spec.nodes):
            values[node.output] = OPERATORS[node.operator](*(values[name] for name in node.inputs), **node.attributes)
            for name in node.inputs:
                if self._last_uses[name] == index:
                    values.pop(name, None)
        return values[self.spec.nodes[-1].output]


class GraphBuilder:
    """Records operators while it runs them on one image. Names are generated, so none comes from the source file.

    Attributes:
        values: Each tensor, and each node's output for that image, by name.
    """

    def __init__(self, image_size: int) -> None:
        self.values: dict[str, Tensor] = {INPUT: torch.zeros(1, 3, image_size, image_size)}
        self.nodes: list[Node] = []
        self._trainable: set[str] = set()

    def add_tensor(self, tensor: Tensor, is_trainable: bool = True) -> str:
        """Store `tensor` as float32, and return its name."""
        self.values[name := f"tensor_{len(self.values)}"] = tensor.float()
        if is_trainable:
            self._trainable.add(name)
        return name

    def add_node(self, operator_name: str, *inputs: str, **attributes: Any) -> str:
        """Apply an entry of `OPERATORS` to the values named `inputs`, and return the name of the result."""
        name = f"value_{len(self.values)}"
        self.values[name] = OPERATORS[operator_name](*(self.values[key] for key in inputs), **attributes)
        self.nodes.append(Node(operator=operator_name, inputs=list(inputs), output=name, attributes=attributes))
        return name

    def normalizes_input(self) -> bool:
        """Return whether the graph rescales its input before any layer, and so expects pixel values of 0 to 255."""
        leading_nodes = takewhile(lambda node: node.operator not in WEIGHTED_OPERATORS, self.nodes)
        return any(node.operator in ("mul", "div") for node in leading_nodes)

    def find_feature_map(self, embedding: str) -> str:
        """Return the last square map of several positions through which all paths to `embedding` lead.

        Raises:
            CrossfaceError: If there is none within `MAX_HEAD_LAYER_COUNT` layers of `embedding`.
        """
        nodes, pending, layer_count = self._select_nodes(embedding), {embedding}, 0
        computed = {INPUT, *(node.output for node in nodes)}
        for node in reversed(nodes):
            shape = self.values[node.output].shape
            if pending == {node.output} and len(shape) == 4 and shape[2] == shape[3] > 1:
                return node.output
            pending = (pending - {node.output}) | (computed & set(node.inputs))
            if (layer_count := layer_count + (node.operator in WEIGHTED_OPERATORS)) > MAX_HEAD_LAYER_COUNT:
                break
        raise CrossfaceError(
            "This recognizer has no feature map before its last layers. Use backbone.output=embedding."
        )

    def build_network(self, output: str) -> GraphNetwork:
        """Return the network that computes the value named `output`, without the nodes that it does not need."""
        nodes = self._select_nodes(output)
        computed = {INPUT, *(node.output for node in nodes)}
        tensors = {name: self.values[name] for node in nodes for name in node.inputs if name not in computed}
        parameters = {name: list(tensor.shape) for name, tensor in tensors.items() if name in self._trainable}
        buffers = {name: list(tensor.shape) for name, tensor in tensors.items() if name not in self._trainable}
        network = GraphNetwork(GraphSpec(nodes=nodes, parameters=parameters, buffers=buffers))
        network.load_state_dict(tensors)
        return network

    def _select_nodes(self, output: str) -> list[Node]:
        required, nodes = {output}, []
        for node in reversed(self.nodes):
            if node.output in required:
                required.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]
