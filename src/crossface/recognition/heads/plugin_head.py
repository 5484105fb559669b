"""The template head of a `head` plug-in, which is a module with a `fit` method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from crossface.clustering.points import map_rows
from crossface.errors import CrossfaceError
from crossface.plugins import create_component
from crossface.recognition.heads.base import Head
from crossface.recognition.heads.feature_maps import MapLayout, MapShape
from crossface.recognition.heads.head import MEAN_PREFIX, pop_tensors, select_mean
from crossface.recognition.heads.region_head_fit import MAX_IMAGE_COUNT, LabeledEmbeddings

MODULE_PREFIX = "module."


@dataclass(frozen=True)
class PluginHead(Head):
    """Normalizes the maps, subtracts their spectrum's mean, and returns the result of `module` at unit length."""

    name: str
    options: dict[str, Any]
    module: nn.Module
    layout: MapLayout
    means: dict[str, Tensor]

    @classmethod
    def fit(
        cls, name: str, options: dict[str, Any], images: LabeledEmbeddings, layout: MapLayout, centers: bool
    ) -> Self:
        """Fit the plug-in `name` to a sample of the labeled `images`, centered by spectrum if `centers`.

        Returns:
            The head as a model file will give it.

        Raises:
            CrossfaceError: Its output is no finite matrix, or depends on something that its `state_dict` lacks.
        """
        images = images.sample_labeled(MAX_IMAGE_COUNT)
        rows, means = map_rows(images.embeddings, layout.normalize_maps), {}
        for spectrum in np.unique(images.spectra).tolist():
            mask = torch.from_numpy(images.spectra == spectrum)
            means[spectrum] = rows[mask].mean(0) * centers
            rows[mask] -= means[spectrum]
        with torch.random.fork_rng([]), torch.enable_grad():
            torch.default_generator.manual_seed(0)  # a validation must not change what training draws next
            module = create_component("head", name, **options)
            module.fit(layout.split_grids(rows), torch.tensor(images.labels), images.spectra)
            head = cls(name, options, module.eval(), layout, means)
            stored = cls.from_tensors(head.to_tensors(), layout.shapes, name, options)
        arguments = images.embeddings[:2], str(images.spectra[0])
        if (templates := head(*arguments)).ndim != 2 or not templates.isfinite().all():
            raise CrossfaceError(f"The head {name!r} must return a finite (batch, size) tensor.")
        advice = f"The head {name!r} changes when it is saved. Keep what `fit` finds in parameters or buffers."
        try:
            torch.testing.assert_close(stored(*arguments), templates)
        except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
            raise CrossfaceError(advice) from error
        return stored

    @classmethod
    def from_tensors(
        cls, tensors: dict[str, Tensor], shapes: Sequence[MapShape], name: str, options: dict[str, Any]
    ) -> Self:
        """Rebuild a head from the `tensors` of `to_tensors`, which may have any shapes and be new to the module."""
        tensors, module = dict(tensors), create_component("head", name, **options)
        for key, tensor in pop_tensors(tensors, MODULE_PREFIX).items():
            path, _, attribute = key.rpartition(".")
            try:
                owner = module.get_submodule(path)
            except AttributeError as error:
                raise CrossfaceError(f"The head {name!r} must create its submodule {path} in __init__.") from error
            if hasattr(owner, attribute):
                delattr(owner, attribute)
            owner.register_buffer(attribute, tensor)
        layout = MapLayout(shapes, bool(tensors["level"]))
        return cls(name, options, module.eval().requires_grad_(False), layout, pop_tensors(tensors, MEAN_PREFIX))

    @property
    def spec(self) -> dict[str, Any]:
        return {"name": self.name, "options": self.options}

    @cached_property
    def size(self) -> int:
        spectrum, mean = next(iter(self.means.items()))
        return self(mean[None], spectrum).shape[1]

    @property
    def is_leveled(self) -> bool:
        return self.layout.level

    def __call__(self, embeddings: Tensor, spectrum: str) -> Tensor:
        centered = self.embed_uncentered(embeddings, spectrum) - select_mean(self.means, spectrum)
        return F.normalize(self.module(self.layout.split_grids(centered), spectrum).float(), dim=-1)

    def embed_uncentered(self, embeddings: Tensor, spectrum: str) -> Tensor:
        return self.layout.normalize_maps(embeddings)

    def replace_means(self, means: Mapping[str, Tensor]) -> Self:
        return replace(self, means=dict(means))

    def to_tensors(self) -> dict[str, Tensor]:
        means = {MEAN_PREFIX + name: mean for name, mean in self.means.items()}
        return means | {"level": torch.tensor(self.layout.level)} | self.module.state_dict(prefix=MODULE_PREFIX)
