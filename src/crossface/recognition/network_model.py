"""The `Model` implementation for an embedding network."""

from collections.abc import Mapping
from copy import copy, deepcopy
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crossface.data.faces.alignment import CropConfig
from crossface.data.spectra import VISIBLE
from crossface.errors import CrossfaceError
from crossface.networks.embedding import EmbeddingNetwork, convert_crops
from crossface.recognition.heads.base import Head
from crossface.recognition.heads.feature_maps import MapShape
from crossface.recognition.heads.head import LINEAR_HEAD, TemplateHead, pop_tensors
from crossface.recognition.heads.region_head import REGION_HEAD, RegionHead
from crossface.recognition.model import Model
from crossface.recognition.templates import Vectors

HEAD_PREFIX, VISIBLE_PREFIX = "head.", "visible."


class NetworkModel(Model):
    """An embedding network with its template head.

    Args:
        network: Maps crops to embeddings.
        crop: How the network's inputs are cropped.
        mirror: Whether to concatenate the embedding of the horizontally flipped crop.
        head: Maps embeddings to templates. With None, the embedding is the template.

    Attributes:
        visible_network: If set, it embeds visible images, and `network` only infrared ones; see `select_spectrum`.
    """

    method = "mpa"
    visible_network: EmbeddingNetwork | None = None

    def __init__(
        self, network: EmbeddingNetwork, crop: CropConfig, mirror: bool = False, head: Head | None = None
    ) -> None:
        self.network, self.crop, self.mirror, self.head = network, crop, mirror, head

    @property
    def device(self) -> torch.device:
        """The device of the network's parameters."""
        return next(self.network.parameters()).device

    @property
    def template_size(self) -> int:
        return self.head.size if self.head else self.network.output_size * (1 + self.mirror)

    @property
    def batch_size(self) -> int:
        """Crops per batch. On a CPU, about the pixel count whose activations fit in the cache."""
        return max((16 if self.device.type == "cpu" else 128) * 224**2 // self.crop.size**2, 1)

    @property
    def mean_cohort_spread(self) -> float:
        return self.head.mean_cohort_spread if self.head else 0.0

    @property
    def description(self) -> str:
        """The backbone, the attention module, and the embedding's length at this model's crop size."""
        spec = self.network.spec
        backbones = [spec.backbone, *(region.backbone for region in spec.regions)]
        names = " and ".join(dict.fromkeys(str(backbone.options.get("name", backbone.name)) for backbone in backbones))
        maps = f" in {count} maps" if (count := len(self.network.map_shapes)) > 1 else ""
        return f"{names}, attention {spec.attention.name}, embedding length {self.network.output_size:,}{maps}"

    def select_spectrum(self, spectrum: str) -> Self:
        """See `Model.select_spectrum`. The result has one network, and shares its tensors with this model."""
        if self.visible_network is None:
            return self
        model = copy(self)
        model.visible_network = None
        if spectrum == VISIBLE:
            model.network = self.visible_network
            if model.device != self.device:  # callers move `network` alone
                model.network.to(self.device)
        return model

    def embed_crops(self, crops: NDArray[np.uint8], spectrum: str) -> Vectors:
        """See `Model.embed_crops`. `spectrum` selects the head's mean, and the network if there are two."""
        embeddings = self.select_spectrum(spectrum).compute_embeddings(crops).cpu()
        return (self.head(embeddings, spectrum) if self.head else embeddings).numpy()

    def embed_uncentered(self, crops: NDArray[np.uint8], spectrum: str) -> Tensor:
        """See `Model.embed_uncentered`. `spectrum` selects the network if there are two."""
        embeddings = self.select_spectrum(spectrum).compute_embeddings(crops).cpu()
        return self.head.embed_uncentered(embeddings, spectrum) if self.head else embeddings

    def recenter(self, means: Mapping[str, Tensor]) -> Self:
        """See `Model.recenter`. Without stored means, raises `CrossfaceError` unless visible and infrared are given."""
        current_means = self.head.means if self.head and any(mean.any() for mean in self.head.means.values()) else {}
        if not current_means and (VISIBLE not in means or len(means) < 2):
            raise CrossfaceError(
                "This model has no means of its own yet. Give both visible and infrared images "
                f"(got the spectra {sorted(means)})."
            )
        head = (self.head or TemplateHead({})).replace_means(current_means | dict(means))
        model = type(self)(self.network, self.crop, self.mirror, head)
        model.camera, model.training_data, model.visible_network = self.camera, self.training_data, self.visible_network
        return model

    @property
    def view_count(self) -> int:
        return self.head.view_count if self.head else 0

    def measure_templates(self, vectors: Vectors, spectrum: str) -> NDArray[np.float32]:
        """See `Matcher.measure_templates`. Each map is a part."""
        if not self.head:
            return super().measure_templates(vectors, spectrum)
        return self.head.measure_templates(torch.tensor(vectors), spectrum).numpy()

    def embed_views(self, images: Tensor) -> Tensor:
        """Map (batch, 3, size, size) `images` in [0, 1] to the (batch, output_size * (1 + mirror)) head input."""
        embeddings = self.network(images)
        return torch.cat([embeddings, self.network(images.flip(3))], dim=1) / 2**0.5 if self.mirror else embeddings

    @torch.no_grad()
    def compute_embeddings(self, crops: NDArray[np.uint8] | Tensor) -> Tensor:
        """Return `embed_views` of (batch, size, size, 3) uint8 `crops`, in eval mode and on `device`."""
        if self.network.training:
            self.network.eval()
        return self.embed_views(convert_crops(crops, self.device))

    def serialize(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """See `Model.serialize`. The head's tensor names start with `HEAD_PREFIX`."""
        head = {HEAD_PREFIX + name: tensor for name, tensor in self.head.to_tensors().items()} if self.head else {}
        visible = self.visible_network.state_dict(prefix=VISIBLE_PREFIX) if self.visible_network else {}
        header = {
            "network": self.network.spec.model_dump(),
            "mirror": self.mirror,
            "head": self.head and self.head.spec,
        }
        return header, self.network.state_dict() | visible | head

    @classmethod
    def deserialize(
        cls, network: EmbeddingNetwork, header: dict[str, Any], tensors: dict[str, Tensor], crop: CropConfig
    ) -> Self:
        """Load `tensors` into `network` and build the model. The head's entries are removed from `tensors`.

        Raises:
            RuntimeError: If the tensors do not fit `network`, or `header["mirror"]`.
        """
        statistics, visible_weights = pop_tensors(tensors, HEAD_PREFIX), pop_tensors(tensors, VISIBLE_PREFIX)
        head = header["head"] and _deserialize_head(header["head"], statistics, network.map_shapes)
        network.load_state_dict(tensors)
        if head:
            head(torch.zeros(1, network.output_size * (1 + header["mirror"])), VISIBLE)
        model = cls(network, crop, header["mirror"], head)
        if visible_weights:
            model.visible_network = deepcopy(network)
            model.visible_network.load_state_dict(visible_weights)
        return model


def _deserialize_head(spec: dict[str, Any], tensors: dict[str, Tensor], shapes: list[MapShape]) -> Head:
    if spec["name"] == LINEAR_HEAD:
        return TemplateHead.from_tensors(tensors)
    if spec["name"] == REGION_HEAD:
        return RegionHead.from_tensors(tensors, shapes)
    from crossface.recognition.heads.plugin_head import PluginHead  # its fitting code imports FAISS

    return PluginHead.from_tensors(tensors, shapes, **spec)
