import pandas as pd
import pytest
import yaml

import crossface


def test_the_ten_protocols_are_reported(run, paper, arl_replica, results, capsys):
    quick = [override for override in paper if not override.startswith(("data", "recipe"))]
    directory = run("train", "+experiment=arl_usl", f"data.root={arl_replica}", *quick)
    names, printed = list(results(directory)["protocols"]), capsys.readouterr().out
    assert len(names) == 10 and "G_VB0-.P_TB0" in names
    assert all(name in printed and (directory / "scores" / f"{name}.csv").exists() for name in names)


@pytest.mark.parametrize(
    ("experiment", "mode"), [("arl_usl", "unsupervised"), ("arl_sl", "supervised"), ("pcso_cascade", "supervised")]
)
def test_an_experiment_uses_its_papers_recipe_and_logs_to_wandb(experiment, mode):
    config = crossface.load_config([f"+experiment={experiment}", "data.root=DIR"])
    assert (config["recipe"], config["mode"], config["logger"]["kind"]) == ("paper", mode, "wandb")
    assert not config["data"].get("pose_protocols")


def test_without_the_data_it_says_what_to_do(refusal, capsys):
    message = refusal("train", "+experiment=arl_usl")
    assert len(message.splitlines()) == 4 and not capsys.readouterr().out
    assert "data.root=DIR" in message and "make demo" in message


def test_pcso_cascade_follows_its_paper(run, refusal, own_faces, results):
    table = pd.read_csv(own_faces / "manifest.csv")
    table = table[table["path"].str.contains("visible00[03]|thermal000")].drop(columns=["split", "condition"])
    table.to_csv(own_faces / "manifest.csv", index=False)
    quick = [f"data.root={own_faces}", "data.train_people=10", "subspace.count=1", "logger=none"]
    directory = run("train", "+experiment=pcso_cascade", *quick)
    config = yaml.safe_load((directory / "config.yaml").read_text())
    assert (config["mode"], config["crop"]["size"], config["crop"]["width"]) == ("supervised", 160, 125)
    assert not any(config["subspace"][key] for key in ("pedestal", "mirror", "cohort"))
    assert results(directory)["protocols"]["all"]["genuine_pairs"] == 10
    assert "PCSO is private" in refusal("train", "+experiment=pcso_cascade")
