import numpy as np
import pytest
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import cosine_distances
from sklearn.utils.estimator_checks import parametrize_with_checks

from crossface.clustering import FaissDBSCAN


def assert_same_as_scikit_learn(points, eps, min_samples):
    actual, expected = FaissDBSCAN(eps, min_samples).fit(points), DBSCAN(eps, min_samples=min_samples, metric="cosine")
    np.testing.assert_array_equal(actual.labels_, expected.fit_predict(points))
    np.testing.assert_array_equal(actual.core_sample_indices_, expected.core_sample_indices_)


@pytest.mark.parametrize("seed", range(15))
def test_labels_match_scikit_learn_with_many_pairs_near_eps(seed):
    rng = np.random.default_rng(seed)
    dimensions, count = rng.choice([5, 100, 1500]), rng.choice([300, 700])  # one tile of rows, or two
    points = rng.normal(size=(12, dimensions))[rng.integers(12, size=count)]
    points += rng.uniform(0.6, 1.4, (count, 1)) * rng.normal(size=points.shape) + rng.choice([0, 2])
    distances = np.unique(cosine_distances(points))
    index = int(len(distances) * rng.uniform(0.003, 0.06))
    index += np.diff(distances[index : index + 20]).argmax()  # in a gap wider than float32 rounding
    assert_same_as_scikit_learn(points, distances[index : index + 2].mean(), int(rng.integers(1, 7)))


@pytest.mark.parametrize("eps", [1e-4, 0.6, 1.5, 2.0])
@pytest.mark.parametrize("min_samples", [1, 2])
def test_sparse_repeated_and_zero_vectors(eps, min_samples):
    points = np.r_[np.eye(3000)[[*range(300), 3, 3, 9]], np.zeros((2, 3000)), -np.eye(3000)[:1]]
    assert_same_as_scikit_learn(points, eps, min_samples)


@pytest.mark.parametrize("nonzero_count", [2, 8, 32, 200])
def test_sparse_vectors(nonzero_count):
    rng, points = np.random.default_rng(nonzero_count), np.zeros((600, 5000))
    for row, start in zip(points, rng.integers(60, size=600) * 80, strict=True):
        row[start + rng.choice(2 * nonzero_count, nonzero_count, replace=False) % 280] = 1 + rng.random(nonzero_count)
    assert_same_as_scikit_learn(points, 0.4, 2)


def test_the_approximate_search_of_over_30000_points_finds_the_clusters():
    rng = np.random.default_rng(0)
    expected = rng.integers(300, size=30_100)
    points = rng.normal(size=(300, 64))[expected] + 0.4 * rng.normal(size=(len(expected), 64))
    assert adjusted_rand_score(FaissDBSCAN(0.25, 4).fit_predict(points), expected) > 0.99


def test_input_is_not_modified():
    points = np.full((3, 4), 2, dtype=np.float32)
    FaissDBSCAN().fit(points)
    assert (points == 2).all()


@pytest.mark.parametrize("options", [{"eps": 0}, {"eps": "wide"}, {"min_samples": 0}, {"min_samples": 1.5}])
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        FaissDBSCAN(**options).fit(np.eye(3))


@parametrize_with_checks([FaissDBSCAN(eps=0.02)])
def test_it_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize("eps", [1e-4, 0.0025])
def test_small_eps_is_robust_to_sketch_rounding(eps):
    rng = np.random.default_rng(0)
    points = rng.choice([-1.0, 1.0], (300, 4000)).repeat(2, axis=0)  # minimal error margins
    points[::2] += rng.standard_normal((300, 4000)) * (2 * eps * rng.choice([0.8, 1.2], (300, 1))) ** 0.5
    expected = DBSCAN(eps, min_samples=2, metric="cosine").fit_predict(points)
    assert 100 < expected.max() < 200
    np.testing.assert_array_equal(FaissDBSCAN(eps, 2).fit_predict(points), expected)
