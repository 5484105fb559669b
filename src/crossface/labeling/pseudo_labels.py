"""Pseudo-labeling: cluster each spectrum, then link the clusters across spectra into identities."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from crossface.clustering.clusters import Clusters, compact_labels, compute_centroids, compute_label_means
from crossface.clustering.dbscan import NOISE, find_connected_components, run_dbscan
from crossface.clustering.groups import GroupMeans
from crossface.clustering.nearest import find_nearest
from crossface.clustering.points import (
    DevicePoints,
    Indices,
    Points,
    View,
    get_device,
    map_rows,
    select_rows,
    unwrap_device_points,
)
from crossface.clustering.radius import compute_pair_fraction, find_radius, sample_pair_distances
from crossface.errors import CrossfaceError
from crossface.labeling.granularity import CLIP_TIE_RATIO, TIE_RATIO, select_granularity
from crossface.labeling.matching import Links
from crossface.labeling.whitening import center_points, project_to_principal_spaces
from crossface.validation import ConfigModel

MIN_IDENTITY_COUNT = 2  # a softmax over one class has no gradient
MAX_TRIAL_RADIUS_COUNT = 12

PointsBySpectrum = Mapping[str, Points]


class Clusterer(Protocol):
    """A scikit-learn style clusterer: `fit_predict` labels (images, dimensions) unit vectors, with -1 for noise."""

    def fit_predict(self, points: NDArray[np.float32], /) -> Indices: ...


class ClusteringConfig(ConfigModel):
    """The `clustering` section, as `conf/recipe/adaptive.yaml` describes it."""

    eps: float | None = Field(gt=0, le=2)
    min_samples: int = Field(ge=1)
    centre: bool
    follow_radius: bool
    attach: float = Field(ge=0, le=1)
    collapse_guard: float | None = Field(gt=0, le=1)
    group_frames: bool = False
    merge_identities: bool = False
    join_views: bool = False


@dataclass(frozen=True)
class Labeling:
    """Pseudo-labels, with the clusters and links that produced them.

    Attributes:
        labels: The identity of each image, (images,); -1 excludes the image from the epoch.
        radii: The clustering radius of each spectrum.
        cluster_counts: The cluster count of each spectrum.
        clusters: The cluster index of each image, (images,), numbered consecutively across the spectra.
        links: The indices of the two clusters of each link, (2, links).
        groups: The index of each image's clip or inferred group of frames, (images,).
    """

    labels: Indices
    radii: dict[str, float] = field(default_factory=dict)
    cluster_counts: dict[str, int] = field(default_factory=dict)
    clusters: Indices | None = None
    links: Indices | None = None
    groups: Indices | None = None

    @property
    def identity_count(self) -> int:
        """The number of identities in `labels`."""
        return int(self.labels.max()) + 1


class PseudoLabeler:
    """Assigns pseudo-labels to a fixed set of images each time that their embeddings change.

    Args:
        config: The `clustering` config section.
        spectra: The spectrum name of each image, (images,).
        anchor: The spectrum that every other spectrum is matched to.
        match: A matcher, called with the anchor's clusters and those of one other spectrum.
        clusterer: A replacement for DBSCAN.
        sizes: The number of frames that each point stands for, (images,), which count towards `min_samples`.

    Raises:
        CrossfaceError: If `anchor` is absent or the only spectrum, or a spectrum has fewer than 2 images.
    """

    def __init__(
        self,
        config: ClusteringConfig,
        spectra: NDArray[np.str_],
        anchor: str,
        match: Callable[[Clusters, Clusters], Links],
        clusterer: Clusterer | None = None,
        sizes: Indices | None = None,
    ) -> None:
        self.sizes = np.ones(len(spectra), np.intp) if sizes is None else sizes
        self.config, self.anchor, self.image_count = config, anchor, len(spectra)
        self.match, self.clusterer = match, clusterer
        self.spectrum_indices = {str(name): np.flatnonzero(spectra == name) for name in np.unique(spectra)}
        self.shares: dict[str, float] = {}  # each spectrum's fraction of pairs within `eps` at the first call
        if (
            anchor not in self.spectrum_indices
            or len(self.spectrum_indices) < 2
            or min(map(len, self.spectrum_indices.values())) < 2
        ):
            counts = ", ".join(f"{len(indices)} {name}" for name, indices in self.spectrum_indices.items())
            raise CrossfaceError(
                f"Training without labels needs several {anchor} and several infrared images or clips, "
                f"and there are {counts}."
            )

    def __call__(self, embeddings: Points, has_views: bool = False) -> Labeling:
        """Return the `Labeling` of `embeddings`, (images, dimensions), which are not modified.

        Clips, and turned heads (`has_views`), blur the margins, so a finer granularity is then preferred.

        Raises:
            CrossfaceError: If `config.eps` links fewer than `MIN_IDENTITY_COUNT` identities at the first call.
        """
        source = _read_on_device(embeddings)
        views = {
            name: center_points(View(source, rows=indices), self.config.centre)
            for name, indices in self.spectrum_indices.items()
        }
        if self.config.eps is not None and self.clusterer is None:
            is_in_memory = isinstance(embeddings, Tensor)
            return self._label_with_eps(
                {name: map_rows(view) if is_in_memory else view for name, view in views.items()}, self.config.eps
            )
        points, unwhitened = project_to_principal_spaces(views)
        tie_ratio = CLIP_TIE_RATIO if has_views or self.sizes.max() > 1 else TIE_RATIO
        radii, clusters = {}, {}
        for name in points:
            if self.clusterer is None:
                radii[name], labels = select_granularity(points, unwhitened, name, tie_ratio)
            else:
                labels = np.asarray(self.clusterer.fit_predict(points[name].cpu().numpy()))
            clusters[name] = Clusters(points[name].cpu(), self._drop_small_clusters(labels, name))
        return self._link_clusters(clusters, radii)

    def _drop_small_clusters(self, labels: Indices, spectrum: str) -> Indices:
        inverse = np.unique(labels, return_inverse=True)[1]
        frame_counts = np.bincount(inverse, self.sizes[self.spectrum_indices[spectrum]])
        return compact_labels(labels, (labels != NOISE) & (frame_counts[inverse] >= self.config.min_samples))

    def _label_with_eps(self, points: PointsBySpectrum, eps: float) -> Labeling:
        distances = {name: sample_pair_distances(spectrum_points) for name, spectrum_points in points.items()}
        radii = dict.fromkeys(points, eps)
        if self.shares and self.config.follow_radius:
            radii |= {
                name: find_radius(distances[name], fraction) for name, fraction in self.shares.items() if fraction
            }
        labeling = self._label_at_radii(points, radii)
        if not self.shares:
            if labeling.identity_count < MIN_IDENTITY_COUNT:
                raise CrossfaceError(self._describe_failure(points, distances, labeling))
            self.shares = {name: compute_pair_fraction(distances[name], radii[name]) for name in points}
        return labeling

    def _label_at_radii(self, points: PointsBySpectrum, radii: dict[str, float]) -> Labeling:
        if self.sizes.max() == 1:
            labels = {name: run_dbscan(points[name], radii[name], self.config.min_samples)[0] for name in points}
        else:  # a clip can be a cluster by itself
            labels = {
                name: self._drop_small_clusters(run_dbscan(points[name], radii[name], 1)[0], name) for name in points
            }
        host_points = {  # a matcher gets tensors on the CPU
            name: vectors if get_device(vectors).type == "cpu" else DevicePoints(vectors)
            for name, vectors in points.items()
        }
        return self._link_clusters({name: Clusters(host_points[name], labels[name]) for name in points}, radii)

    def _link_clusters(self, clusters: dict[str, Clusters], radii: dict[str, float]) -> Labeling:
        """Form identities as the connected components of the graph whose nodes are clusters and edges are links."""
        cluster_counts = {name: spectrum_clusters.count for name, spectrum_clusters in clusters.items()}
        node_offsets = dict(zip(cluster_counts, np.cumsum([0, *cluster_counts.values()]), strict=False))
        image_nodes, links = np.full(self.image_count, NOISE), [np.empty((2, 0), dtype=np.intp)]
        for name, spectrum_clusters in clusters.items():
            image_nodes[self.spectrum_indices[name]] = np.where(
                spectrum_clusters.labels == NOISE, NOISE, spectrum_clusters.labels + node_offsets[name]
            )
            if name != self.anchor and cluster_counts[name] and cluster_counts[self.anchor]:
                pairs = np.array(self.match(clusters[self.anchor], spectrum_clusters), dtype=np.intp)
                links.append(pairs + np.array([[node_offsets[self.anchor]], [node_offsets[name]]]))
        endpoints, node_count = np.concatenate(links, axis=1), sum(cluster_counts.values())
        node_identities = compact_labels(
            find_connected_components(endpoints[0], endpoints[1], node_count), np.isin(np.arange(node_count), endpoints)
        )
        if self.config.attach and node_identities.max(initial=NOISE) + 1 >= MIN_IDENTITY_COUNT:
            _attach_unmatched_clusters(
                torch.cat([spectrum_clusters.centroids for spectrum_clusters in clusters.values()]),
                node_identities,
                self.config.attach,
            )
        return Labeling(np.append(node_identities, NOISE)[image_nodes], radii, cluster_counts, image_nodes, endpoints)

    def _describe_failure(
        self, points: PointsBySpectrum, distances: dict[str, NDArray[np.float32]], labeling: Labeling
    ) -> str:
        """Build the error message: distance percentiles, and the best of several trial radii on `points`."""
        config = self.config
        lines = [
            f"Nothing to train on: clustering.eps={config.eps:g} with clustering.min_samples={config.min_samples} "
            f"links {labeling.identity_count} identities across the spectra, and training needs {MIN_IDENTITY_COUNT}."
        ]
        for name, pair_distances in distances.items():
            percentiles = ", ".join(
                f"{100 * q:g}% {find_radius(pair_distances, q):.2f}" for q in (0.001, 0.01, 0.1, 0.5)
            )
            lines.append(
                f"  {name}: {labeling.cluster_counts[name]} clusters; percentiles of cosine distance: {percentiles}"
            )

        fractions = np.geomspace(0.5 / max(map(len, points.values())), 0.3, MAX_TRIAL_RADIUS_COUNT)
        radii = np.mean([np.quantile(pair_distances, fractions) for pair_distances in distances.values()], axis=0)
        identity_counts = {
            eps: self._label_at_radii(points, dict.fromkeys(points, eps)).identity_count
            for eps in sorted({max(float(f"{radius:.3g}"), 1e-3) for radius in radii})
        }
        best_eps = max(identity_counts, key=lambda eps: (identity_counts[eps], eps))
        if identity_counts[best_eps] >= MIN_IDENTITY_COUNT:
            lines.append(f"Try clustering.eps={best_eps:g}, which links {identity_counts[best_eps]} identities here.")
        else:
            lines.append(
                f"No EPS from {min(identity_counts):g} to {max(identity_counts):g} does better. "
                "Lower clustering.min_samples, or check that there are several subjects, "
                "each with that many images in each spectrum."
            )
        return "\n".join(lines)


def _read_on_device(points: Points) -> Points:
    """Extend `unwrap_device_points` to the `GroupMeans` of `DevicePoints`, which it computes once."""
    if not (isinstance(points, GroupMeans) and isinstance(points.source, DevicePoints)):
        return unwrap_device_points(points)
    groups, columns = np.nonzero(points.members >= 0)
    return compute_label_means(View(points.source.source, rows=points.members[groups, columns]), groups)


def _attach_unmatched_clusters(centroids: Tensor, identities: Indices, max_ratio: float) -> None:
    """Assign each unmatched cluster its nearest identity in place, if the cosine ratio is at most `max_ratio`.

    The ratio is that of the second-nearest identity's cosine to the nearest's.
    """
    unmatched = np.flatnonzero(identities == NOISE)
    cosines, nearest_identities = find_nearest(
        select_rows(centroids, unmatched), compute_centroids(centroids, identities), 2
    )
    is_unambiguous = (cosines[:, 0] > 0) & (cosines[:, 1] <= max_ratio * cosines[:, 0])
    identities[unmatched[is_unambiguous]] = nearest_identities[is_unambiguous, 0]
