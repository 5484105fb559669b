import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.stats import multivariate_normal

from crossface.subspace import HiddenFactorAnalysis


def build_design_matrices(subjects, spectra, fitted):
    """Return, for each row, the matrix that selects its [x; y] from the concatenation of all factors."""
    sides = (subjects, fitted.identity_basis_), (spectra, fitted.spectrum_basis_)
    x, y = (np.kron((labels[:, None] == np.unique(labels))[:, None], np.eye(basis.shape[1])) for labels, basis in sides)
    return np.block([[x, np.zeros((*x.shape[:2], y.shape[2]))], [np.zeros((*y.shape[:2], x.shape[2])), y]])


@pytest.mark.parametrize("seed", range(12))
def test_em_never_lowers_the_likelihood(simulate_features, sample_image_counts, seed):
    rng = np.random.default_rng(seed)
    rows, subjects, spectra, _, _ = simulate_features(
        sample_image_counts(rng.integers(2, 30), 1 + seed % 3, seed), rng.integers(2, 25), seed=seed
    )
    fitted = HiddenFactorAnalysis(rng.integers(1, 40), seed % 4, max_iter=25, tol=-np.inf).fit(rows, subjects, spectra)
    assert len(fitted.loglike_) == 26
    assert np.diff(fitted.loglike_).min() > -1e-8 * abs(fitted.loglike_[-1])
    assert fitted.loglike_[-1] > fitted.loglike_[0]


@pytest.mark.parametrize("seed", range(3))
def test_the_likelihood_and_a_step_are_those_of_the_dense_model(simulate_features, sample_image_counts, seed):
    rows, subjects, spectra, _, _ = simulate_features(sample_image_counts(6, 3, seed), 5, 2, 2, seed=seed)
    before, after = (HiddenFactorAnalysis(2, 2, steps, -np.inf).fit(rows, subjects, spectra) for steps in (2, 3))
    design, centered, noise = (
        build_design_matrices(subjects, spectra, before),
        rows - rows.mean(0),
        before.noise_variance_,
    )
    loadings = np.vstack(np.c_[before.identity_basis_, before.spectrum_basis_] @ design)
    covariance = loadings @ loadings.T + noise * np.eye(rows.size)
    assert before.loglike_[-1] == pytest.approx(multivariate_normal(cov=covariance).logpdf(centered.ravel()))

    posterior_covariance = np.linalg.inv(np.eye(loadings.shape[1]) + loadings.T @ loadings / noise)
    z = design @ posterior_covariance @ loadings.T @ centered.ravel() / noise
    bases = centered.T @ z @ np.linalg.inv(z.T @ z + (design @ posterior_covariance @ design.mT).sum(0))
    np.testing.assert_allclose(after.identity_basis_ @ after.identity_basis_.T, bases[:, :2] @ bases[:, :2].T)
    np.testing.assert_allclose(after.spectrum_basis_, bases[:, 2:])
    assert after.noise_variance_ == pytest.approx(np.mean(centered * (centered - z @ bases.T)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(3))
def test_simulated_subspaces_are_recovered(simulate_features, sample_image_counts, seed, dtype):
    rows, subjects, spectra, u, v = simulate_features(
        sample_image_counts(600, 4, seed), identity=4, spectrum=2, seed=seed
    )
    fitted = HiddenFactorAnalysis(4, 2).fit(rows.astype(dtype), subjects, spectra)
    assert np.degrees(subspace_angles(fitted.identity_basis_, u)).max() < 2
    assert np.degrees(subspace_angles(fitted.spectrum_basis_, v)).max() < 8
    assert fitted.noise_variance_ == pytest.approx(0.25, rel=0.03)
    assert np.linalg.norm(fitted.identity_basis_) == pytest.approx(np.linalg.norm(u), rel=0.1)


def test_the_output_is_equation_9(simulate_features, sample_image_counts):
    rows, subjects, spectra, _, _ = simulate_features(sample_image_counts(30, 2, 0))
    fitted = HiddenFactorAnalysis(3).fit(rows, subjects, spectra)
    u, v = fitted.identity_basis_, fitted.spectrum_basis_
    sigma = fitted.noise_variance_ * np.eye(20) + u @ u.T + v @ v.T
    identity = (u @ u.T @ np.linalg.inv(sigma) @ (rows - rows.mean(0)).T).T
    factors = fitted.transform(rows)
    np.testing.assert_allclose(fitted.inverse_transform(factors), identity + rows.mean(0))
    np.testing.assert_allclose(factors @ factors.T, identity @ identity.T, atol=1e-9)


def test_there_are_fewer_factors_than_subjects(simulate_features):
    rows, subjects, spectra, _, _ = simulate_features(np.ones((5, 2), int), features=200)
    assert HiddenFactorAnalysis().fit_transform(rows, subjects, spectra=spectra).shape == (10, 4)
