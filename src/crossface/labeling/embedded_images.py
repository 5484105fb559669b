"""The training images under one set of weights: their embeddings, and what is derived from those once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from crossface.clustering.clusters import compute_label_means
from crossface.clustering.points import CenteredPoints, Indices, Points, View, materialize_if_small
from crossface.recognition.heads.feature_maps import LinearProbe, MapLayout
from crossface.recognition.heads.frontalization_fit import CellMeans
from crossface.recognition.heads.probe_fit import assign_views, fit_turn_probe


@dataclass(frozen=True)
class EmbeddedImages:
    """The result of an embedding pass. Index `embeddings` or `points` to get a tensor, since they may lie on disk.

    Attributes:
        embeddings: (images, length), as `embed_images` returns them; empty on a rank above 0.
        layout: Their maps.
        spectra: The spectrum name of each image.
        yaws: The yaw of each image from its landmarks, in degrees; NaN where unknown.
        seconds: The duration of the pass.
        uses_views: `template.views`: whether to tell turned heads from frontal ones.
        uses_cca: `template.cca`: whether to compare views by the channels that correlate between the spectra.
    """

    embeddings: Points
    layout: MapLayout
    spectra: NDArray[np.str_]
    yaws: NDArray[np.float64]
    seconds: float = 0.0
    uses_views: bool = True
    uses_cca: bool = True

    @cached_property
    def points(self) -> Points:
        """What is clustered: the first map or, if heads turn, all maps less the mean of each spectrum and view."""
        # The views must not refer to `self`: that cycle would keep each epoch's embeddings until a full collection.
        layout, sizes, points = self.layout, self.layout.sizes, self.embeddings
        if len(sizes) == 1:
            return points
        if self.turn_probe:
            maps = View(
                points,
                lambda block: torch.cat([F.normalize(part.flatten(1)) for part in layout.split_maps(block)], 1),
            )
            categories = np.unique(self.categories, return_inverse=True)[1]
            points = CenteredPoints(maps, compute_label_means(maps, categories), categories)
        else:
            points = View(
                points, lambda block: F.normalize(block.unflatten(1, (-1, sum(sizes)))[:, :, : sizes[0]].flatten(1))
            )
        return materialize_if_small(points)

    @property
    def categories(self) -> NDArray[np.str_]:
        """A name for each image's spectrum and view."""
        return np.strings.add(self.spectra, self.views.astype(str))

    @cached_property
    def turn_probe(self) -> LinearProbe | None:
        """The probe for a head's turn, or None if the images are frontal or `uses_views` is false."""
        return fit_turn_probe(self.embeddings, self.layout, self.spectra, self.yaws) if self.uses_views else None

    @cached_property
    def views(self) -> Indices:
        """The view of each image."""
        return assign_views(self.turn_probe, self.embeddings, self.layout, self.spectra)

    def compute_cell_means(self, labels: Indices) -> CellMeans:
        """Return the mean maps of each identity of `labels` in each spectrum and view."""
        return CellMeans.from_embeddings(self.embeddings, self.layout, labels, self.spectra, self.views)
