"""The diagnostics at the shared threshold, on simulated scores of 32 subjects in three poses."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from crossface.evaluation.protocols import Comparison
from crossface.evaluation.shared_threshold import SharedRateCollector
from crossface.reporting.diagnostics import list_diagnostics, summarize_worst_groups
from crossface.reporting.summary import print_results

SUBJECTS = np.arange(32).repeat(9)
SIDE = pd.DataFrame({"subject": SUBJECTS.astype(str), "pose": ["frontal", *["tilted", "turned"] * 4] * 32})
SIDE["accessory"] = np.select([SUBJECTS < 9, SUBJECTS < 11], ["glasses", "veil"], "none")
IS_GENUINE = SUBJECTS[:, None] == SUBJECTS


def select_pairs(column, value):
    return np.outer(*[(SIDE[column] == value).to_numpy()] * 2)


def build_results(offsets=0.0, seed=0):
    rng = np.random.default_rng(seed)
    subject_means = rng.normal(0, 0.4, (32, 32)) + np.diag(rng.normal(3, 0.6, 32))
    scores = (subject_means[np.ix_(SUBJECTS, SUBJECTS)] + rng.normal(0, 0.9, IS_GENUINE.shape) + offsets).astype("f")
    primary, is_frontal = Comparison("all", scores, SIDE, SIDE), (SIDE["pose"] == "frontal").to_numpy()
    side = SIDE[is_frontal]
    frontal = replace(primary, name="frontal", scores=scores[np.ix_(is_frontal, is_frontal)], probes=side, gallery=side)
    comparisons = {"frontal": frontal, "all": primary}
    collector = SharedRateCollector(comparisons, "all")
    for name in collector.names:
        collector.add(comparisons[name])
    protocols = {name: comparison.compute_metrics() for name, comparison in comparisons.items()}
    return {"split": "test", "epochs": [], "protocols": protocols, "shared_threshold": collector.entry}


def test_a_penalty_on_one_pair_of_poses_is_flagged_and_printed(capsys):
    results = build_results(-1.8 * select_pairs("pose", "frontal"))
    (message,) = list_diagnostics(results)
    assert "collapses for protocol frontal (" in message and "pose frontal x frontal (" in message
    rates = results["shared_threshold"]["protocols"]["frontal"]
    assert rates["tar"] < 0.3 < 0.6 < rates["own_tar"] == results["protocols"]["frontal"]["tar_at_far"]["0.01"]
    assert summarize_worst_groups(results["shared_threshold"])["min_group_tar"] == rates["tar"]
    print_results(results)
    expected = ["pose", "frontal", "frontal", "32", *(f"{100 * rates[key]:.2f}" for key in ("tar", "far", "own_tar"))]
    assert expected in map(str.split, capsys.readouterr().out.splitlines())


def test_false_accepts_between_subjects_with_glasses_are_flagged():
    (message,) = list_diagnostics(build_results(1.1 * select_pairs("accessory", "glasses")))
    assert "the FAR exceeds 2% for accessory glasses x glasses (" in message


@pytest.mark.parametrize(("subject_pairs", "count"), [([(0, 1), (2, 3), (4, 5)], 1), ([(0, 1), (0, 2), (0, 3)], 0)])
def test_false_accepts_of_a_few_subject_pairs_are_flagged_unless_one_subject_explains_them(subject_pairs, count):
    is_similar = np.zeros((32, 32), bool)
    is_similar[*zip(*subject_pairs, strict=True)] = True
    results = build_results(9 * is_similar[np.ix_(SUBJECTS, SUBJECTS)] + np.where(IS_GENUINE, 1, 0))
    assert len(list_diagnostics(results)) == count


def test_a_group_that_never_matches_is_flagged():
    (message,) = list_diagnostics(build_results(-3 * (select_pairs("pose", "turned") & IS_GENUINE)))
    assert "collapses for pose turned x turned (" in message


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "offsets",
    [
        0,
        -1.5 * (select_pairs("pose", "turned") & IS_GENUINE),
        select_pairs("accessory", "veil") * np.where(IS_GENUINE, -5, 3),
    ],
    ids=["uniform", "hard_pose", "two_subjects"],
)
def test_chance_hard_pairs_and_tiny_groups_are_not_flagged(offsets, seed):
    assert list_diagnostics(build_results(offsets, seed)) == []
