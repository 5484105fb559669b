import pickle
from itertools import product

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from crossface import subspace
from crossface.subspace import CSDN, HPOG, Cascade, Discriminant, HiddenFactorAnalysis, PairWhitening

ESTIMATORS = [getattr(subspace, name)() for name in subspace.__all__]
LEARNERS = [estimator for estimator in ESTIMATORS if estimator.__sklearn_tags__().input_tags.two_d_array]
# scikit-learn's other checks feed tables, and these estimators take images.
DATA_FREE_CHECKS = [
    "check_estimator_cloneable",
    "check_estimator_repr",
    "check_get_params_invariance",
    "check_mixin_order",
    "check_no_attributes_set_in_init",
    "check_parameters_default_constructible",
    "check_set_params",
    "check_valid_tag_types",
]


@estimator_checks.parametrize_with_checks(LEARNERS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [estimator for estimator in ESTIMATORS if estimator not in LEARNERS], ids=str)
def test_the_checks_that_apply_to_images(estimator):
    for check in DATA_FREE_CHECKS:
        getattr(estimator_checks, check)(type(estimator).__name__, estimator)


def test_a_filter_and_a_descriptor_make_a_pipeline():
    images = np.random.default_rng(0).integers(0, 256, (2, 30, 30))
    pipeline = pickle.loads(pickle.dumps(make_pipeline(CSDN(), HPOG()).fit(images)))
    np.testing.assert_array_equal(pipeline.transform(images), HPOG().transform(CSDN().transform(images)))


@pytest.mark.parametrize("switches", [flags for flags in product([True, False], repeat=3) if any(flags)])
def test_cascade_equals_its_stages_in_sequence(simulate_features, sample_image_counts, switches):
    rows, subjects, spectra, _, _ = simulate_features(sample_image_counts(30, 2, 0))
    cascade = Cascade(None, identity_factors=5, **dict(zip(["whitening", "hfa", "lda"], switches, strict=True)))
    folded = cascade.fit_transform(rows, subjects, spectra=spectra)
    for enabled, stage in zip(
        switches, [PairWhitening(shrinkage=1), HiddenFactorAnalysis(5), Discriminant(5)], strict=True
    ):
        rows = stage.fit_transform(rows, subjects, spectra=spectra) if enabled else rows
    np.testing.assert_allclose(folded @ folded.T, rows @ rows.T, atol=1e-6)


@pytest.mark.filterwarnings("ignore:invalid value encountered in divide")  # PCA's ratios of no variance
@pytest.mark.parametrize("learner", [*LEARNERS, Cascade(shrinkage=0)], ids=str)
@pytest.mark.parametrize("case", ["two subjects", "constant", "duplicates", "wide"])
def test_degenerate_features_give_finite_outputs(learner, case, simulate_features):
    rows, subjects, spectra, _, _ = simulate_features(np.ones((2 if case == "two subjects" else 9, 2), int), 300)
    rows = {"constant": 0 * rows + 3, "duplicates": rows[2 * subjects]}.get(case, rows).astype(np.float32)
    assert np.isfinite(clone(learner).fit_transform(rows, subjects, spectra=spectra)).all()
