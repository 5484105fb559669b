"""The template head for several feature maps, turned heads and hidden hair."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from crossface.data.spectra import VISIBLE
from crossface.recognition.heads.base import BUILT_IN_PREFIX, Head
from crossface.recognition.heads.feature_maps import LinearProbe, MapLayout
from crossface.recognition.heads.frontalization import FRONTAL, VIEW_COUNT, Frontalizer, compute_view_weights
from crossface.recognition.heads.head import MEAN_PREFIX, TemplateHead, pop_tensors, select_mean

REGION_HEAD = BUILT_IN_PREFIX + "regions"
INNER_WEIGHT = 0.65  # of a map of the face alone, against 1 for the others, when hair and outline are not hidden
CATEGORY_COUNT = VIEW_COUNT + 1  # the views, and occluded
MIN_FAMILIARITY, FAMILIARITY_SHARPNESS = 0.78, 60  # a training image has 1 on average


@dataclass(frozen=True)
class RegionHead(Head):
    """Frontalizes each map, applies a `TemplateHead` to it, and joins the results with weights that follow the crop.

    A visible and an infrared image of one view resemble each other more than those of two views, impostors too. So that
    one threshold suits both, the last `CATEGORY_COUNT` values of a template subtract `penalty` from such a pair's
    score, and from that of two occluded images.

    Attributes:
        layout: The maps of an embedding.
        frontalizers: One for each map.
        heads: One for each map, on the result of its frontalizer.
        is_inner: (maps,) whether each map shows the face alone, without hair and outline.
        turn_probe: Gives the turn from the first map. With None, every crop is frontal.
        occlusion_probe: Gives the logit that hair and outline are hidden from the first map. With None, they never are.
        penalty: In units of the score.
    """

    layout: MapLayout
    frontalizers: list[Frontalizer]
    heads: list[TemplateHead]
    is_inner: Tensor
    turn_probe: LinearProbe | None = None
    occlusion_probe: LinearProbe | None = None
    penalty: float = 0.0
    _face_index: int = field(init=False, repr=False)  # a number, which an exporter need not trace
    _mean_axes: dict[str, list[Tensor]] = field(default_factory=dict, init=False, repr=False)  # a cache, by spectrum

    def __post_init__(self) -> None:
        object.__setattr__(self, "_face_index", max(self.is_inner.nonzero().flatten().tolist(), default=0))

    @property
    def spec(self) -> dict[str, Any]:
        return {"name": REGION_HEAD}

    @property
    def is_leveled(self) -> bool:
        return self.layout.level

    @property
    def view_count(self) -> int:
        return CATEGORY_COUNT

    @property
    def size(self) -> int:
        return sum(head.size for head in self.heads) + CATEGORY_COUNT

    @property
    def is_projected(self) -> bool:
        return self.heads[0].is_projected

    @property
    def means(self) -> dict[str, Tensor]:  # type: ignore[override]
        return {name: torch.cat([head.means[name] for head in self.heads]) for name in self.heads[0].means}

    @property
    def mean_cohort_spread(self) -> float:
        return sum(head.mean_cohort_spread for head in self.heads) / len(self.heads)

    def __call__(self, embeddings: Tensor, spectrum: str) -> Tensor:
        maps = self.layout.split_maps(embeddings)
        frontal_maps, view_weights = self.frontalize(maps, spectrum)
        parts = [head(values, spectrum) for head, values in zip(self.heads, frontal_maps, strict=True)]
        return self._join_parts(parts, maps, spectrum, view_weights)

    def frontalize(self, maps: list[Tensor], spectrum: str) -> tuple[list[Tensor], Tensor | None]:
        """Return the input of each head for the `maps` of `split_maps`, and the weights of the views, if any."""
        view_weights = compute_view_weights(self.turn_probe(maps[0], spectrum)) if self.turn_probe else None
        pairs = zip(self.frontalizers, maps, strict=True)
        return [frontalizer(values, spectrum, view_weights) for frontalizer, values in pairs], view_weights

    def _join_parts(
        self, parts: list[Tensor], maps: list[Tensor], spectrum: str, view_weights: Tensor | None
    ) -> Tensor:
        """Return the templates of the heads' results, `parts`, and the other values of `frontalize`."""
        occlusion = torch.zeros_like(parts[0][:, :1])
        if self.occlusion_probe:
            probabilities = self.occlusion_probe(maps[0], spectrum).sigmoid()
            occlusion = (probabilities * self._compute_familiarity(maps, spectrum))[:, None]
        weights = F.normalize((INNER_WEIGHT + (1 - INNER_WEIGHT) * occlusion).where(self.is_inner, 1 - occlusion))
        views = torch.zeros_like(parts[0][:, :1]).expand(-1, VIEW_COUNT) if view_weights is None else view_weights
        categories = torch.cat([views * (1 - occlusion), occlusion], dim=1)
        sign = 1 if spectrum == VISIBLE else -1
        weighted = [part * weights[:, index, None] for index, part in enumerate(parts)]
        return torch.cat([*weighted, sign * self.penalty**0.5 * categories], dim=1) / (1 + self.penalty) ** 0.5

    def _compute_familiarity(self, maps: list[Tensor], spectrum: str) -> Tensor:
        """Return (batch,) weights, near 1 if the last inner map resembles a training mean and near 0 otherwise.

        A cover leaves the face itself as usual. Another camera or framing changes it too, and misleads the probe.
        """
        means = select_mean(self.frontalizers[self._face_index].means, spectrum).flatten(1)
        ratios = (maps[self._face_index][:, 0].flatten(1) @ means.T + 1e-6) / (means.square().sum(1) + 1e-6)
        return (FAMILIARITY_SHARPNESS * (ratios.amax(1) - MIN_FAMILIARITY)).sigmoid()

    def embed_uncentered(self, embeddings: Tensor, spectrum: str) -> Tensor:
        return torch.cat(self.frontalize(self.layout.split_maps(embeddings), spectrum)[0], dim=1)

    def replace_means(self, means: Mapping[str, Tensor]) -> Self:
        sizes = [len(next(iter(head.means.values()))) for head in self.heads]
        parts = {name: mean.split(sizes) for name, mean in means.items()}
        heads = [
            head.replace_means({name: parts[name][index] for name in parts}) for index, head in enumerate(self.heads)
        ]
        return replace(self, heads=heads)

    def measure_templates(self, templates: Tensor, spectrum: str) -> Tensor:
        """See `Matcher.measure_templates`. Each map's distance from the mean counts by its length in the template."""
        if spectrum not in self._mean_axes:
            self._mean_axes[spectrum] = [self._compute_mean_axis(index, spectrum) for index in range(len(self.heads))]
        parts = templates[:, :-CATEGORY_COUNT].split([head.size for head in self.heads], dim=1)
        lengths = torch.stack([part.norm(dim=1) for part in parts], dim=1)
        distances = torch.cat(self._mean_axes[spectrum]) @ templates[:, :-CATEGORY_COUNT].T
        return torch.column_stack([distances / lengths.norm(dim=1).clamp(min=1e-12), lengths])

    def _compute_mean_axis(self, index: int, spectrum: str) -> Tensor:
        frontalizer, head = self.frontalizers[index], self.heads[index]
        mean = select_mean(frontalizer.means, spectrum)[FRONTAL] @ frontalizer.channels[int(spectrum != VISIBLE)]
        offset = select_mean(head.means, spectrum)
        return head.compute_mean_axis(offset + mean.flatten().repeat(len(offset) // mean.numel()))

    def to_tensors(self) -> dict[str, Tensor]:
        tensors = {"level": torch.tensor(self.layout.level), "is_inner": self.is_inner}
        tensors["penalty"] = torch.tensor(self.penalty, dtype=torch.float64)
        for index, (frontalizer, head) in enumerate(zip(self.frontalizers, self.heads, strict=True)):
            means = {MEAN_PREFIX + name: mean for name, mean in frontalizer.means.items()}
            matrices = {"channels": frontalizer.channels, "positions": frontalizer.positions}
            tensors |= {f"frontalizer{index}.{name}": tensor for name, tensor in (means | matrices).items()}
            tensors |= {f"map{index}.{name}": tensor for name, tensor in head.to_tensors().items()}
        for prefix, probe in (("turn.", self.turn_probe), ("occlusion.", self.occlusion_probe)):
            tensors |= {prefix + name: tensor for name, tensor in vars(probe).items()} if probe else {}
        return tensors

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], shapes: list[tuple[int, int, int]]) -> Self:
        """Rebuild a head from the `tensors` that `to_tensors` returned, for maps of `shapes`."""
        tensors, frontalizers, heads = dict(tensors), [], []
        for index in range(len(shapes)):
            stored = pop_tensors(tensors, f"frontalizer{index}.")
            frontalizers.append(Frontalizer(pop_tensors(stored, MEAN_PREFIX), **stored))
            heads.append(TemplateHead.from_tensors(pop_tensors(tensors, f"map{index}.")))
        probes = [
            LinearProbe(**stored) if (stored := pop_tensors(tensors, name)) else None
            for name in ("turn.", "occlusion.")
        ]
        layout = MapLayout(shapes, bool(tensors["level"]))
        return cls(layout, frontalizers, heads, tensors["is_inner"], probes[0], probes[1], float(tensors["penalty"]))
