"""`crossface compare`, on run directories of simulated scores."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml

from crossface.evaluation.bootstrap import draw_subjects
from crossface.evaluation.protocols import Comparison
from crossface.evaluation.score_files import write_scores

SUBJECT_COUNT = 12
SUBJECTS = np.arange(SUBJECT_COUNT).repeat(2)
IMAGES = pd.DataFrame({"path": range(len(SUBJECTS)), "subject": [f"s{index:02}" for index in SUBJECTS]}, dtype=str)
IS_GENUINE = SUBJECTS[:, None] == SUBJECTS
RESOLVED_KEYS = ["tar_at_far_0.01", "tar_at_far_0.05", "eer", "rank1"]


def simulate_scores(seed, gain=0.0):
    """Return scores whose subjects are as hard in every run, plus noise from `seed` and a genuine `gain`."""
    rng = np.random.default_rng(0)
    common = rng.normal(size=IS_GENUINE.shape) + IS_GENUINE * (gain + rng.normal(2, 1, SUBJECT_COUNT)[SUBJECTS])
    return (common + np.random.default_rng([seed, 1]).normal(0, 0.3, common.shape)).astype(np.float32)


def write_run(directory, scores=None, probes=IMAGES, failed_count=0, protocols=("all",), data=None, **entries):
    """Write a run whose last `failed_count` probes have no template. `entries` replace those of its results."""
    scores, scored_count = simulate_scores(0) if scores is None else scores, len(probes) - failed_count
    results = {"status": "finished", "split": "test", "epochs": [], "protocols": {}}
    directory.mkdir(parents=True)
    for name in protocols:
        comparison = Comparison(name, scores[:scored_count], probes[:scored_count], IMAGES, probes[scored_count:])
        write_scores(comparison, directory / "scores")
        results["protocols"][name] = comparison.compute_metrics()
    (directory / "results.json").write_text(json.dumps(results | entries))
    (directory / "config.yaml").write_text(yaml.safe_dump({"data": data or {"name": "demo"}, "provenance": {}}))
    return directory


def write_sweep(directory, seeds, gain=0.0):
    for seed in seeds:
        write_run(directory / str(seed), simulate_scores(seed, gain))
    return directory


def compute_literal_rates(scores, counts):
    """Return the `RESOLVED_KEYS` of the subjects drawn `counts` times, by trying every threshold. NaN is a failure."""
    drawn = [np.flatnonzero(subject == SUBJECTS) for subject in np.arange(SUBJECT_COUNT).repeat(counts)]
    rows = np.concatenate(drawn)
    genuine = np.nan_to_num(np.concatenate([scores[np.ix_(images, images)].ravel() for images in drawn]), nan=-99)
    impostor = scores[np.ix_(rows, rows)][~IS_GENUINE[np.ix_(rows, rows)]]
    impostor = impostor[~np.isnan(impostor)]
    thresholds = np.r_[np.inf, np.unique(scores[~np.isnan(scores)])[::-1]]
    tar, far = (np.sort(-side).searchsorted(-thresholds, "right") / len(side) for side in (genuine, impostor))
    closest = np.abs(far + tar - 1).round(12).argmin()
    is_first = ~np.isnan(scores[:, 0]) & (SUBJECTS[scores.argmax(1)] == SUBJECTS)
    tars = [tar[far <= target].max() for target in (0.01, 0.05)]
    return [*tars, (far[closest] + 1 - tar[closest]) / 2, is_first[rows].mean()]


def test_the_result_equals_a_literal_paired_bootstrap_with_failures(command, tmp_path):
    scores, failed_counts = [simulate_scores(0, 0.5), simulate_scores(1, 0.5), simulate_scores(2)], [3, 0, 1]
    for index, (matrix, failed_count) in enumerate(zip(scores, failed_counts, strict=True)):
        write_run(tmp_path / str(index), matrix, failed_count=failed_count)
        matrix[len(matrix) - failed_count :] = np.nan
    (record,) = command("compare", tmp_path / "0", tmp_path / "1", "--against", tmp_path / "2", "--json")

    draws = [np.ones(SUBJECT_COUNT, int), *draw_subjects(SUBJECT_COUNT).T.astype(int)]
    rates = np.array([[compute_literal_rates(matrix, counts) for counts in draws] for matrix in scores])
    difference, *rounds = rates[:2].mean(0) - rates[2]
    for index, key in enumerate(RESOLVED_KEYS):
        actual, side = record["metrics"][key], rates[:2, 0, index]
        assert actual["runs"] == pytest.approx({"mean": side.mean(), "sd": side.std(ddof=1)})
        assert actual["against"] == pytest.approx({"mean": rates[2, 0, index], "sd": None})
        assert actual["difference"] == pytest.approx(difference[index])
        low, high = np.quantile(rounds, [0.025, 0.975], axis=0)[:, index]
        assert actual["subject_interval"] == pytest.approx([low, high], abs=1e-5)
        assert actual["interval"][1] - actual["interval"][0] >= high - low - 1e-5
    assert record["metrics"]["failure_to_acquire"]["difference"] == pytest.approx((1.5 - 1) / 24)
    unresolved = record["metrics"]["tar_at_far_0.001"]
    assert unresolved["runs"]["mean"] is unresolved["difference"] is unresolved["interval"] is None
    assert [record[key] for key in ("split", "subject_count", "run_count", "against_count")] == ["test", 12, 2, 1]


@pytest.mark.parametrize("seed", range(3))
def test_a_run_against_its_copy_in_another_row_order_gives_zero(command, tmp_path, seed):
    scores, order = simulate_scores(seed).round(1), np.random.default_rng(seed).permutation(len(IMAGES))
    runs = write_run(tmp_path / "a", scores), write_run(tmp_path / "b", scores[order], IMAGES.iloc[order])
    (record,) = command("compare", runs[0], "--against", runs[1], "--json")
    for metric in map(record["metrics"].get, RESOLVED_KEYS):
        assert [metric["difference"], *metric["interval"]] == [0, 0, 0]


@pytest.mark.parametrize(("seeds", "against_seeds"), [([0], [1]), ([2, 3], [4]), ([5, 6, 7], [8, 9])])
def test_swapping_the_sides_negates_the_result(command, tmp_path, seeds, against_seeds):
    first, second = write_sweep(tmp_path / "a", seeds, 0.3), write_sweep(tmp_path / "b", against_seeds)
    (forward,) = command("compare", first, "--against", second, "--json")
    (backward,) = command("compare", "--json", second, "--against", first)
    for key in RESOLVED_KEYS:
        actual, expected = backward["metrics"][key], forward["metrics"][key]
        assert (actual["runs"], actual["difference"]) == (expected["against"], -expected["difference"])
        assert actual["interval"] == pytest.approx([-bound for bound in expected["interval"][::-1]])


def test_one_outlier_seed_is_not_a_difference(command, tmp_path):
    for seed, gain in enumerate([0, 0, 5]):
        write_run(tmp_path / f"outlier/{seed}", simulate_scores(seed, gain))
    steady, baseline = write_sweep(tmp_path / "steady", range(3), 1.5), write_sweep(tmp_path / "baseline", range(3))
    outlier_eer, steady_eer = (
        command("compare", sweep, "--against", baseline, "--json")[0]["metrics"]["eer"]
        for sweep in (tmp_path / "outlier", steady)
    )
    assert outlier_eer["subject_interval"][1] < 0 < outlier_eer["interval"][1] and steady_eer["interval"][1] < 0


def test_a_sweep_stands_for_its_distinct_scored_runs(command, tmp_path, caplog):
    sweep, other = write_sweep(tmp_path / "sweep", [0, 1]), write_run(tmp_path / "other", simulate_scores(2))
    expected = command("compare", sweep / "0", sweep / "1/results.json", "--against", other, "--json")
    write_run(sweep / "2", same_as="0")
    write_run(sweep / "3", protocols=(), status="failed", reason="The labels collapsed.")
    write_run(other / "evaluation", simulate_scores(3))
    assert command("compare", sweep, sweep / "0", "--against", other, "--json") == expected
    assert f"are left out: {sweep / '3'}" in caplog.text


def test_the_shared_protocols_are_compared(command, tmp_path, caplog):
    first = write_run(tmp_path / "a", protocols=("all", "day", "a/b"), data={"name": "manifest", "root": "/old"})
    second = write_run(tmp_path / "b", protocols=("a/b", "all"), data={"name": "manifest", "root": "/new"})
    assert [record["protocol"] for record in command("compare", first, "--against", second, "--json")] == ["all", "a/b"]
    assert "left out: day." in caplog.text and "read /old, /new" in caplog.text


@pytest.mark.parametrize(
    ("seeds", "against_seeds", "expected"),
    [([0], [1], "do not cover seeds"), ([0], [1, 2], "not the seed of the side"), ([0, 3], [1, 2], "variation too")],
)
def test_the_table_has_the_json_values_and_says_what_it_covers(command, tmp_path, seeds, against_seeds, expected):
    arguments = write_sweep(tmp_path / "a", seeds, 1), "--against", write_sweep(tmp_path / "b", against_seeds)
    printed, eer = command("compare", *arguments), command("compare", *arguments, "--json")[0]["metrics"]["eer"]
    (row,) = (line.split() for line in printed.splitlines() if "EER" in line)
    change = "{:+.2f} [{:+.2f}, {:+.2f}]".format(*100 * np.r_[eer["difference"], eer["interval"]])
    assert row[1] == f"{100 * eer['runs']['mean']:.2f}" and row[-3:] == change.split()
    assert expected in printed and "12 test subjects" in printed and "Failure" not in printed


def test_the_table_shows_failures(command, tmp_path):
    printed = command("compare", write_run(tmp_path / "a", failed_count=6), "--against", write_run(tmp_path / "b"))
    assert ["Failure", "to", "acquire", "25.00", "0.00", "+25.00"] in map(str.split, printed.splitlines())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "val"}, r"different splits: test \(.*a\) and val"),
        ({"probes": IMAGES.replace("s03", "other")}, "different subjects in protocol all: only one has other"),
        ({"data": {"name": "demo", "seed": 1}}, r"different subjects.*data\.seed"),
        ({"probes": IMAGES[:-1]}, "different pairs in protocol all.* probes 23"),
        ({"probes": IMAGES.assign(subject=IMAGES["subject"].to_numpy()[::-1])}, "different pairs"),
        ({"protocols": ["day"]}, "share no protocol"),
        ({"protocols": []}, "has no scores"),
        ({"status": "failed", "reason": "The disk is full."}, "has no scores"),
    ],
)
def test_runs_that_cannot_be_paired_are_refused(command, tmp_path, options, message):
    command("compare", write_run(tmp_path / "a"), "--against", write_run(tmp_path / "b", **options), refused=message)


def test_missing_and_repeated_runs_are_refused(command, tmp_path):
    sweep = write_sweep(tmp_path / "sweep", [0, 1])
    (tmp_path / "link").symlink_to(sweep / "1")
    command("compare", sweep, "--against", tmp_path / "link", refused="on both sides.*sweep/1")
    command("compare", sweep, "--against", tmp_path / "nowhere", refused=r"no results\.json in or under")
    shutil.rmtree(sweep / "1/scores")
    command("compare", sweep / "0", "--against", sweep / "1", refused=r"1/scores/all\.csv is missing")


def test_a_trained_run_has_its_own_rates_and_torch_is_not_imported(trained, results, tmp_path):
    copy = shutil.copytree(trained, tmp_path / "copy", ignore=shutil.ignore_patterns("checkpoints", "report"))
    code = "import sys; from crossface.cli.main import main; main(); assert 'torch' not in sys.modules"
    output = subprocess.check_output([sys.executable, "-c", code, "compare", trained, "--against", copy, "--json"])
    eers = {record["protocol"]: record["metrics"]["eer"] for record in map(json.loads, output.splitlines())}
    assert {name: eer["runs"]["mean"] for name, eer in eers.items()} == {
        name: metrics["eer"] for name, metrics in results(trained)["protocols"].items()
    }
    assert all(eer["interval"] == [0, 0] for eer in eers.values())
