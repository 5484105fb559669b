from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from crossface import CrossfaceError
from crossface.data.samples import Dataset, Protocol
from crossface.evaluation.bootstrap import resample_rates
from crossface.evaluation.pair_lists import read_pairs
from crossface.evaluation.protocols import Comparison, compare_protocols
from crossface.evaluation.score_files import read_scores, write_scores
from crossface.evaluation.shared_threshold import SharedThreshold


def mark_failures(comparison, probe_mask, gallery_mask):
    scores = comparison.scores[np.ix_(~probe_mask, ~gallery_mask)]
    probes, gallery = comparison.probes, comparison.gallery
    return Comparison(
        "all", scores, probes[~probe_mask], gallery[~gallery_mask], probes[probe_mask], gallery[gallery_mask]
    )


@pytest.fixture
def worked_example():
    """Probe a2 is not acquired, and gallery images b2 and c1 are not enrolled: 2 of the 5 genuine pairs have scores."""
    probes, gallery = (
        pd.DataFrame({"path": paths, "subject": [path[0] for path in paths]})
        for paths in (["a1", "b1", "c1", "a2"], ["a1", "b1", "b2", "c1"])
    )
    scores = np.array([[9, 1], [2, 4], [3, 5]], np.float32)
    return Comparison("all", scores, probes[:3], gallery[:2], probes[3:], gallery[2:])


@pytest.fixture
def simulated(simulate_comparison):
    """Some images fail, including every probe of one subject and every gallery image of another."""
    comparison, rng = simulate_comparison(0), np.random.default_rng(0)
    masks = [
        (rng.random(48) < 0.15) | (side["subject"] == subject).to_numpy()
        for side, subject in ((comparison.probes, "s0000"), (comparison.gallery, "s0001"))
    ]
    return mark_failures(comparison, *masks)


def test_rates_include_failures(worked_example):
    metrics = worked_example.compute_metrics()
    assert (metrics["auc"], metrics["rank1"], metrics["map"], metrics["cmc"]) == (7 / 20, 0.5, 1.5 / 4, [0.5] * 4)
    assert metrics["eer"] == pytest.approx((2 / 4 + 3 / 5) / 2)
    failures = metrics["failures"]
    assert (failures["failure_to_acquire"], failures["failure_to_enroll"]) == (1 / 4, 1 / 3)
    assert (failures["unscored_genuine_pairs"], failures["unscored_impostor_pairs"]) == (3, 7)
    assert (metrics["genuine_pairs"], metrics["impostor_pairs"], failures["scored_only"]["rank1"]) == (2, 4, 1)


def test_generalized_rates_follow_the_iso_formulas(simulate_comparison):
    comparison = simulate_comparison(1)
    masks = [(side.groupby("subject").cumcount() == 0).to_numpy() for side in (comparison.probes, comparison.gallery)]
    metrics = mark_failures(comparison, *masks).compute_metrics()
    failures = metrics["failures"]
    fta, fte = failures["failure_to_acquire"], masks[1].mean()  # the formulas assume one image per enrollment
    fnmr, fmr = 1 - failures["scored_only"]["tar_at_far"]["0.01"], 11 / metrics["impostor_pairs"]
    expected_frr = fte + (1 - fte) * fta + (1 - fte) * (1 - fta) * fnmr
    assert fta == fte == 0.25
    assert failures["generalized_frr"]["0.01"] == pytest.approx(expected_frr) == 1 - metrics["tar_at_far"]["0.01"]
    assert failures["generalized_far"]["0.01"] == pytest.approx(fmr * (1 - fta) * (1 - fte))


@pytest.mark.parametrize("pooling", ["none", "mean", "best"])
def test_a_subject_is_enrolled_by_one_image(worked_example, pooling):
    failures = worked_example.pool_scores(pooling).compute_metrics()["failures"]
    assert failures["gallery"] == {"failed": 1, "attempted": 3}


def test_no_subject_fails_to_enroll_if_half_of_each_ones_images_do(simulate_comparison, tmp_path):
    comparison = simulate_comparison(0)
    is_failed = (comparison.gallery.groupby("subject").cumcount() < 2).to_numpy()
    write_scores(comparison := mark_failures(comparison, np.zeros(48, bool), is_failed), tmp_path)
    for source in (comparison, read_pairs(file := tmp_path / "all.csv")):
        failures = source.compute_metrics()["failures"]
        assert (failures["failure_to_enroll"], failures["gallery"]) == (0, {"failed": 0, "attempted": 12})
        assert failures["unscored_genuine_pairs"] == 96
    table = pd.read_csv(file)
    table.assign(label=table.pop("probe_subject_id") == table.pop("bio_ref_subject_id")).to_csv(file, index=False)
    assert read_pairs(file).compute_metrics()["failures"]["failure_to_enroll"] is None


