import importlib
import sys
from pathlib import Path
from subprocess import CompletedProcess
from unittest.mock import patch

import pandas as pd
import pytest
from matplotlib.figure import Figure

from crossface import load_config
from crossface.cli.main import main
from crossface.config.job_spec import JobSpec
from crossface.config.schema import validate_config
from crossface.training.callbacks.history import HistoryCallback

EXPERIMENTS = Path(__file__).parents[2] / "experiments"


def touch_file(figure, file, **options):
    if isinstance(file, Path):
        file.touch()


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
    """A function that runs a study. Its figures are drawn, but not rendered, which is slow."""

    def run_study(name, output_directory, *arguments):
        monkeypatch.setattr(sys, "argv", [name, "report.enabled=false", *arguments, "--out", str(output_directory)])
        with patch.object(Figure, "savefig", touch_file):
            importlib.import_module(name).main()
        return lambda table: pd.read_csv(output_directory / name / "report" / f"{table}.csv")

    return run_study


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.fixture(scope="module")
def quick_arguments(paper):
    return [*paper, "trainer.max_epochs=1", "--seeds", "0"]


def test_chen_ross_composes_every_variant_and_shares_equal_ones(commands):
    study = importlib.import_module("chen_ross")
    within, cross = map(study.list_variants, (study.WITHIN_DATASET_TABLES, study.CROSS_DATASET_TABLES))
    assert "".join(dict.fromkeys(title[0] for title, _ in within | cross)) == "1234H567"
    assert within["3: filters", "Fusion"] == within["1: PSIFT", "RSLDA+Whitening+HFA"]
    assert set(cross.values()) <= set(within.values())
    overrides = {override for variant in within.values() for override in variant.split() if "method" not in override}
    while overrides:  # each config takes one value of every key
        selected = {override.partition("=")[0]: override for override in overrides}.values()
        spec = JobSpec.from_config(load_config(["method=cascade", *selected]), None)
        assert validate_config(spec.values).method == "cascade"
        overrides -= set(selected)


def test_chen_ross_writes_its_tables_and_figures(run_study, results, tiny, tmp_path, monkeypatch):
    study = importlib.import_module("chen_ross")
    for name, prefixes in {"WITHIN_DATASET_TABLES": "14", "CROSS_DATASET_TABLES": "57"}.items():
        tables = {title: table for title, table in getattr(study, name).items() if title[0] in prefixes}
        monkeypatch.setattr(study, name, tables)
    overrides = "crop.size=40", "crop.width=32", "subspace.count=1", "subspace.patches=1", "subspace.filters=csdn"
    run_study("chen_ross", tmp_path, *tiny[:3], *overrides, "--cross", *tiny[:2], "report.enabled=false")
    table = pd.read_csv(tmp_path / "tables.csv", index_col=["table", "row"])
    assert [title[0] for title in table.index.unique("table")] == list("1457")
    cca = results(tmp_path / "same/method-rs_cca/seed0")["protocols"]["all"]
    assert table["Rank 1"]["4: methods", "RS-CCA"] == pytest.approx(100 * cca["rank1"], abs=0.01)
    assert all((tmp_path / f"figure{number}.pdf").is_file() for number in (5, 6, 8))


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
    assert "Our departures" in latex and "32 px crops" in latex and "not comparable" in latex


def test_eps_goes_from_all_skipped_to_one_cluster(run_study, quick_arguments, output_directory):
    table = run_study("eps", output_directory, *quick_arguments, "--eps", "0.001", "0.5", "1.9")("eps")
    assert table[["Correct", "Wrong", "Skipped"]].sum(axis=1).tolist() == pytest.approx([100] * 12, abs=1e-3)
    by_eps = table[table["Features"] == "centred"].groupby("EPS").mean(numeric_only=True)
    assert (by_eps["Skipped"][0.001], by_eps["Clusters"][1.9], by_eps["Correct"][1.9]) == (100, 1, 12.5)
    assert by_eps["Correct"][0.5] > 40


def test_attention_reports_parameters_and_macs(run_study, quick_arguments, output_directory):
    read_table = run_study("attention", output_directory, *quick_arguments, "--modules", "mpa", "none")
    costs = read_table("costs").set_index("Part")
    assert costs["Parameters"].to_dict() == {"backbone": 65_730, "mpa": 4 * 41 * 40 + 4, "none": 0}
    assert costs["Million MACs"]["mpa"] == pytest.approx(40 * 40 * 28**2 / 1e6)  # 40 channels at stride 8 of 224 px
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
        "data.train_people=3",
        "data.val_people=0",
        "data.frames=5",
        "data.image_size=64",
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

    arguments = [*paper, "trainer.max_epochs=2", "--seeds", "0", "--sizes", "21952", "10976"]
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
