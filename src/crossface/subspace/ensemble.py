"""An ensemble of random subspaces for each filter and descriptor, from grayscale crops to templates."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.utils.validation import check_consistent_length, check_is_fitted
from torch import Tensor

from crossface.cohort import compute_cohort_scales
from crossface.subspace.cascade import Cascade
from crossface.subspace.descriptors import DESCRIPTORS, Descriptor
from crossface.subspace.filters import FILTERS
from crossface.subspace.images import Floats, ImageEstimator, LazyImages, validate_images
from crossface.subspace.linear import Groups, Learner, compute_principal_axes, is_infrared
from crossface.subspace.moments import MomentAccumulator, order_rows

BATCH_SIZE = 128
CHUNK_PIXEL_COUNT = 2**22  # of the images that are in memory at a time while moments are accumulated
MIN_ROWS_PER_FEATURE = 4  # with fewer rows, fitting to the rows is faster than to their moments
COHORT_AXIS_COUNT, MAX_COHORT_IMAGE_COUNT = 32, 2048

type AffineMap = tuple[NDArray[Any], NDArray[Any]]  # a learner's `mean_` and `weights_`


@dataclass(frozen=True)
class Subspaces:
    """The fitted subspaces of one filter and descriptor. The field names are tensor names in a model file.

    There are two sides if visible and infrared rows have separate projections, and otherwise one.
    """

    patches: Tensor  # (subspaces, patches per subspace): indices into the descriptor's grid
    weights: Tensor  # (sides, subspaces, features, outputs)
    offsets: Tensor  # (sides, subspaces, 1, outputs)

    def compute_outputs(self, descriptors: Tensor, infrared: Tensor) -> Tensor:
        """Project images into every subspace.

        Args:
            descriptors: The descriptors of `patches.unique()`, (images, patches, descriptor size).
            infrared: Whether each image is infrared, (images,).

        Returns:
            The unnormalized outputs, (images, subspaces, outputs).
        """
        patch_indices = self.patches.unique(return_inverse=True)[1]
        outputs = torch.empty(len(descriptors), len(patch_indices), self.weights.shape[3])
        for side in -infrared.long().unique():  # 0 or -1, which are the same side if there is only one
            for rows in (infrared == bool(side)).nonzero().ravel().split(BATCH_SIZE):
                patches = descriptors[rows].index_select(1, patch_indices.ravel())
                features = patches.view(len(rows), len(patch_indices), -1)
                projected = torch.baddbmm(self.offsets[side], features.transpose(0, 1), self.weights[side])
                outputs[rows] = projected.transpose(0, 1)
        return outputs


def _concatenate_normalized(outputs: Tensor) -> Tensor:
    return F.normalize(outputs, dim=2).flatten(1)


class RandomSubspaces(ImageEstimator):
    """An ensemble of learners, each fitted to random patches of one filter and descriptor.

    The inner product of two templates is the mean cosine over the subspaces, which is the sum rule. `pedestal`,
    `mirror` and `cohort` are additions to the paper's method.

    On a large set, a `Cascade` is fitted to moments that are accumulated chunk by chunk. Its memory then depends on the
    subject count, and not on the image count.

    Args:
        learner: The estimator that is cloned for each subspace; None is `Cascade()`.
        filters: Keys of `FILTERS`.
        descriptors: Keys of `DESCRIPTORS`.
        patch_size: The side of a patch, in pixels.
        stride: The distance between patches, in pixels.
        scales: The maximum number of pyramid levels.
        signed: Whether opposite gradient directions have separate bins.
        count: The number of subspaces for each filter and descriptor.
        patches: The number of patches in each subspace.
        pedestal: The gray level that black is mapped to, so that the filters do not amplify its noise.
        mirror: Whether to also train on each subject's mirrored images, as a separate subject.
        cohort: Whether to scale down the templates of faces that are prone to false accepts.
        random_state: The seed of the patch sampling.
    """

    def __init__(
        self,
        learner: Learner | None = None,
        filters: tuple[str, ...] = ("csdn", "sqi", "gist"),
        descriptors: tuple[str, ...] = ("psift", "hpog"),
        patch_size: int = 24,
        stride: int = 6,
        scales: int = 5,
        signed: bool = False,
        count: int = 20,
        patches: int = 12,
        pedestal: int = 0,
        mirror: bool = False,
        cohort: bool = False,
        random_state: int = 0,
    ) -> None:
        self.learner, self.filters, self.descriptors = learner, filters, descriptors
        self.patch_size, self.stride, self.scales, self.signed = patch_size, stride, scales, signed
        self.count, self.patches, self.random_state = count, patches, random_state
        self.pedestal, self.mirror, self.cohort = pedestal, mirror, cohort

    def fit(
        self,
        X: ArrayLike | LazyImages,
        y: ArrayLike,
        spectra: ArrayLike | None = None,
        on_subspace_fitted: Callable[[], Any] = lambda: None,
    ) -> Self:
        """Fit every subspace, and return this estimator.

        Args:
            X: Gray levels from 0 to 255, (images, height, width).
            y: The subject of each image, (images,).
            spectra: The spectrum name of each image, (images,), or None if there is one spectrum.
            on_subspace_fitted: A progress callback, called once for each subspace's share of the work.

        Raises:
            ValueError: If an array or a parameter is invalid, or `y` has fewer than 2 subjects.
        """
        if not isinstance(images := X, LazyImages):
            pixels = validate_images(images)
            images = LazyImages(pixels.shape, pixels.__getitem__)
        image_count, groups = images.shape[0], Groups.from_labels(y, spectra)
        check_consistent_length(range(image_count), y)
        subjects, training_spectra = groups.subjects.numpy(), spectra
        if self.mirror:
            subjects = np.r_[subjects, subjects + len(groups.counts)]
            training_spectra = None if spectra is None else np.tile(spectra, 2)
        sample = torch.linspace(0, image_count - 1, min(image_count, MAX_COHORT_IMAGE_COUNT)).long()
        infrared = torch.from_numpy(is_infrared(spectra, image_count))[sample]
        patches = {
            name: self._sample_patches(name, self._count_grid_patches(descriptor, *images.shape[1:]))
            for name, descriptor in self.build_channels().items()
        }
        row_bytes, moment_bytes = self._estimate_working_memory(*images.shape, groups.counts.numel())
        fit_channels = self._fit_to_rows if row_bytes <= moment_bytes else self._fit_to_moments

        fitted, cohort = {}, []
        for name, maps, sample_descriptors in fit_channels(
            images, subjects, training_spectra, patches, sample if self.cohort else sample[:1], on_subspace_fitted
        ):
            fitted[name] = Subspaces(patches[name], *_stack_affine_maps(maps))
            if self.cohort:
                cohort.append(_concatenate_normalized(fitted[name].compute_outputs(sample_descriptors, infrared)))
            del sample_descriptors

        self.image_shape_, self.subspaces_, self.cohort_ = images.shape[1:], fitted, None
        if self.cohort:
            templates = F.normalize(torch.cat(cohort, dim=1))
            eigenvalues, axes = compute_principal_axes(templates, COHORT_AXIS_COUNT)
            scales = (eigenvalues * templates.shape[1] / len(templates)).sqrt()
            self.cohort_ = (axes * scales).contiguous()  # as when loaded
        return self

    def transform(self, X: ArrayLike, spectra: ArrayLike | None = None) -> Floats:
        """Compute templates.

        Args:
            X: Gray levels from 0 to 255, (images, height, width).
            spectra: One spectrum name for each image, or one for all. PLS and CCA require it.

        Returns:
            The templates, (images, template size). They have unit length unless `cohort` is set.

        Raises:
            ValueError: If the image size differs from that in `fit`, or `spectra` is required and None.
        """
        templates = F.normalize(torch.cat(list(map(_concatenate_normalized, self.iter_outputs(X, spectra))), dim=1))
        if self.cohort_ is not None:
            templates *= compute_cohort_scales((templates @ self.cohort_).square().sum(1, keepdim=True))
        return templates.numpy()

    def iter_outputs(self, X: ArrayLike, spectra: ArrayLike | None = None) -> Iterator[Tensor]:
        """Yield each channel's unnormalized (images, subspaces, outputs). See `transform` for the arguments."""
        check_is_fitted(self)
        images = validate_images(X)
        if images.shape[1:] != self.image_shape_:
            raise ValueError(f"The subspaces were fitted to images of {self.image_shape_} (got {images.shape[1:]}).")
        two_sided = any(len(subspaces.offsets) > 1 for subspaces in self.subspaces_.values())
        infrared = torch.from_numpy(is_infrared(spectra, len(images), required=two_sided))
        for name, filtered, descriptor in self._iter_filtered_images(images, self.filters):
            subspaces = self.subspaces_[name]
            patch_descriptors = descriptor.transform(filtered, subspaces.patches.unique().numpy())
            yield subspaces.compute_outputs(torch.from_numpy(patch_descriptors), infrared)

    def fit_transform(self, X: ArrayLike, y: ArrayLike, spectra: ArrayLike | None = None) -> Floats:
        """Return `fit(X, y, spectra).transform(X, spectra)`."""
        return self.fit(X, y, spectra).transform(X, spectra)

    def build_channels(self) -> dict[str, Descriptor]:
        """Return the descriptor of each channel, keyed by `filter.descriptor`.

        Raises:
            ValueError: If `filters` or `descriptors` is empty or has an unknown name.
        """
        for parameter, registry in (("filters", FILTERS), ("descriptors", DESCRIPTORS)):
            names = getattr(self, parameter)
            if not names or not set(names) <= set(registry):
                raise ValueError(f"{parameter} must be a tuple of some of {', '.join(registry)} (got {names!r}).")
        grid = self.patch_size, self.stride, self.scales, self.signed
        return {
            f"{name}.{descriptor_name}": DESCRIPTORS[descriptor_name](*grid)
            for name in self.filters
            for descriptor_name in self.descriptors
        }

    def estimate_memory(self, image_count: int, height: int, width: int, cell_count: int = 0) -> int:
        """Estimate the peak bytes of `fit` on `image_count` images of `height` x `width`.

        `cell_count` is the subject count times the spectrum count. Without it, the estimate is a lower bound.
        """
        channels = self.build_channels()
        feature_count = self.patches * max(descriptor.size for descriptor in channels.values())
        weight_count = 2 * len(channels) * self.count * feature_count * min(100, image_count * (1 + self.mirror))
        return 4 * weight_count + int(min(self._estimate_working_memory(image_count, height, width, cell_count)))

    def _estimate_working_memory(self, image_count: int, height: int, width: int, cell_count: int) -> tuple[int, float]:
        """Return the bytes of `_fit_to_rows`, and those of `_fit_to_moments`, which are infinite if it cannot run."""
        view_count, descriptors = 1 + self.mirror, list(self.build_channels().values())[: len(self.descriptors)]
        descriptor_sizes = [
            min(self._count_grid_patches(descriptor, height, width), self.count * self.patches) * descriptor.size
            for descriptor in descriptors
        ]
        feature_counts = [self.patches * descriptor.size for descriptor in descriptors]
        row_count, feature_count = image_count * view_count, max(feature_counts)
        values_per_image = (3 + view_count) * height * width + view_count * (max(descriptor_sizes) + 3 * feature_count)
        solver_value_count = 4 * min(row_count, feature_count) ** 2
        row_bytes = 4 * (image_count * values_per_image + solver_value_count)
        if type(self.learner or Cascade()) is not Cascade or row_count < MIN_ROWS_PER_FEATURE * feature_count:
            return row_bytes, math.inf
        return row_bytes, 4 * (
            max(CHUNK_PIXEL_COUNT // (height * width), MAX_COHORT_IMAGE_COUNT * self.cohort) * values_per_image
            + cell_count * view_count * (sum(descriptor_sizes) + 6 * feature_count)
            + 2 * self.count * sum(count**2 for count in feature_counts)
            + solver_value_count
        )

    def _fit_to_rows(
        self,
        images: LazyImages,
        subjects: ArrayLike,
        spectra: ArrayLike | None,
        patches: dict[str, Tensor],
        sample: Tensor,
        on_subspace_fitted: Callable[[], Any],
    ) -> Iterator[tuple[str, list[AffineMap], Tensor]]:
        """Yield each channel's name, its fitted maps, and the descriptors of the images at the indices `sample`."""
        pixels = validate_images(images.read_images(np.arange(images.shape[0])))
        for name, descriptors in self._iter_descriptors(pixels, self.filters, patches, self.mirror):
            maps = []
            for patch_indices in patches[name].unique(return_inverse=True)[1]:
                features = descriptors.index_select(1, patch_indices).flatten(1).numpy()
                learner = clone(self.learner or Cascade()).fit(features, subjects, spectra)
                maps.append((learner.mean_, learner.weights_))
                on_subspace_fitted()
            yield name, maps, descriptors[sample]
            del descriptors

    def _fit_to_moments(
        self,
        images: LazyImages,
        subjects: ArrayLike,
        spectra: ArrayLike | None,
        patches: dict[str, Tensor],
        sample: Tensor,
        on_subspace_fitted: Callable[[], Any],
    ) -> Iterator[tuple[str, list[AffineMap], Tensor]]:
        """Like `_fit_to_rows`, with one pass over the images for each filter."""
        groups, cascade = Groups.from_labels(subjects, spectra), cast(Cascade, self.learner or Cascade())
        image_count, height, width = images.shape
        order = order_rows(groups)
        chunks = order[order < image_count].split(max(CHUNK_PIXEL_COUNT // (height * width), 1))
        step_count = len(self.descriptors) * self.count

        def iter_descriptors(indices: Tensor, filter_name: str, mirror: bool) -> Iterator[tuple[str, Tensor]]:
            pixels = validate_images(images.read_images(indices.numpy()))
            return self._iter_descriptors(pixels, [filter_name], patches, mirror)

        for filter_name in self.filters:
            accumulators = {
                name: MomentAccumulator(
                    groups, patches[name].unique(return_inverse=True)[1], descriptor.size, cascade.components
                )
                for name, descriptor in self.build_channels().items()
                if name.startswith(f"{filter_name}.")
            }
            for index, indices in enumerate(chunks):
                rows = torch.cat([indices, indices + image_count]) if self.mirror else indices
                for name, descriptors in iter_descriptors(indices, filter_name, self.mirror):
                    accumulators[name].add_rows(rows, descriptors)
                for _ in range(index * step_count // len(chunks), (index + 1) * step_count // len(chunks)):
                    on_subspace_fitted()
            for name, descriptors in iter_descriptors(sample, filter_name, mirror=False):
                learners = (clone(cascade).fit_centered(*moments) for moments in accumulators.pop(name).iter_moments())
                yield name, [(learner.mean_, learner.weights_) for learner in learners], descriptors

    def _iter_descriptors(
        self, images: Floats, filters: Iterable[str], patches: dict[str, Tensor], mirror: bool
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield each channel's descriptors of `patches[channel].unique()`. The mirrored images follow the others."""
        for name, filtered, descriptor in self._iter_filtered_images(images, filters):
            views = np.concatenate([filtered, filtered[:, :, ::-1]]) if mirror else filtered
            yield name, torch.from_numpy(descriptor.transform(views, patches[name].unique().numpy()))

    def _iter_filtered_images(self, images: Floats, filters: Iterable[str]) -> Iterator[tuple[str, Floats, Descriptor]]:
        channels = self.build_channels()
        if self.pedestal:
            images = (images * (1 - self.pedestal / 255) + self.pedestal).round()
        for name in filters:
            filtered = FILTERS[name]().transform(images)
            for descriptor_name in self.descriptors:
                yield f"{name}.{descriptor_name}", filtered, channels[f"{name}.{descriptor_name}"]

    def _count_grid_patches(self, descriptor: Descriptor, height: int, width: int) -> int:
        patch_count = len(descriptor.get_grid(height, width).cells)
        if not 0 < self.patches <= patch_count:
            raise ValueError(
                f"A subspace of {self.patches} patches cannot be drawn from a grid of {patch_count}; lower `patches`."
            )
        return patch_count

    def _sample_patches(self, name: str, patch_count: int) -> Tensor:
        """The seed includes the channel `name`, so disabling one filter does not change the others' subspaces."""
        rng = np.random.default_rng([self.random_state, zlib.crc32(name.encode())])
        patches = [rng.choice(patch_count, self.patches, replace=False) for _ in range(self.count)]
        return torch.from_numpy(np.stack(patches))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _stack_affine_maps(maps: list[AffineMap]) -> tuple[Tensor, Tensor]:
    """Convert each learner's (mean, weights) to stacked weights and offsets, zero-padding the shorter outputs."""
    means = torch.stack([torch.from_numpy(np.atleast_2d(mean)) for mean, _ in maps], dim=1)
    weights = torch.zeros(*means.shape, max(matrix.shape[-1] for _, matrix in maps))
    for index, (_, matrix) in enumerate(maps):
        weights[:, index, :, : matrix.shape[-1]] = torch.from_numpy(matrix)
    return weights, -means[:, :, None] @ weights
