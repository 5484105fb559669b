import numpy as np
import pytest
from sklearn.cross_decomposition import CCA, PLSCanonical

from crossface.subspace import PairedCCA, PairedPLS


@pytest.fixture
def pairs(simulate_features):
    """Paired rows, with the thermal features in reverse order."""
    rows, subjects, spectra, _, _ = simulate_features(np.ones((200, 2), int), features=6, noise=1)
    rows[spectra == "thermal"] = rows[spectra == "thermal", ::-1]
    return rows, subjects, spectra


def test_cca_matches_scikit_learn(pairs):
    rows, _, spectra = pairs
    actual = PairedCCA(outputs=3).fit_transform(*pairs)
    expected = CCA(3, tol=1e-12).fit_transform(rows[spectra == "visible"], rows[spectra == "thermal"])
    for name, side in zip(("visible", "thermal"), expected, strict=True):
        np.testing.assert_allclose(abs(np.corrcoef(actual[spectra == name].T, side.T).diagonal(3)), 1, atol=1e-4)


def test_pls_starts_with_the_direction_of_greatest_covariance(pairs):
    rows, _, spectra = pairs
    expected = PLSCanonical(1, scale=False, algorithm="svd").fit(rows[spectra == "visible"], rows[spectra == "thermal"])
    actual = PairedPLS(outputs=1).fit(*pairs).weights_
    np.testing.assert_allclose(abs(actual), abs(np.stack([expected.x_weights_, expected.y_weights_])), atol=1e-8)


@pytest.mark.parametrize("estimator_class", [PairedPLS, PairedCCA])
def test_rows_are_paired_by_subject_for_any_order_and_count(estimator_class, simulate_features, sample_image_counts):
    rows, subjects, spectra, _, _ = simulate_features(sample_image_counts(80, 3, 0), spectrum=0)
    order = np.random.default_rng(0).permutation(len(rows))
    fitted = estimator_class(outputs=2).fit(rows[order], subjects[order], spectra[order])
    assert np.corrcoef(fitted.transform(rows, "visible").ravel(), fitted.transform(rows, "nir").ravel())[0, 1] > 0.95


def test_manifest_aliases_for_visible_are_accepted(pairs):
    fitted = PairedPLS().fit(*pairs)
    np.testing.assert_array_equal(fitted.transform(pairs[0], "RGB"), fitted.transform(pairs[0], "visible"))
    assert not np.allclose(fitted.transform(pairs[0], "RGB"), fitted.transform(pairs[0], "thermal"))


def test_missing_spectra_are_named(pairs):
    rows, subjects, _ = pairs
    with pytest.raises(ValueError, match="needs the spectra"):
        PairedPLS().fit(*pairs).transform(rows)
    with pytest.raises(ValueError, match="2 subjects with both"):
        PairedPLS().fit(rows, subjects, np.where(subjects % 2, "visible", "thermal"))
