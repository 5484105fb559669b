"""The rates at the shared threshold in a run's files, for a stored model of the default recipe."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
from matplotlib.figure import Figure

from crossface.data.readers.demo import DemoConfig, write_demo

STORED = Path(__file__).parents[1] / "stored/format_6"


@pytest.fixture(scope="module", autouse=True)
def skip_rendering():
    """The figures are drawn but not rendered, which takes most of a report's time. test_report.py renders them."""
    with patch.object(Figure, "savefig"):
        yield


@pytest.fixture(scope="module")
def evaluated(run, tmp_path_factory):
    """An evaluation without a report, logged to W&B offline. Its manifest has landmarks, a site and a name."""
    root = tmp_path_factory.mktemp("sites")
    write_demo(
        root, DemoConfig(train_people=2, val_people=0, test_people=8, frames=6, image_size=64, seed=7, max_yaw=45)
    )
    table = pd.read_csv(root / "manifest.csv")
    sites = table["subject"].str[-1].map(lambda digit: "=north_clinic" if digit in "012" else "south_clinic")
    table.assign(site=sites, name="name_" + table["subject"]).to_csv(root / "manifest.csv", index=False)
    overrides = "data=manifest", f"data.root={root}", "logger=wandb"
    return run("evaluate", f"weights={STORED}", *overrides)


def test_results_hold_the_rates_that_the_score_files_give(evaluated, results):
    directory = evaluated
    shared = results(directory)["shared_threshold"]
    assert list(shared["protocols"]) == list(results(directory)["protocols"]) and shared["far"] == 0.01
    for name, rates in shared["protocols"].items():
        pairs = pd.read_csv(directory / f"scores/{name}.csv", dtype={"score": "float32"})
        is_genuine, is_accepted = (
            pairs["probe_subject_id"] == pairs["bio_ref_subject_id"],
            pairs["score"] > shared["score"],
        )
        assert [rates["tar"], rates["far"]] == pytest.approx(
            [is_accepted[is_genuine].mean(), is_accepted[~is_genuine].mean()]
        )
    keys = {(group["column"], group["probe"], group["gallery"]) for group in shared["groups"]}
    assert {("view", "left", None), ("site", "=north_clinic", "south_clinic")} <= keys
    assert "test000" not in (directory / "results.json").read_text()


def test_wandb_gets_no_manifest_value(evaluated):
    files = [file for file in evaluated.glob("wandb/offline-run-*/**/*") if file.is_file()]
    sent = b"".join(map(Path.read_bytes, files))
    assert b"result/max_group_far" in sent and b"_clinic" not in sent


def test_a_report_of_older_results_has_the_same_rates(evaluated, results, command, tmp_path):
    directory = shutil.copytree(evaluated, tmp_path / "old", ignore=shutil.ignore_patterns("wandb"))
    shared = (old_results := results(directory)).pop("shared_threshold")
    (directory / "results.json").write_text(json.dumps(old_results))
    command("report", directory, "--no-faces", "--by", "view", "--by", "site")
    row, rates = (
        pd.read_csv(directory / "report/shared_threshold.csv", index_col=0).loc["all"],
        shared["protocols"]["all"],
    )
    expected = [100 * rate for rate in (rates["tar"], *rates["tar_interval"])]
    assert row[["TAR", "TAR low", "TAR high"]].tolist() == pytest.approx(expected, abs=1e-3)
    pairs = pd.read_csv(directory / "report/group_pairs.csv").query("Column == 'site'")
    fars = [100 * group["far"] for group in shared["groups"] if group["column"] == "site" and group["gallery"]]
    assert pairs["FAR"].tolist() == pytest.approx(fars, abs=1e-3) and "'=north_clinic" in set(pairs["Gallery"])

    shutil.copytree(evaluated, tmp_path / "new", ignore=shutil.ignore_patterns("wandb"))
    command("report", tmp_path)
    assert (tmp_path / "report/results.csv").is_file()
