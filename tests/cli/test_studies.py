import importlib
import sys
from pathlib import Path
from subprocess import CompletedProcess

import pandas as pd
import pytest

from crossface.cli.main import main
from crossface.training.callbacks.history import HistoryCallback

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


@pytest.fixture
def commands(monkeypatch):
    """Record the studies' commands, and run them in this process to avoid importing torch for each."""
    recorded_commands = []

    def run_in_process(arguments, environment):
        recorded_commands.append(arguments)
        try:
            main(arguments)
        except SystemExit as error:
            return CompletedProcess(arguments, 1 if isinstance(error.code, str) else error.code, "", str(error.code))
        return CompletedProcess(arguments, 0)

    monkeypatch.syspath_prepend(EXPERIMENTS)
    monkeypatch.setattr(importlib.import_module("study"), "run_crossface", run_in_process)
    return recorded_commands


@pytest.fixture
def run_study(commands, monkeypatch):
    def run_study(name, output_directory, *arguments):
        monkeypatch.setattr(sys, "argv", [name, "report.enabled=false", *arguments, "--out", str(output_directory)])
        importlib.import_module(name).main()
        return lambda table: pd.read_csv(output_directory / name / "report" / f"{table}.csv")

    return run_study


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.fixture(scope="module")
def quick_arguments(paper):
    return [*paper, "trainer.max_epochs=1", "--seeds", "0"]


def test_chen_ross_writes_all_tables_and_figures(run_study, results, subspaces, arl_replica, tmp_path):
    cross = ["--cross", "data=arl_vtf", f"data.root={arl_replica}", "report.enabled=false"]
    run_study("chen_ross", tmp_path, *subspaces, "crop.width=50", "subspace.count=1", *cross)
    table = pd.read_csv(tmp_path / "tables.csv", index_col=["table", "row"])
    assert [title[0] for title in table.index.unique("table")] == list("1234H567")
    assert table.loc["3: filters", "Fusion"].equals(table.loc["1: PSIFT", "RSLDA+Whitening+HFA"])
    cca = results(tmp_path / "same/method-rs_cca/seed0")["protocols"]["all"]
    assert table["Rank 1"]["4: methods", "RS-CCA"] == pytest.approx(100 * cca["rank1"], abs=0.01)
    assert all((tmp_path / f"figure{number}.pdf").stat().st_size > 5000 for number in (5, 6, 8))


def test_table_1_includes_the_published_rows(run_study, quick_arguments, arl_replica, tmp_path):
    table = run_study(
        "table1", tmp_path, *quick_arguments[:-2], "data=arl_vtf", f"data.root={arl_replica}", *quick_arguments[-2:]
    )("table1")
    assert table["Protocol"].nunique() == 14  # the published ten, and four of pose
    rows = table[table["Protocol"] == "G_VB0-.P_TB0"].set_index("Method")
    assert rows["Source"].tolist() == ["published"] * 7 + ["this run"] * 4
    assert rows.loc["MPA", "TAR at 1% FAR"] == 98.55
    assert rows.loc["Visible to visible, untrained", "AUC"] > rows.loc["Untrained backbone", "AUC"]
    latex = (tmp_path / "table1/report/table1.tex").read_text()
    assert "Our departures" in latex and "64 px crops" in latex and "not comparable" in latex


def test_eps_goes_from_all_skipped_to_one_cluster(run_study, quick_arguments, output_directory):
    table = run_study("eps", output_directory, *quick_arguments, "--eps", "0.001", "0.5", "1.9")("eps")
    assert table[["Correct", "Wrong", "Skipped"]].sum(axis=1).tolist() == pytest.approx([100] * 12, abs=1e-3)
    by_eps = table[table["Features"] == "centred"].groupby("EPS").mean(numeric_only=True)
    assert (by_eps["Skipped"][0.001], by_eps["Clusters"][1.9], by_eps["Correct"][1.9]) == (100, 1, 12.5)
    assert by_eps["Correct"][0.5] > 40


def test_attention_reports_parameters_and_macs(run_study, quick_arguments, output_directory):
    read_table = run_study("attention", output_directory, *quick_arguments, "--modules", "mpa", "none")
    costs = read_table("costs").set_index("Part")
    assert costs["Parameters"].to_dict() == {"backbone": 851_808, "mpa": 50_628, "none": 0}
    assert costs["Million MACs"]["mpa"] == pytest.approx(112 * 112 * 196 / 1e6)
    assert read_table("paired")["Verdict"][1].endswith("mpa")


def test_k_means_skips_nothing(run_study, quick_arguments, output_directory):
    read_table = run_study("clusterers", output_directory, *quick_arguments)
    first = read_table("first_clusters").set_index("Clusterer")
    assert first.loc["k-means", ["Clusters", "Skipped"]].to_numpy().tolist() == [[8, 0], [8, 0]]
    assert read_table("results")["Clusterer"].tolist() == ["DBSCAN from EPS 0.5", "DBSCAN, no EPS", "k-means"]


def test_forgetting_runs_both_orders(run_study, quick_arguments, faces, output_directory):
    dataset_arguments = [
        "--first",
        "data=manifest",
        f"data.root={faces}",
        "--second",
        "data=demo",
        "data.train_people=6",
        "data.val_people=2",
    ]
    common = [argument for argument in quick_arguments if not argument.startswith("data")]
    table = run_study(
        "forgetting", output_directory, *common, *dataset_arguments, "data.test_people=5", "--modes", "supervised"
    )("forgetting")
    assert table[["First", "Second"]].to_numpy().tolist() == [[faces.name, "demo"], ["demo", faces.name]]
    assert table["Change"].tolist() == pytest.approx(
        (table["First, after"] - table["First, trained"]).tolist(), abs=1e-3
    )


def test_an_interrupted_study_resumes(run_study, commands, paper, tmp_path, monkeypatch):
    def interrupt_second_run(callback, *_):
        if callback.epochs and len(commands) == 2:
            raise SystemExit(143)

    arguments = [*paper, "--seeds", "0", "--sizes", "21952", "10976"]
    monkeypatch.setattr(HistoryCallback, "on_train_epoch_start", interrupt_second_run)
    with pytest.raises(SystemExit, match="failed"):
        run_study("embedding_size", tmp_path, *arguments)
    assert len(run_study("embedding_size", tmp_path, *arguments)("results")) == 2
    assert len(commands) == 3 and commands[2][1].startswith("resume=")


def test_a_variant_that_cannot_train_is_reported(run_study, quick_arguments, tmp_path):
    run_study(
        "embedding_size",
        tmp_path,
        *quick_arguments[:-2],
        "clustering.eps=0.001",
        *quick_arguments[-2:],
        "--sizes",
        "21952",
    )
    assert "Nothing to train on" in (tmp_path / "embedding_size/report.html").read_text()
