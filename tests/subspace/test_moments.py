import numpy as np
import pytest
import torch

from crossface.subspace import Cascade
from crossface.subspace.linear import Groups
from crossface.subspace.moments import MomentAccumulator, order_rows

PATCH_INDICES = torch.tensor([[0, 2, 3], [3, 1, 0]])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "parameters",
    [{"components": 8}, {"components": None, "shrinkage": 0.0}, {"components": None, "whitening": False, "lda": False}],
    ids=str,
)
def test_accumulated_moments_give_the_cascade_of_the_rows(simulate_features, sample_image_counts, parameters, seed):
    features, subjects, spectra, *_ = simulate_features(3 * sample_image_counts(12, 3, seed), seed=seed)
    descriptors, groups = torch.tensor(features).float().view(-1, 4, 5), Groups.from_labels(subjects, spectra)
    accumulator = MomentAccumulator(groups, PATCH_INDICES, 5, parameters["components"])
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(features))) if seed else order_rows(groups)
    for rows in order.split(11):
        accumulator.add_rows(rows, descriptors[rows])
    for patch_indices, moments in zip(PATCH_INDICES, accumulator.iter_moments(), strict=True):
        selected = descriptors[:, patch_indices].flatten(1).numpy()
        expected = Cascade(identity_factors=3, spectrum_factors=2, **parameters).fit_transform(
            selected, subjects, spectra=spectra
        )
        actual = (
            Cascade(identity_factors=3, spectrum_factors=2, **parameters).fit_centered(*moments).transform(selected)
        )
        scores = expected @ expected.T
        np.testing.assert_allclose(actual @ actual.T, scores, atol=1e-4 * scores.max())


def test_the_scatter_of_several_blocks_of_features_is_complete():
    subjects, spectra = np.arange(60) // 6, np.tile(["visible", "thermal"], 30)
    descriptors = torch.randn(60, 3, 100, generator=torch.Generator().manual_seed(0))
    descriptors += torch.randn(10, 3, 100, generator=torch.Generator().manual_seed(1))[subjects]
    accumulator = MomentAccumulator(Groups.from_labels(subjects, spectra), torch.arange(3)[None], 100, 8)
    accumulator.add_rows(torch.arange(60), descriptors)
    (moments,), rows = accumulator.iter_moments(), descriptors.flatten(1).numpy()
    expected = Cascade(identity_factors=3, components=8).fit_transform(rows, subjects, spectra=spectra)
    actual = Cascade(identity_factors=3, components=8).fit_centered(*moments).transform(rows)
    np.testing.assert_allclose(actual @ actual.T, scores := expected @ expected.T, atol=1e-3 * scores.max())
