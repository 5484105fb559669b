"""Fitting of a `RegionHead` to training embeddings and their labels or pseudo-labels."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from crossface.clustering.groups import sample_members
from crossface.clustering.points import Indices, Points, View, iter_blocks
from crossface.data.spectra import VISIBLE
from crossface.errors import CrossfaceError
from crossface.recognition.heads.feature_maps import LinearProbe, MapLayout
from crossface.recognition.heads.frontalization_fit import CellMeans, fit_frontalizers, remove_centering
from crossface.recognition.heads.head_fit import PreviousStatistics, TemplateConfig, fit_head
from crossface.recognition.heads.probe_fit import assign_views, fit_occlusion_probe
from crossface.recognition.heads.region_head import CATEGORY_COUNT, RegionHead
from crossface.recognition.heads.view_penalty import select_view_penalty

MAX_IMAGE_COUNT = 4096
MIN_PENALTY_IDENTITY_COUNT, MAX_PENALTY_IMAGE_COUNT = 10, 768
MIN_PENALTY = 1e-6  # changes no score noticeably, but keeps the view in the template, where decisions read it


@dataclass(frozen=True)
class LabeledEmbeddings:
    """(images, length) `embeddings`, with each image's label (-1 for none) and spectrum name."""

    embeddings: Points
    labels: Indices
    spectra: NDArray[np.str_]

    def sample_labeled(self, max_count: int) -> LabeledEmbeddings:
        """Return at most `max_count` labeled images, spread over the identities and over each one's spectra."""
        identity_count = min(int(self.labels.max()) + 1, max_count // 4)
        labels = np.where(self.labels < identity_count, self.labels, -1)
        members = sample_members(labels, max_count // identity_count, self.spectra.argsort(kind="stable").argsort())
        rows = np.sort(members[members >= 0])
        return LabeledEmbeddings(View(self.embeddings, rows=rows), self.labels[rows], self.spectra[rows])

    def select_half(self, parity: int) -> LabeledEmbeddings:
        """Return the images whose label has `parity`, 0 or 1, with consecutive labels. All images must be labeled."""
        rows = np.flatnonzero(self.labels % 2 == parity)
        return LabeledEmbeddings(View(self.embeddings, rows=rows), self.labels[rows] // 2, self.spectra[rows])


def split_template_size(size: int | None, map_count: int) -> list[int | None]:
    """Return each map's part of a template of `size`. Raises CrossfaceError if a map would get none."""
    if size is None:
        return [None] * map_count
    if size < map_count + CATEGORY_COUNT:
        raise CrossfaceError(f"model.template_size must be at least {map_count + CATEGORY_COUNT} here (got {size}).")
    return [(size - CATEGORY_COUNT + index) // map_count for index in reversed(range(map_count))]


def fit_region_head(
    images: LabeledEmbeddings,
    occluded: LabeledEmbeddings | None,
    layout: MapLayout,
    is_inner: list[bool],
    turn_probe: LinearProbe | None,
    size: int | None,
    config: TemplateConfig,
    previous: tuple[RegionHead, float] | None = None,
) -> RegionHead:
    """Fit the frontalizers, a `TemplateHead` for each map, the occlusion probe and the penalty.

    Args:
        images: The training images.
        occluded: Copies of some of them with simulated occlusions, or None for no occlusion probe.
        layout: The maps of an embedding.
        is_inner: Whether each map shows the face alone. Its head learns to ignore the simulated occlusions.
        turn_probe: From `fit_turn_probe`, or None if the training images are frontal.
        size: The maximum template length; None fits no projection.
        config: Which steps the head applies.
        previous: A head of the same form, and the weight of its statistics. Its frontalizers and probes are kept.
    """
    images, old = images.sample_labeled(MAX_IMAGE_COUNT), previous[0] if previous else None
    if old and (old.turn_probe or not turn_probe):
        frontalizers, turn_probe = old.frontalizers, old.turn_probe
    else:
        views = assign_views(turn_probe, images.embeddings, layout, images.spectra)
        cells = CellMeans.from_embeddings(images.embeddings, layout, images.labels, images.spectra, views)
        frontalizers = fit_frontalizers(cells, config.cca, old.frontalizers if old else None)
        frontalizers = frontalizers if config.centre else list(map(remove_centering, frontalizers))
    head = RegionHead(layout, frontalizers, [], torch.tensor(is_inner), turn_probe)

    sets = [images] if occluded is None else [images, occluded]
    labels, spectra = np.concatenate([part.labels for part in sets]), np.concatenate([part.spectra for part in sets])
    *frontal_maps, first_maps = _frontalize_all(head, sets)
    is_occluded, heads = np.arange(len(labels)) >= len(images.labels), []
    for index, map_size in enumerate(split_template_size(size, len(is_inner))):
        rows = slice(None if is_inner[index] else len(images.labels))
        statistics = PreviousStatistics(previous[0].heads[index], previous[1]) if previous else None
        channel_count, map_config = frontalizers[index].channels.shape[2], config.model_copy(update={"level": False})
        heads.append(
            fit_head(
                frontal_maps[index][rows],
                labels[rows],
                spectra[rows],
                channel_count,
                map_size,
                map_config,
                statistics,
                axes_from_identities=True,
            )
        )
    occlusion_probe = (
        None if occluded is None else fit_occlusion_probe(first_maps, spectra, is_occluded, layout.shapes[0][0])
    )
    head = replace(head, heads=heads, occlusion_probe=occlusion_probe)
    if previous and previous[0].occlusion_probe and occlusion_probe:
        head = replace(head, occlusion_probe=_blend_probes(occlusion_probe, previous[0].occlusion_probe, previous[1]))
    if not (turn_probe and config.view_penalty):
        return head
    if config.view_penalty != "auto":
        scores, is_genuine, is_same_view = _score_pairs(head, images)
        scores = scores[is_same_view & ~is_genuine]
        return replace(head, penalty=config.view_penalty * (float(scores @ scores) / max(len(scores), 1)) ** 0.5)
    if images.labels.max() + 1 < MIN_PENALTY_IDENTITY_COUNT:
        return replace(head, penalty=MIN_PENALTY)
    # A head scores the identities that it was fitted to more evenly than others, so each half has its own role.
    fitted, scored = images.select_half(0).sample_labeled(MAX_PENALTY_IMAGE_COUNT), images.select_half(1)
    config = config.model_copy(update={"view_penalty": 0})
    trial_head = fit_region_head(fitted, None, layout, is_inner, turn_probe, size, config, previous)
    return replace(head, penalty=max(select_view_penalty(*_score_pairs(trial_head, scored)), MIN_PENALTY))


def _frontalize_all(head: RegionHead, sets: list[LabeledEmbeddings]) -> list[Tensor]:
    """Return each frontalized map of the images of `sets` and, last, their first maps as `split_maps` gives them."""
    results: list[Tensor] = []
    offset, image_count = 0, sum(len(part.labels) for part in sets)
    for part in sets:
        for spectrum in np.unique(part.spectra):
            indices = np.flatnonzero(part.spectra == spectrum)
            for rows, block in iter_blocks(View(part.embeddings, rows=indices)):
                maps = head.layout.split_maps(block)
                values = [*head.frontalize(maps, spectrum)[0], maps[0]]
                results = results or [value.new_empty(image_count, *value.shape[1:]) for value in values]
                for result, value in zip(results, values, strict=True):
                    result[offset + indices[rows]] = value
        offset += len(part.labels)
    return results


def _blend_probes(new: LinearProbe, old: LinearProbe, old_weight: float) -> LinearProbe:
    return LinearProbe(new.weights.lerp(old.weights, old_weight), new.biases.lerp(old.biases, old_weight))


def _score_pairs(
    head: RegionHead, images: LabeledEmbeddings
) -> tuple[NDArray[np.float32], NDArray[np.bool_], NDArray[np.bool_]]:
    """Return a sample's (visible, infrared) scores under `head`, and whether each pair is genuine, and of one view."""
    images = images.sample_labeled(MAX_PENALTY_IMAGE_COUNT)
    templates = np.empty((len(images.labels), head.size), np.float32)
    for spectrum in np.unique(images.spectra):
        rows = np.flatnonzero(images.spectra == spectrum)
        templates[rows] = head(images.embeddings[rows], spectrum).numpy()
    views = assign_views(head.turn_probe, images.embeddings, head.layout, images.spectra)
    is_visible = images.spectra == VISIBLE
    is_genuine, is_same_view = (values[is_visible, None] == values[~is_visible] for values in (images.labels, views))
    return templates[is_visible] @ templates[~is_visible].T, is_genuine, is_same_view
