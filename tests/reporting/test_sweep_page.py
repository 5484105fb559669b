import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import crossface
from crossface.evaluation.protocols import Comparison
from crossface.evaluation.score_files import write_scores
from crossface.reporting import variants
from crossface.reporting.pages import sweep_page
from crossface.reporting.plots import Plot
from crossface.reporting.variants import Run

RATE = "TAR at 1% FAR"


@pytest.fixture(autouse=True)
def plotted(monkeypatch):
    """Replace rendering, which is slow, and collect the means of each by-setting plot."""
    means = []

    def record_plot(name, caption, draw, statistics, *_):
        means.append(statistics["mean"].tolist())
        return Plot(name, caption, "", b"", False)

    monkeypatch.setattr(sweep_page, "render_plot", record_plot)
    monkeypatch.setattr(variants, "build_curve_plots", lambda _: [])
    return means


def write_protocol(directory, gain, prefix):
    """Write simulated scores whose genuine pairs are raised by `gain`, and return their metrics by protocol."""
    images = pd.DataFrame({"path": range(20), "subject": [f"{prefix}{row}" for row in range(20)]}, dtype=str)
    scores = np.random.default_rng(0).normal(size=(20, 20)) + gain * np.eye(20)
    write_scores(comparison := Comparison("all", scores.astype(np.float32), images, images), directory)
    return {"all": comparison.compute_metrics()}


def create_run(root, value, gain, validation_gain=None, split="test", prefix="v", key="eps"):
    directory = root / value
    protocols = {} if gain is None else write_protocol(directory / "scores", gain, "t")
    results = {"split": split, "epochs": [], "protocols": protocols}
    if validation_gain is not None:
        results["validation"] = write_protocol(directory / "validation_scores", validation_gain, prefix)
    return Run(directory, results, {key: value})


def write_page(root, runs, against=None):
    return sweep_page.write_sweep_page(root, runs, None, against).read_text()


def read_column(root, table, column):
    return pd.read_csv(root / f"report/{table}.csv")[column].tolist()


def test_validation_ranks_the_settings_when_test_disagrees(tmp_path, plotted):
    runs = [create_run(tmp_path, "a", 6, 0), create_run(tmp_path, "b", 0, 6)]
    page = write_page(tmp_path, runs)
    assert "Best on validation: eps=b." in page and "Results on test" in page
    assert read_column(tmp_path, "ranking", "eps") == ["b", "a"]
    assert read_column(tmp_path, "paired", "Verdict") == ["the reference", "better than eps=a"]
    assert plotted == [[0, 100]]
    assert read_column(tmp_path, "results", RATE) == [100, 0]
    assert "Test subjects" in (tmp_path / "report/results.tex").read_text()
    write_page(tmp_path, runs, against="b")
    assert read_column(tmp_path, "paired", "Verdict") == ["the reference", "worse than eps=b"]


def test_dropping_hard_probes_does_not_win_the_ranking(tmp_path):
    images = pd.DataFrame({"path": range(20), "subject": range(20)}, dtype=str)
    scores = np.random.default_rng(0).normal(size=(20, 20)) + np.diag([9] * 15 + [-9] * 5)
    runs = []
    for name, count in (("drops", 12), ("keeps", 20)):
        comparison = Comparison("all", scores[:count].astype(np.float32), images[:count], images, images[count:])
        write_scores(comparison, tmp_path / name / "scores")
        results = {"split": "val", "epochs": [], "protocols": {"all": comparison.compute_metrics()}}
        runs.append(Run(tmp_path / name, results, {"detector": name}))
    assert "Best on validation: detector=keeps." in write_page(tmp_path, runs)
    assert read_column(tmp_path, "ranking", RATE) == [75, 60]
    assert read_column(tmp_path, "ranking", "Failure to acquire") == [0, 40]


def test_without_validation_no_setting_is_picked_and_an_earlier_ranking_is_deleted(tmp_path):
    write_page(tmp_path, [create_run(tmp_path, "a", 6, 0), create_run(tmp_path, "b", 0, 6)])
    page = write_page(tmp_path, [create_run(tmp_path, "a", 6), create_run(tmp_path, "b", 0)])
    assert "cannot pick a winner" in page and "Best on" not in page
    assert {file.stem for file in (tmp_path / "report").iterdir()} == {"results", "jobs"}


@pytest.mark.parametrize("split", ["val", "test"])
def test_runs_with_only_validation_results_are_ranked(tmp_path, split):
    gains = {"a": (0,), "b": (6,)} if split == "val" else {"a": (None, 0), "b": (None, 6)}
    page = write_page(tmp_path, [create_run(tmp_path, name, *gains[name], split=split) for name in gains])
    assert "Best on validation: eps=b." in page and "Results on validation" in page and "on test" not in page


def test_different_validation_subjects_are_ranked_separately(tmp_path, plotted):
    runs = [create_run(tmp_path, "a", 0, 0), create_run(tmp_path, "b", 0, 2), create_run(tmp_path, "d", 6)]
    page = write_page(tmp_path, [*runs, create_run(tmp_path, "c", 0, 6, prefix="other")])
    assert "Best on validation set 1: eps=b." in page and "lack of validation results: eps=d" in page
    assert read_column(tmp_path, "ranking", "Rank") == [1, 2, 1]
    assert read_column(tmp_path, "paired", "Verdict")[2] == "the reference"
    assert [len(means) for means in plotted] == [2]


def test_datasets_with_equal_subject_ids_are_not_ranked_together(tmp_path):
    runs = [create_run(tmp_path, name, 0, gain, key="data.root") for name, gain in {"a": 0, "b": 6}.items()]
    assert "Best on" not in write_page(tmp_path, runs)


def test_eer_breaks_a_tie_and_test_results_do_not(tmp_path):
    runs = [create_run(tmp_path, "a", 0, -3), create_run(tmp_path, "b", 0, -1), create_run(tmp_path, "c", 6, -1)]
    assert "Best on validation, tied: eps=b" in write_page(tmp_path, runs)
    assert read_column(tmp_path, "ranking", RATE) == [0, 0, 0]
    assert read_column(tmp_path, "ranking", "Rank") == [1, 1, 3]


def test_the_real_embedding_length_is_reported(tmp_path):
    runs = [create_run(tmp_path, size, 0, 0, key="model.embedding_size") for size in ("21952", "10976")]
    shutil.copy(Path(__file__).parents[1] / "stored/format_4_network/model.safetensors", tmp_path / "21952")
    model = crossface.load(tmp_path / "21952")
    length = model.compute_embeddings(np.zeros((1, *model.crop.shape, 3), np.uint8)).shape[1] // (1 + model.mirror)
    write_page(tmp_path, runs)
    assert length != 21952 and f"embedding length {length:,}" in model.description
    assert read_column(tmp_path, "results", "Embedding length") == pytest.approx([length, np.nan], nan_ok=True)


@pytest.mark.parametrize("seeds", ["0", "01"])
def test_seeds_are_averaged_and_not_ranked(tmp_path, seeds):
    runs = [create_run(tmp_path, seed, 0, 6 * int(seed), key="seed") for seed in seeds]
    assert "nothing to rank" in write_page(tmp_path, runs)
    assert read_column(tmp_path, "ranking", RATE) == [0 if seeds == "0" else 50]
