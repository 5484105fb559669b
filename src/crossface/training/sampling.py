"""Samplers, which choose and order an epoch's training images."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from crossface.data.samples import Rows
from crossface.data.spectra import VISIBLE

# From the labeled images' labels and spectrum names, and the epoch's generator, to indices into those arrays.
Sampler = Callable[[Rows, NDArray[np.str_], np.random.Generator], ArrayLike]


@dataclass(frozen=True)
class BalancedSampler:
    """Draws at most `images_per_identity` images for each identity, or with None every image once."""

    images_per_identity: int | None

    def __call__(self, labels: Rows, spectra: NDArray[np.str_], rng: np.random.Generator) -> Rows:
        if not self.images_per_identity:
            return rng.permutation(len(labels))
        return sample_balanced_order(labels, spectra != VISIBLE, rng)[: self.images_per_identity * (labels.max() + 1)]


def sample_balanced_order(labels: Rows, is_infrared: NDArray[np.bool_], rng: np.random.Generator) -> Rows:
    """Return len(labels) indices: shuffled rounds of the identities, each as one visible and one infrared image.

    An identity uses all its images of a spectrum before it repeats one. With one spectrum only, it gives two a round.
    """
    groups = 2 * labels + is_infrared
    shuffled = np.lexsort((rng.random(len(groups)), groups))
    group_sizes = np.bincount(groups, minlength=2 * labels.max() + 2)
    rounds = np.arange(-(-len(groups) // len(group_sizes)))[:, None, None]
    identities = rng.random((len(rounds), len(group_sizes) // 2)).argsort(axis=1)
    requested_groups: Rows = 2 * identities[..., None] + np.arange(2)
    is_empty = group_sizes[requested_groups] == 0
    drawn_groups, offsets = requested_groups ^ is_empty, rounds + len(rounds) * is_empty
    indices: Rows = (group_sizes.cumsum() - group_sizes)[drawn_groups] + offsets % group_sizes[drawn_groups]
    return shuffled[indices.ravel()[: len(groups)]]
