"""Fitting the template head of a model in training."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from torch import Tensor

from crossface.clustering.points import Indices
from crossface.data.spectra import VISIBLE
from crossface.labeling.embedded_images import EmbeddedImages
from crossface.plugins import BUILT_IN, create_component
from crossface.recognition.heads.base import Head
from crossface.recognition.heads.frontalization_fit import MAX_COMPONENT_COUNT
from crossface.recognition.heads.head import TemplateHead
from crossface.recognition.heads.head_fit import PreviousStatistics, TemplateConfig, fit_head
from crossface.recognition.heads.plugin_head import PluginHead
from crossface.recognition.heads.region_head import RegionHead
from crossface.recognition.heads.region_head_fit import LabeledEmbeddings, fit_region_head, split_template_size
from crossface.recognition.network_model import NetworkModel

log = logging.getLogger(__name__)

SIZE_PER_MAP = 1024  # of `model.template_size=auto`
MAX_OCCLUDED_COUNT, OCCLUDED_FRACTION = 96, 0.25  # of the labeled images of each side, visible and infrared

type TemplateSize = int | Literal["auto"] | None


class TemplateFitter:
    """Fits heads of one form: a plug-in's, or a `RegionHead` for several maps, CCA or views, or a `TemplateHead`.

    Args:
        initial_model: The model that training starts from. A head that is retained keeps its class.
        config: The `template` section.
        size: `model.template_size`.
        retained_fraction: `retain.template`, the weight of the statistics in the head of `initial_model`.
        head: The `head` section. A plug-in takes only `mirror`, `level` and `centre` from `config`.

    Raises:
        CrossfaceError: `size` is too small for the network's maps, or `head` is invalid.
    """

    def __init__(
        self,
        initial_model: NetworkModel,
        config: TemplateConfig,
        size: TemplateSize,
        retained_fraction: float,
        head: Mapping[str, Any] | None = None,
    ) -> None:
        network = initial_model.network
        self.config, self.retained_fraction = config, retained_fraction
        self.size = SIZE_PER_MAP * len(network.map_shapes) if size == "auto" else size
        self.shapes, self.is_inner = network.map_shapes, network.is_inner
        self.is_regional = len(self.shapes) > 1 or config.cca or config.views
        self.previous: Head | None = None
        self.plugin_options = dict(head or BUILT_IN)
        self.plugin_name = self.plugin_options.pop("name") if self.plugin_options != BUILT_IN else None
        if self.plugin_name:
            create_component("head", self.plugin_name, **self.plugin_options)  # fails before training
            return
        if retained_fraction and (previous := initial_model.head) is not None:
            if initial_model.mirror == config.mirror and self._has_same_form(previous):
                self.previous, self.is_regional = previous, isinstance(previous, RegionHead)
            else:
                log.warning(
                    "The template of weights= has another head, model.template_size, template.mirror, template.level "
                    "or template.cca, so a new one replaces it."
                )
        if self.is_regional:
            split_template_size(self.size, len(self.shapes))

    @property
    def has_head(self) -> bool:
        """Whether templates differ from embeddings, and so need statistics."""
        config = self.config
        return bool(self.plugin_name or config.level or config.centre or config.cca or config.views or self.size)

    def fit(self, images: EmbeddedImages, labels: Indices, embed_occluded: Callable[[Indices], Tensor]) -> Head:
        """Fit a head to `images` and their `labels` (-1 for none).

        `embed_occluded` returns the embeddings of the images of some indices, with simulated occlusions.
        """
        config, previous, fraction = self.config, self.previous, self.retained_fraction
        labeled = LabeledEmbeddings(images.embeddings, labels, images.spectra)
        if self.plugin_name:
            return PluginHead.fit(self.plugin_name, self.plugin_options, labeled, images.layout, config.centre)
        if not self.is_regional:
            statistics = PreviousStatistics(previous, fraction) if isinstance(previous, TemplateHead) else None
            return fit_head(images.embeddings, labels, images.spectra, self.shapes[0][2], self.size, config, statistics)
        occluded = None
        if config.occlusion and any(self.is_inner):
            shuffled = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))
            sides = [shuffled[(images.spectra[shuffled] == VISIBLE) == is_visible] for is_visible in (True, False)]
            rows = np.concatenate(
                [side[: min(MAX_OCCLUDED_COUNT, int(OCCLUDED_FRACTION * len(side)) + 1)] for side in sides]
            )
            occluded = LabeledEmbeddings(embed_occluded(rows), labels[rows], images.spectra[rows])
        return fit_region_head(
            labeled,
            occluded,
            images.layout,
            self.is_inner,
            images.turn_probe,
            self.size,
            config,
            (previous, fraction) if isinstance(previous, RegionHead) else None,
        )

    def _has_same_form(self, head: Head) -> bool:
        """Return whether a head that is fitted now would have the level and the sizes of `head`."""
        if isinstance(head, TemplateHead):
            heads, sizes, max_channel_count = [head], [self.size], np.inf
        elif isinstance(head, RegionHead):
            heads, sizes = head.heads, split_template_size(self.size, len(self.shapes))
            max_channel_count = MAX_COMPONENT_COUNT if self.config.cca else np.inf
        else:
            return False
        lengths = [
            rows * columns * min(channels, max_channel_count) * (1 + self.config.mirror)
            for rows, columns, channels in self.shapes
        ]
        expected = [(length, size and min(size, length)) for length, size in zip(lengths, sizes, strict=False)]
        actual = [(len(next(iter(part.means.values()))), part.size if part.is_projected else None) for part in heads]
        return head.is_leveled == self.config.level and expected == actual