@pytest.mark.parametrize("pooling", ["none", "mean"])
def test_both_score_file_readers_reproduce_the_metrics(simulated, tmp_path, pooling):
    write_scores(comparison := simulated.pool_scores(pooling), tmp_path)
    expected, listed = comparison.compute_metrics(), read_pairs(tmp_path / "all.csv").compute_metrics()
    assert read_scores(tmp_path, "all").compute_metrics() == expected == {key: listed[key] for key in expected}


def test_the_bootstrap_includes_failures(simulated):
    _, actual = resample_rates(simulated, np.ones((12, 1), np.float32))
    np.testing.assert_allclose(actual, simulated.compute_rates(), atol=1e-6)


def test_a_group_whose_probes_all_fail_has_only_false_rejects(simulated):
    entries = SharedThreshold("all", 0.01, -100).summarize_groups(simulated, ["subject"])
    rates = {entry["probe"]: (entry["tar"], entry["far"]) for entry in entries}
    assert (rates["s0000"], rates["s0001"]) == ((0, None), (0, 1))


def test_the_shared_threshold_counts_failures_as_the_metrics_do(simulated):
    rates = SharedThreshold.from_comparison(simulated).summarize_protocol(simulated)
    assert rates["tar"] == rates["own_tar"] == simulated.compute_metrics()["tar_at_far"]["0.01"]
    assert rates["far"] == (simulated.scores.size - simulated.is_genuine.sum()) // 100 / (~simulated.is_genuine).sum()


def build_dataset(conditions=("day", "night"), **options):
    """For each of three subjects: a visible image, then a thermal and a NIR image in each of `conditions`."""
    images = [("visible", ""), *((spectrum, name) for name in conditions for spectrum in ("thermal", "nir"))]
    rows = [(f"{subject}/{spectrum}{name}", subject, spectrum, name) for subject in "abc" for spectrum, name in images]
    table = pd.DataFrame(rows, columns=["path", "subject", "spectrum", "condition"])
    return Dataset(Path(), table.assign(split="test"), **options)


def drop_matching(dataset, pattern):
    return dataset.drop_rows(dataset.table[dataset.table["path"].str.contains(pattern)].assign(reason="no face"))


def count_probes(dataset):
    return {protocol.name: len(protocol.probes) for protocol in dataset.get_protocols("test")}


def test_dropped_rows_accumulate_in_their_protocols():
    dataset = drop_matching(drop_matching(build_dataset(), "a/nirday"), "b/nirday|a/visible")
    comparisons = compare_protocols(np.inner, np.eye(12), dataset, dataset.protocols, "none")
    failures = {comparison.name: comparison.compute_metrics()["failures"] for comparison in comparisons}
    assert [failures[name]["failure_to_acquire"] for name in ("all", "nir", "night")] == [2 / 12, 2 / 6, 0]
    assert failures["night"]["failure_to_enroll"] == 1 / 3 and len(dataset.left_out) == 3


def test_a_protocol_with_nothing_to_score_is_recorded_or_refused():
    dataset = drop_matching(build_dataset(), "night")
    assert dataset.failed_protocols == {"test": ["night", "night_nir", "night_thermal"]}
    assert len(dataset.protocols[0].failed_probes) == 6
    with pytest.raises(CrossfaceError, match=r"Too few frames .*: test"):
        drop_matching(dataset, "visible")


def test_each_probe_spectrum_gets_a_protocol():
    assert count_probes(build_dataset([""])) == {"all": 6, "nir": 3, "thermal": 3}
    given = Protocol("pose", np.array([0, 5]), np.array([1, 2, 3]))
    assert count_probes(build_dataset(protocols=[given])) == {"pose": 3, "pose_nir": 1, "pose_thermal": 2}


def test_a_condition_keeps_a_name_that_is_also_a_spectrum():
    dataset = build_dataset(["NIR"])
    assert count_probes(dataset) == {"all": 6, "NIR": 6, "nir_only": 3, "thermal": 3, "NIR_nir": 3, "NIR_thermal": 3}
    assert count_probes(drop_matching(dataset, "no such path")) == count_probes(dataset)
