"""Fitting the template head of a model in training."""

import logging
from collections.abc import Callable
from typing import Literal

import numpy as np
from torch import Tensor

from crossface.clustering.points import Indices
from crossface.data.spectra import VISIBLE
from crossface.recognition.heads.frontalization_fit import MAX_COMPONENT_COUNT
from crossface.recognition.heads.head import TemplateHead
from crossface.recognition.heads.head_fit import PreviousStatistics, TemplateConfig, fit_head
from crossface.recognition.heads.region_head import Head, RegionHead
from crossface.recognition.heads.region_head_fit import LabeledEmbeddings, fit_region_head, split_template_size
from crossface.recognition.network_model import NetworkModel
from crossface.training.embedded_images import EmbeddedImages

log = logging.getLogger(__name__)

SIZE_PER_MAP = 1024  # of `model.template_size=auto`
MAX_OCCLUDED_COUNT, OCCLUDED_FRACTION = 96, 0.25  # of the labeled images of each side, visible and infrared

type TemplateSize = int | Literal["auto"] | None


class TemplateFitter:
    """Fits heads of one form: a `RegionHead` for several maps, `template.cca` or `template.views`, or a `TemplateHead`.

    Args:
        initial_model: The model that training starts from. A head that is retained keeps its class.
        config: The `template` section.
        size: `model.template_size`.
        retained_fraction: `retain.template`, the weight of the statistics in the head of `initial_model`.

    Raises:
        CrossfaceError: `size` is too small for the network's maps.
    """

    def __init__(
        self, initial_model: NetworkModel, config: TemplateConfig, size: TemplateSize, retained_fraction: float
    ) -> None:
        network = initial_model.network
        self.config, self.retained_fraction = config, retained_fraction
        self.size = SIZE_PER_MAP * len(network.map_shapes) if size == "auto" else size
        self.shapes, self.is_inner = network.map_shapes, network.is_inner
        self.is_regional = len(self.shapes) > 1 or config.cca or config.views
        self.previous: Head | None = None
        if retained_fraction and (head := initial_model.head) is not None:
            if initial_model.mirror == config.mirror and self._has_same_form(head):
                self.previous, self.is_regional = head, isinstance(head, RegionHead)
            else:
                log.warning(
                    "The template of weights= has another model.template_size, template.mirror, template.level or "
                    "template.cca, so a new one replaces it."
                )
        if self.is_regional:
            split_template_size(self.size, len(self.shapes))

    @property
    def has_head(self) -> bool:
        """Whether templates differ from embeddings, and so need statistics."""
        return bool(self.config.level or self.config.centre or self.config.cca or self.config.views or self.size)

    def fit(self, images: EmbeddedImages, labels: Indices, embed_occluded: Callable[[Indices], Tensor]) -> Head:
        """Fit a head to `images` and their `labels` (-1 for none).

        `embed_occluded` returns the embeddings of the images of some indices, with simulated occlusions.
        """
        config, previous, fraction = self.config, self.previous, self.retained_fraction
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
            LabeledEmbeddings(images.embeddings, labels, images.spectra),
            occluded,
            images.layout,
            self.is_inner,
            images.turn_probe if config.views else None,
            self.size,
            config,
            (previous, fraction) if isinstance(previous, RegionHead) else None,
        )

    def _has_same_form(self, head: Head) -> bool:
        """Return whether a head that is fitted now would have the level and the sizes of `head`."""
        if isinstance(head, TemplateHead):
            heads, level, sizes, max_channel_count = [head], bool(head.level), [self.size], np.inf
        else:
            heads, level, sizes = head.heads, head.layout.level, split_template_size(self.size, len(self.shapes))
            max_channel_count = MAX_COMPONENT_COUNT if self.config.cca else np.inf
        lengths = [
            rows * columns * min(channels, max_channel_count) * (1 + self.config.mirror)
            for rows, columns, channels in self.shapes
        ]
        expected = [(length, size and min(size, length)) for length, size in zip(lengths, sizes, strict=False)]
        actual = [(len(next(iter(part.means.values()))), part.size if part.is_projected else None) for part in heads]
        return level == self.config.level and expected == actual
