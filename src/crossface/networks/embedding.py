"""The embedding network: a backbone, an optional projection and attention, flattened to a unit vector."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import Field, field_validator
from torch import Tensor, nn

from crossface import plugins
from crossface.errors import CrossfaceError
from crossface.networks.recognizers.recognizer import RecognizerBackbone
from crossface.networks.regions import MAX_INNER_SPAN, Window
from crossface.validation import ConfigModel

PAPER_POSITION_COUNT = 14 * 14


class ComponentSpec(ConfigModel):
    """The registered `name` of a plug-in, and the keyword `options` of its factory.

    `structure` is the JSON description of an architecture that was read from a weights file; see `build_backbone`.
    """

    name: str
    options: dict[str, Any] = {}  # noqa: RUF012  (pydantic copies it)
    structure: dict[str, Any] | None = Field(default=None, exclude_if=lambda value: value is None)


def build_backbone(spec: ComponentSpec, image_size: int, weights: str | None) -> tuple[nn.Module, ComponentSpec]:
    """Return the backbone in eval mode, and the spec that rebuilds its architecture without the `weights` file.

    The option `lr_scale` of any backbone, a factor on its learning rate, becomes an attribute of the module.
    """
    options = spec.options | ({"structure": spec.structure} if spec.structure else {})
    if not isinstance(lr_scale := options.pop("lr_scale", 1), int | float) or not 0 < lr_scale < math.inf:
        raise CrossfaceError(f"backbone.lr_scale must be a positive number (got {lr_scale!r}).")
    backbone = plugins.create_component("backbone", spec.name, image_size, weights, **options).eval()
    backbone.lr_scale = lr_scale
    if isinstance(backbone, RecognizerBackbone):
        spec = spec.model_copy(update={"structure": backbone.structure})
    return backbone, spec


class RegionSpec(Window):
    """A window of the crop, with its `name` in `regions.windows` and its own `backbone`."""

    name: str
    backbone: ComponentSpec


class NetworkSpec(ConfigModel):
    """The architecture, as a model file stores it.

    Attributes:
        backbone: The `backbone` plug-in.
        attention: The `attention` plug-in.
        embedding_size: The embedding length for a 14 x 14 feature map, so a multiple of 196; None omits the projection.
        regions: Windows whose maps follow those of `backbone`. Omitted if empty, which keeps older fingerprints.
    """

    backbone: ComponentSpec
    attention: ComponentSpec
    embedding_size: int | None
    regions: list[RegionSpec] = Field([], exclude_if=lambda value: not value)

    @field_validator("embedding_size")
    @classmethod
    def _validate_embedding_size(cls, size: int | None) -> int | None:
        if size is not None and (size < 1 or size % PAPER_POSITION_COUNT):
            raise ValueError(
                f"must be a number of channels times {PAPER_POSITION_COUNT}, such as 10976, 21952 or 65856"
            )
        return size


class EmbeddingNetwork(nn.Module):
    """Embeds face crops of any spectrum, as one or more feature maps, each with its own attention module.

    A backbone returns a map or a list of maps. The projection applies to the first map alone.

    Args:
        spec: The architecture.
        image_size: The side of the square input, in pixels.
        backbone_weights: `pretrained`, the path of a weights file, or None for random initialization.
        region_weights: The same for each of `spec.regions`; None for all by default.

    Attributes:
        channels: The channel count of the first map.
        map_shapes: The rows, columns and channels of each map.
        is_inner: Whether each map shows the face alone.
        output_size: The embedding length at `image_size`.

    Raises:
        CrossfaceError: If a component is unknown, or does not support its options or `image_size`.
    """

    def __init__(
        self,
        spec: NetworkSpec,
        image_size: int,
        backbone_weights: str | None = None,
        region_weights: Sequence[str | None] = (),
    ) -> None:
        super().__init__()
        self.backbone, backbone_spec = build_backbone(spec.backbone, image_size, backbone_weights)
        self.region_backbones, regions = nn.ModuleList(), []
        for region, weights in zip(spec.regions, region_weights or [None] * len(spec.regions), strict=True):
            backbone, region_spec = build_backbone(region.backbone, image_size, weights)
            self.region_backbones.append(backbone)
            regions.append(region.model_copy(update={"backbone": region_spec}))
        self.spec = spec.model_copy(update={"backbone": backbone_spec, "regions": regions})
        self.to(memory_format=torch.channels_last)
        with torch.no_grad():
            outputs = self._run_backbones(torch.zeros(1, 3, image_size, image_size))
        spans = [1, *(region.span for region in regions)]
        self.is_inner = [span <= MAX_INNER_SPAN for span, maps in zip(spans, outputs, strict=True) for _ in maps]
        maps = [features for output in outputs for features in output]
        channel_counts = [features.shape[1] for features in maps]

        self.projection: nn.Module = nn.Identity()
        if spec.embedding_size is not None:
            projection = nn.Conv2d(channel_counts[0], spec.embedding_size // PAPER_POSITION_COUNT, 1, bias=False)
            nn.init.orthogonal_(projection.weight)  # preserves pretrained distances as far as the size allows
            self.projection, channel_counts[0] = projection, projection.out_channels
        self.attention, *other_attentions = (
            plugins.create_component("attention", spec.attention.name, channels, **spec.attention.options)
            for channels in channel_counts
        )
        self.other_attentions = nn.ModuleList(other_attentions)

        self.to(memory_format=torch.channels_last).eval()
        with torch.no_grad():
            self.map_shapes = [(item.shape[2], item.shape[3], item.shape[1]) for item in self._apply_attention(maps)]
        self.channels, self.output_size = self.map_shapes[0][2], sum(map(math.prod, self.map_shapes))

    def forward(self, images: Tensor) -> Tensor:
        """Map RGB `images` in [0, 1], (batch, 3, size, size), to unit vectors, (batch, output_size)."""
        maps = self._apply_attention([features for output in self._run_backbones(images) for features in output])
        parts = [F.normalize(features.permute(0, 2, 3, 1).flatten(1)) for features in maps]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1) / len(parts) ** 0.5

    def extract_features(self, images: Tensor) -> Tensor:
        """Return the float32 input of `attention` for `images`, (batch, channels, height, width)."""
        features = self._run_backbones(images)[0][0]
        with torch.autocast(images.device.type, enabled=False):
            return self.projection(features.float())

    def _run_backbones(self, images: Tensor) -> list[list[Tensor]]:
        inputs = [images, *(region.extract(images) for region in self.spec.regions)]
        outputs = [
            backbone(batch.contiguous(memory_format=torch.channels_last))
            for backbone, batch in zip([self.backbone, *self.region_backbones], inputs, strict=True)
        ]
        return [[output] if isinstance(output, Tensor) else list(output) for output in outputs]

    def _apply_attention(self, maps: list[Tensor]) -> list[Tensor]:
        with torch.autocast(maps[0].device.type, enabled=False):  # the head is cheap; similarities need float32
            inputs = [self.projection(maps[0].float()), *(features.float() for features in maps[1:])]
            return [
                attention(features)
                for attention, features in zip([self.attention, *self.other_attentions], inputs, strict=True)
            ]


def convert_crops(crops: NDArray[np.uint8] | Tensor, device: torch.device) -> Tensor:
    """Convert uint8 `crops`, (batch, size, size, 3), to channels-last (batch, 3, size, size) in [0, 1] on `device`."""
    return torch.as_tensor(crops).to(device, non_blocking=True).permute(0, 3, 1, 2) / 255
