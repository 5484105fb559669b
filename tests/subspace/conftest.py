import numpy as np
import pytest


@pytest.fixture(scope="session")
def simulate_features():
    """Samples the factor model for `counts`, (subjects, spectra). Returns X, subjects, spectra, U and V."""

    def simulate_features(counts, features=20, identity=3, spectrum=1, noise=0.5, seed=0):
        rng, counts = np.random.default_rng(seed), np.asarray(counts)
        subjects, spectrum_indices = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
        u, v = rng.normal(size=(features, identity)), rng.normal(size=(features, spectrum))
        x, y = rng.normal(size=(len(counts), identity)), rng.normal(size=(counts.shape[1], spectrum))
        rows = 5 + x[subjects] @ u.T + y[spectrum_indices] @ v.T + noise * rng.normal(size=(len(subjects), features))
        return rows, subjects, np.array(["visible", "thermal", "nir", "swir"])[spectrum_indices], u, v

    return simulate_features


@pytest.fixture(scope="session")
def sample_image_counts():
    """Seeded counts of each subject's images in each spectrum, some of them 0."""

    def sample_image_counts(subject_count, spectrum_count, seed):
        counts = np.random.default_rng(seed).integers(0, 4, (subject_count, spectrum_count))
        counts[:2] += 1
        counts[counts.sum(1) == 0, 0] = 1
        return counts

    return sample_image_counts
