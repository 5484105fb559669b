"""A network's forward and backward pass as two CUDA graphs, which replace thousands of kernel launches in each step."""

from collections.abc import Callable
from typing import Any, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.func import functional_call

from crossface.networks.embedding import EmbeddingNetwork

CAPTURABLE_PACKAGES = ("crossface", "timm", "torch")


class CudaGraphCallback(Callback):
    """Makes a `CrossSpectralModule` use a `GraphedNetwork` on one GPU, in the epochs in which `can_capture` is true."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        cast(Any, pl_module).cuda_graphs = True


def can_capture(network: EmbeddingNetwork) -> bool:
    """Return whether `network` has only built-in layers without hooks, and EfficientNets with frozen batch norms.

    A graph runs no Python code, and it pads a short batch, so the images of a batch must not affect each other.
    """
    backbones = [network.backbone, *network.region_backbones]
    is_trainable = any(parameter.requires_grad for parameter in network.parameters())
    return (
        is_trainable
        and all(getattr(backbone, "is_capturable", False) for backbone in backbones)
        and all(
            type(layer).__module__.partition(".")[0] in CAPTURABLE_PACKAGES
            and not (layer.training and isinstance(layer, nn.modules.batchnorm._BatchNorm))
            and not (
                layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks
            )
            for layer in network.modules()
        )
    )


def capture_graphs(*functions: Callable[[], None]) -> list[Callable[[], None]]:
    """Record the kernels of each of `functions` on the current GPU, and return the functions that run them again."""
    stream, graphs = torch.cuda.Stream(), [torch.cuda.CUDAGraph() for _ in functions]
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for function in functions:
            function()  # loads kernels and allocates workspaces, which a capture cannot do
    for graph, function in zip(graphs, functions, strict=True):
        # The loader's threads allocate pinned memory meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            function()
    return [graph.replay for graph in graphs]


class GraphedNetwork:
    """Computes `network(images)` and its parameters' gradients by replaying graphs, under the autocast of its creation.

    The graphs share one set of activations, so each call's backward pass must precede the next call. The parameters
    and buffers may change only in place.

    Args:
        network: A network for which `can_capture` is true.
        images: A batch of the maximum size, (batch, 3, size, size).
    """

    def __init__(self, network: EmbeddingNetwork, images: Tensor) -> None:
        trainable = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
        self.network, self.parameters, self.images = network, list(trainable.values()), images.detach().clone()
        # Leaves of their own, since the parameters' gradient accumulators belong to the training stream.
        self._aliases = {name: parameter.detach().requires_grad_() for name, parameter in trainable.items()}
        self.output_gradient = images.new_zeros(len(images), network.output_size)
        device_type = images.device.type
        self._autocast_dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else None
        with torch.autocast(device_type, enabled=False):
            self.replay_forward, self.replay_backward = capture_graphs(self._run_forward, self._run_backward)

    def __call__(self, images: Tensor) -> Tensor:
        """Return the (batch, output_size) embeddings of `images`, for which `accepts_images` is true."""
        return _ReplayFunction.apply(self, images, *self.parameters)

    def accepts_images(self, images: Tensor) -> bool:
        """Return whether `images` fit the graphs' input. A plug-in augmentation may change their size."""
        return len(images) <= len(self.images) and images.shape[1:] == self.images.shape[1:]

    def matches_parameters(self) -> bool:
        """Return whether the network's trainable parameters are still those that the graphs read."""
        addresses = [parameter.data_ptr() for parameter in self.network.parameters() if parameter.requires_grad]
        return addresses == [alias.data_ptr() for alias in self._aliases.values()]

    def _run_forward(self) -> None:
        dtype = self._autocast_dtype
        with torch.enable_grad(), torch.autocast(self.images.device.type, dtype, bool(dtype), cache_enabled=False):
            self.output: Tensor = functional_call(self.network, self._aliases, (self.images,))

    def _run_backward(self) -> None:
        gradients = torch.autograd.grad(self.output, list(self._aliases.values()), self.output_gradient)
        self.gradients = [  # in the parameters' strides, which a fused optimizer needs
            gradient if gradient.stride() == alias.stride() else torch.empty_like(alias).copy_(gradient)
            for alias, gradient in zip(self._aliases.values(), gradients, strict=True)
        ]


class _ReplayFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphed: GraphedNetwork, images: Tensor, *parameters: Tensor) -> Tensor:
        ctx.graphed = graphed
        graphed.images[: len(images)] = images
        graphed.replay_forward()
        return graphed.output.detach()[: len(images)].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        graphed = ctx.graphed
        graphed.output_gradient[: len(gradient)] = gradient
        graphed.output_gradient[len(gradient) :].zero_()
        graphed.replay_backward()
        return None, None, *torch._foreach_mul(graphed.gradients, 1)  # copies: `.grad` must survive the next replay
