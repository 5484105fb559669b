import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml


@pytest.mark.parametrize("experiment", ["arl_usl", "arl_sl"])
def test_the_ten_protocols_are_reported(run, paper, arl_replica, results, capsys, experiment):
    quick = [override for override in paper if not override.startswith(("data", "logger", "recipe"))]
    if experiment == "arl_sl":
        quick = [override for override in quick if not override.startswith("clustering")]
    directory = run("train", f"+experiment={experiment}", f"data.root={arl_replica}", *quick, "trainer.max_epochs=1")
    names, printed = list(results(directory)["protocols"]), capsys.readouterr().out
    assert len(names) == 10 and "G_VB0-.P_TB0" in names
    assert all(name in printed and (directory / "scores" / f"{name}.csv").exists() for name in names)
    assert "recipe: paper" in (directory / "config.yaml").read_text()
    assert len(list(directory.glob("wandb/offline-run-*"))) == 1


def test_without_the_data_it_says_what_to_do():
    command = [Path(sys.executable).with_name("crossface"), "train", "+experiment=arl_usl"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert len(done.stderr.splitlines()) == 4
    assert "data.root=DIR" in done.stderr and "make demo" in done.stderr


def test_pcso_cascade_follows_its_paper(run, refusal, own_faces, results):
    table = pd.read_csv(own_faces / "manifest.csv")
    table = table[table["path"].str.contains("visible00[03]|thermal000")].drop(columns=["split", "condition"])
    table.to_csv(own_faces / "manifest.csv", index=False)
    quick = [f"data.root={own_faces}", "data.train_people=10", "subspace.count=1"]
    directory = run("train", "+experiment=pcso_cascade", *quick)
    config = yaml.safe_load((directory / "config.yaml").read_text())
    assert (config["mode"], config["crop"]["size"], config["crop"]["width"]) == ("supervised", 160, 125)
    assert not any(config["subspace"][key] for key in ("pedestal", "mirror", "cohort"))
    assert results(directory)["protocols"]["all"]["genuine_pairs"] == 10
    assert len(list(directory.glob("wandb/offline-run-*"))) == 1
    assert "PCSO is private" in refusal("train", "+experiment=pcso_cascade")
