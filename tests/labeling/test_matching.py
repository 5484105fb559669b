from functools import partial
from itertools import permutations

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from crossface.clustering.clusters import Clusters
from crossface.labeling import matching

ONE_TO_ONE = [matching.match_mutual_best, matching.match_hungarian, partial(matching.match_by_transport, softness=0.02)]
MATCHERS = [matching.match_by_vote, *ONE_TO_ONE]


def make_clusters(subjects, seed, noise=0.5):
    """Simulate a cluster of 3 images for each of `subjects`, which are indices below 50."""
    rng, labels = np.random.default_rng(seed), np.arange(len(subjects)).repeat(3)
    points = np.random.default_rng(99).normal(size=(50, 200))[np.array(subjects)[labels]]
    return Clusters(F.normalize(torch.tensor(points + noise * rng.normal(size=points.shape)).float()), labels)


def to_pair_set(links):
    return {(int(left), int(right)) for left, right in zip(*links, strict=True)}


@pytest.mark.parametrize("match", MATCHERS)
@pytest.mark.parametrize(("left", "right"), [(1, 1), (1, 9), (9, 1), (2, 2), (20, 20), (8, 40), (40, 8)])
def test_subjects_in_both_spectra_are_linked_for_any_cluster_counts(match, left, right):
    links = to_pair_set(match(make_clusters(range(left), 0), make_clusters(range(right)[::-1], 1)))
    assert links >= {(subject, right - 1 - subject) for subject in range(min(left, right))}


@pytest.mark.parametrize("match", ONE_TO_ONE)
@pytest.mark.parametrize("seed", range(20))
def test_no_cluster_is_linked_twice(match, seed):
    counts = np.random.default_rng(seed).integers(1, 30, 2)
    links = match(*(make_clusters(range(count), seed + side, noise=5) for side, count in enumerate(counts)))
    for cluster_indices, count in zip(links, counts, strict=True):
        assert len(set(cluster_indices)) == len(cluster_indices) and set(cluster_indices) <= set(range(count))


@pytest.mark.parametrize("match", ONE_TO_ONE)
def test_single_spectrum_subjects_stay_unmatched(match):
    assert to_pair_set(match(make_clusters([*range(20), 30], 0), make_clusters([*range(20), 31], 1))) == {
        (n, n) for n in range(20)
    }


def test_vote_requires_a_strict_majority():
    votes = torch.eye(3)[[0, 0, 1, 1, 2, 0, 1, 2, 2, 2, 2]]
    visible = Clusters(votes, np.array([0, 0, 0, 1, 1, 2, 2, 2, 3, -1, -1]))
    assert to_pair_set(matching.match_by_vote(visible, Clusters(torch.eye(3), np.arange(3)))) == {(0, 0), (3, 2)}


@pytest.mark.parametrize("seed", range(5))
def test_hungarian_finds_the_best_links_and_sharp_transport_agrees(seed):
    visible, infrared = make_clusters(range(4), seed, noise=4), make_clusters(range(6), seed + 9, noise=4)
    gains = matching._compute_link_gains(visible, infrared).clamp(min=0).numpy()
    links = matching.match_hungarian(visible, infrared)
    assert gains[links].sum() == pytest.approx(
        max(gains[range(4), list(columns)].sum() for columns in permutations(range(6), 4))
    )
    assert to_pair_set(matching.match_by_transport(visible, infrared, softness=0.003)) <= to_pair_set(links)
