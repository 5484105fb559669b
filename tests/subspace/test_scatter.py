import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from crossface.subspace import Discriminant, PairWhitening
from crossface.subspace.linear import compute_principal_axes, compute_principal_span


def test_whitening_is_equations_1_to_4(simulate_features):
    rows, subjects, spectra, _, _ = simulate_features(np.ones((60, 2), int), features=8)
    visible, thermal = (rows[spectra == name].T - rows.mean(0)[:, None] for name in ("visible", "thermal"))
    first = np.linalg.eigh(np.cov(np.c_[visible, thermal]))[1].T
    centers = first @ (visible + thermal) / 2
    values, vectors = np.linalg.eigh(np.cov(np.c_[first @ visible - centers, first @ thermal - centers], bias=True))
    second = np.diag(values**-0.5) @ vectors.T
    third = np.linalg.eigh(np.cov(second @ centers))[1][:, ::-1].T
    weights = PairWhitening(8).fit(rows, subjects, spectra).weights_
    np.testing.assert_allclose(abs(weights.T), abs(third @ second @ first), atol=1e-8)


@pytest.mark.parametrize("components", [None, 12])
@pytest.mark.parametrize("seed", range(4))
def test_whitened_data_is_isotropic(simulate_features, sample_image_counts, seed, components):
    rows, subjects, spectra, _, _ = simulate_features(sample_image_counts(40, 2 + seed % 2, seed), seed=seed)
    rows = rows * np.geomspace(1, 10, 20)
    whitened = PairWhitening(components).fit_transform(rows, subjects, spectra=spectra)
    moments = []
    for subject in np.unique(subjects):
        cells = [
            whitened[(subjects == subject) & (spectra == name)] for name in np.unique(spectra[subjects == subject])
        ]
        center = np.mean([cell.mean(0) for cell in cells], axis=0)
        moments += [(cell - center).T @ (cell - center) / len(cell) for cell in cells]
    np.testing.assert_allclose(np.mean(moments, axis=0), np.eye(components or 20), atol=1e-8)


def test_repeating_a_spectrums_images_changes_no_distance(simulate_features):
    rows, subjects, spectra, _, _ = simulate_features(np.ones((40, 2), int))
    repeated_indices = np.repeat(np.arange(80), np.where(spectra == "visible", 1 + subjects % 5, 1))
    original, repeated = (
        PairWhitening().fit(rows[indices], subjects[indices], spectra[indices])
        for indices in (slice(None), repeated_indices)
    )
    np.testing.assert_allclose(
        original.weights_ @ original.weights_.T, repeated.weights_ @ repeated.weights_.T, atol=1e-8
    )


def test_lda_matches_scikit_learn(simulate_features):
    rows, subjects, spectra, _, _ = simulate_features(np.full((7, 2), 5))
    actual = Discriminant(shrinkage=0).fit_transform(rows, subjects, spectra=spectra)
    expected = LinearDiscriminantAnalysis().fit_transform(rows, subjects)
    np.testing.assert_allclose(abs(actual) / actual.std(), abs(expected) / expected.std(), atol=1e-7)


def test_shrinkage_stabilizes_lda_with_two_images_per_subject(simulate_features):
    rows, subjects, spectra, u, _ = simulate_features(np.ones((21, 2), int), noise=1)

    def compute_mean_angle(lda):
        return subspace_angles(lda.fit(rows, subjects, spectra).weights_, u).mean()

    assert compute_mean_angle(Discriminant(3)) < 0.7 * compute_mean_angle(Discriminant(3, shrinkage=0))


@pytest.mark.parametrize(("count", "features", "rank"), [(300, 120, 120), (90, 400, 400), (300, 120, 25), (41, 99, 99)])
def test_randomized_span_captures_the_variance_of_the_exact_axes(count, features, rank):
    rng = np.random.default_rng(0)
    rows = torch.tensor(rng.normal(size=(count, rank)) / np.arange(1, rank + 1) @ rng.normal(size=(rank, features)))
    rows = (rows - rows.mean(0)).float()
    span, squares = compute_principal_span(rows, 40), compute_principal_axes(rows, 40)[0]
    assert span.shape[1] == len(squares) == min(40, rank)
    np.testing.assert_allclose(span.T @ span, np.eye(len(squares)), atol=1e-2)
    assert (rows @ span).square().sum() > 0.99 * squares.sum()
