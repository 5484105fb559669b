import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.metrics import adjusted_rand_score

from crossface import CrossfaceError
from crossface.labeling.matching import match_by_vote, match_mutual_best
from crossface.labeling.pseudo_labels import ClusteringConfig, PseudoLabeler

SUBJECTS = np.tile(np.repeat(np.arange(10), 5), 2)
SPECTRA = np.repeat(["visible", "thermal"], 50)


def simulate_embeddings(subjects=SUBJECTS, spectra=SPECTRA, noise=0.6, crowding=0.0):
    """Simulate a large offset for each spectrum, as raw features have. `crowding` separates two groups of subjects."""
    rng = np.random.default_rng(0)
    subject_vectors, band, group = rng.normal(size=(3, 10, 600))
    points = (
        subject_vectors[subjects]
        + 3 * band[np.unique(spectra, return_inverse=True)[1]]
        + crowding * group[subjects % 2]
    )
    return F.normalize(torch.tensor(points + noise * rng.normal(size=points.shape), dtype=torch.float32))


def make_paper_labeler(spectra=SPECTRA, **overrides):
    paper = {"eps": 0.6, "min_samples": 3, "centre": True, "follow_radius": True, "collapse_guard": 0.2}
    return PseudoLabeler(ClusteringConfig(**paper | {"attach": 0} | overrides), spectra, "visible", match_by_vote)


def make_adaptive_labeler(spectra=SPECTRA, clusterer=None, **overrides):
    config = {"eps": None, "min_samples": 1, "centre": True, "follow_radius": True, "collapse_guard": 1}
    config = ClusteringConfig(**config | {"attach": 0.5} | overrides)
    return PseudoLabeler(config, spectra, "visible", match_mutual_best, clusterer)


def simulate_dataset(visible, thermal, noise=0.6, run=1, seed=0):
    """Return subjects, spectra and embeddings for these capture counts. A capture is `run` near-duplicate frames."""
    rng = np.random.default_rng(seed)
    subjects = np.repeat(np.tile(np.arange(len(visible)), 2), np.r_[visible, thermal])
    band = np.repeat([0, 1], [sum(visible), sum(thermal)])
    points = rng.normal(size=(len(visible), 600))[subjects] + 3 * rng.normal(size=(2, 600))[band]
    points = np.repeat(points + noise * rng.normal(size=points.shape), run, axis=0)
    points = F.normalize(torch.tensor(points + 0.02 * rng.normal(size=points.shape), dtype=torch.float32))
    return subjects.repeat(run), np.array(["visible", "thermal"])[band].repeat(run), points


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "case",
    [
        {"visible": [5] * 30, "thermal": [5] * 30, "noise": 0.1},
        {"visible": [5] * 30, "thermal": [5] * 30, "noise": 1.2},
        {"visible": [2] * 200, "thermal": [2] * 200},
        {"visible": [6] * 3, "thermal": [6] * 3},
        dict.fromkeys(["visible", "thermal"], np.geomspace(2, 60, 25).astype(int)),
        {"visible": [3] * 20, "thermal": [3] * 20, "run": 10},
        {"visible": [15] * 20, "thermal": [3] * 20},
    ],
    ids=["tight", "loose", "pairs", "three subjects", "2 to 60", "video", "five to one"],
)
def test_granularity_is_selected_from_the_data(case, seed):
    subjects, spectra, points = simulate_dataset(**case, seed=seed)
    labels = make_adaptive_labeler(spectra)(points).labels
    assert adjusted_rand_score(subjects, labels) > 0.95


def test_single_spectrum_subjects_are_not_merged_into_others():
    subjects, spectra, points = simulate_dataset([5] * 24 + [5, 0] * 3, [5] * 24 + [0, 5] * 3)
    labels = make_adaptive_labeler(spectra)(points).labels
    assert adjusted_rand_score(subjects[subjects < 24], labels[subjects < 24]) == 1
    assert np.mean(np.isin(labels[subjects >= 24], labels[subjects < 24])) < 0.2


def test_an_eps_selects_dbscan_at_that_radius():
    assert make_adaptive_labeler(eps=0.55)(simulate_embeddings()).radii == {"thermal": 0.55, "visible": 0.55}


@pytest.mark.parametrize(("attach", "label"), [(0.5, 0), (0, -1)])
def test_unmatched_cluster_attaches_to_an_unambiguous_identity(attach, label):
    class SplittingClusterer:
        def fit_predict(self, points):
            return np.r_[99, SUBJECTS[1:50]]

    labels = make_adaptive_labeler(clusterer=SplittingClusterer(), attach=attach)(simulate_embeddings()).labels
    assert labels[[0, 1, 50, 51]].tolist() == [label, 0, label, 0]


def test_identical_images_give_fewer_than_two_identities():
    assert make_adaptive_labeler()(torch.ones(100, 600)).identity_count < 2


@pytest.mark.parametrize("make_labeler", [make_paper_labeler, make_adaptive_labeler])
def test_subjects_are_recovered_across_spectra(make_labeler):
    points = simulate_embeddings()
    labeling = make_labeler()(points)
    assert adjusted_rand_score(SUBJECTS, labeling.labels) == 1
    assert (labeling.identity_count, labeling.cluster_counts) == (10, {"thermal": 10, "visible": 10})
    torch.testing.assert_close(points, simulate_embeddings())


@pytest.mark.parametrize("make_labeler", [make_paper_labeler, make_adaptive_labeler])
def test_every_infrared_band_is_linked(make_labeler):
    subjects, spectra = np.r_[SUBJECTS, SUBJECTS[:50]], np.r_[SPECTRA, ["nir"] * 50]
    assert adjusted_rand_score(subjects, make_labeler(spectra)(simulate_embeddings(subjects, spectra)).labels) == 1


def test_unmatched_cluster_is_labeled_noise():
    labels = make_paper_labeler(SPECTRA[5:])(simulate_embeddings()[5:]).labels
    np.testing.assert_array_equal(labels == -1, SUBJECTS[5:] == 0)


@pytest.mark.parametrize(("follow", "identity_count"), [(True, 10), (False, 2)])
def test_the_radius_follows_as_distances_shrink(follow, identity_count):
    labeler = make_paper_labeler(follow_radius=follow)
    assert labeler(simulate_embeddings()).radii == {"thermal": 0.6, "visible": 0.6}
    assert labeler(simulate_embeddings(crowding=4)).identity_count == identity_count


@pytest.mark.parametrize("overrides", [{"centre": False}, {"eps": 0.01}, {"eps": 1.9}])
def test_the_eps_that_a_failed_start_suggests_works(overrides):
    with pytest.raises(CrossfaceError, match=r"(?s)Nothing to train on.*percentiles of cosine distance") as failure:
        make_paper_labeler(**overrides)(simulate_embeddings())
    eps, identity_count = re.search(r"Try clustering.eps=([\d.]+), which links (\d+)", str(failure.value)).groups()
    assert (
        make_paper_labeler(**overrides | {"eps": float(eps)})(simulate_embeddings()).identity_count
        == int(identity_count)
        >= 8
    )


def test_error_suggests_min_samples_when_no_eps_works():
    with pytest.raises(CrossfaceError, match=r"Lower clustering\.min_samples"):
        make_paper_labeler(min_samples=60)(simulate_embeddings())


def test_single_spectrum_is_rejected():
    with pytest.raises(CrossfaceError, match="there are 50 visible"):
        make_paper_labeler(SPECTRA[:50])
