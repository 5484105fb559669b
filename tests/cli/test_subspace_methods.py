import json
import shutil
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from matplotlib.figure import Figure
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import crossface
from crossface.recognition.model import compute_fingerprint
from crossface.recognition.model_file import load_model


@pytest.fixture(scope="module")
def subspaces(subspaces):
    """Two of the six channels. tests/subspace covers the others."""
    return [*subspaces, "subspace.filters=[csdn,gist]", "subspace.descriptors=hpog"]


@pytest.fixture(scope="module")
def cascade(run, subspaces):
    with patch.object(Figure, "savefig"):  # rendering is slow
        return run("train", *subspaces, "report.enabled=true")


def edit(directory, change):
    table = pd.read_csv(directory / "manifest.csv", dtype=str)
    change(table, table["split"] == "train").to_csv(directory / "manifest.csv", index=False)
    return f"data.root={directory}"


def config(directory):
    return yaml.safe_load((directory / "config.yaml").read_text())


def test_choosing_it_implies_labels_and_fills_a_run_directory(cascade, results):
    assert (config(cascade)["method"], config(cascade)["mode"]) == ("cascade", "supervised")
    record = results(cascade)
    assert record["status"] == "finished" and record["protocols"]["all"]["auc"] > 0.9
    assert (record["fit"]["clusters"], record["fit"]["images_used"]) == (8, 80) and record["fit"]["val"]["auc"] > 0.7
    assert "CSDN, GIST with HPOG" in (cascade / "report.html").read_text()


def test_each_config_key_reaches_its_estimator_and_is_stored(run, subspaces, scores, results):
    overrides = ["subspace.filters=[none,GIST]", "subspace.descriptors=hpog", "subspace.signed=true", "seed=1"]
    overrides += ["cascade.whitening=false", "cascade.lda=false", "cascade.components=null"]
    directory = run("train", *subspaces, *overrides, "cascade.spectrum_factors=0", "recipe=paper", "crop.width=50")
    expected = {
        "filters": ("none", "gist"),
        "descriptors": ("hpog",),
        "signed": True,
        "mirror": False,
        "patch_size": 24,
    }
    expected |= {"learner__whitening": False, "learner__hfa": True, "learner__lda": False}
    expected |= {"learner__components": None, "learner__spectrum_factors": 0}
    assert expected.items() <= load_model(directory).ensemble.get_params().items()
    assert results(directory)["protocols"]["all"]["auc"] > 0.6
    assert scores(run("evaluate", f"weights={directory}", "logger=none")) == scores(directory)


def test_the_seed_selects_the_patches(cascade, run, subspaces):
    directories = cascade, run("train", *subspaces, "subspace.filters=CSDN", "seed=1")
    assert not torch.equal(*(load_model(run).ensemble.subspaces_["csdn.hpog"].patches for run in directories))


def test_another_dataset_can_be_tested_on(cascade, run, arl_replica, results):
    directory = run("evaluate", f"weights={cascade}", "data=arl_vtf", f"data.root={arl_replica}", "logger=none")
    assert len(results(directory)["protocols"]) == 14
    assert all(config(directory)[key] == config(cascade)[key] for key in ("method", "crop", "subspace", "cascade"))


@pytest.mark.parametrize("method", ["cascade", "rs_pls"])
def test_uneven_data_is_fitted(run, subspaces, own_faces, results, caplog, method):
    def uneven(table, train):
        person, frame = table["subject"].str[-1].astype(int), table["path"].str[-5].astype(int)
        one_sided = table["spectrum"] == person.map({0: "visible", 1: "thermal"})
        dropped = train & (one_sided | ((table["spectrum"] == "thermal") & (frame > person % 3)))
        return table.assign(subject=table["subject"].mask(train & (person == 7), ""))[~dropped]

    record = results(run("train", *subspaces, edit(own_faces, uneven), f"method={method}"))
    assert record["fit"]["clusters"] == 7 and record["protocols"]["all"]["auc"] > 0.6
    assert "without a subject are left out (7)" in caplog.text


def test_missing_labels_are_named(refusal, subspaces, own_faces):
    assert "add weights=RUN" in refusal("train", *subspaces, "mode=unsupervised")
    apart = edit(own_faces, lambda t, train: t.assign(subject=t["subject"].mask(train, t["subject"] + t["spectrum"])))
    assert "with both visible and infrared images, and the data has 0" in refusal("train", *subspaces, apart)
    blank = edit(own_faces, lambda table, train: table.assign(subject=table["subject"].mask(train, "")))
    assert "Fill in the subject column" in refusal("train", *subspaces, blank)


def test_a_network_can_supply_the_labels(run, subspaces, trained, own_faces, scores, results):
    label_free = [item for item in subspaces if not item.startswith("data")] + ["mode=unsupervised"]
    directory = run("train", *label_free, f"weights={trained}")
    assert config(directory)["data"] == config(trained)["data"]
    assert results(directory)["fit"]["purity"] > 0.8 and results(directory)["protocols"]["all"]["auc"] > 0.8
    assert pd.read_csv(directory / "pseudo_labels.csv")["epoch_1"].max() + 1 == results(directory)["fit"]["clusters"]

    blank = edit(own_faces, lambda table, train: table.assign(subject=table["subject"].mask(train, "")))
    assert scores(run("train", *label_free, f"weights={trained}", "data=manifest", blank)) == scores(directory)


def test_held_out_people_change_nothing_but_the_thresholds(cascade, run, subspaces, own_faces):
    directory = run("train", *subspaces, edit(own_faces, lambda table, train: table[table["split"] != "test"]))
    assert compute_fingerprint(load_model(directory)) == compute_fingerprint(load_model(cascade))
    assert load_model(directory).impostor_distributions == load_model(cascade).impostor_distributions
    directory = run("train", *subspaces, edit(own_faces, lambda table, train: table[train]))
    assert compute_fingerprint(crossface.load(directory)) == compute_fingerprint(crossface.load(cascade))


def test_resuming_fits_again(cascade, run, scores, tmp_path):
    directory = shutil.copytree(
        cascade, tmp_path / "stopped", ignore=shutil.ignore_patterns("model.*", "scores", "res*")
    )
    run("train", f"resume={directory}")
    assert scores(directory) == scores(cascade)


def test_a_sweep_can_cross_the_methods(run, tiny, caplog):
    directory = run("train", "-m", *tiny, "method=mpa,rs_cca", "crop.size=64", "subspace.count=1")
    assert [config(directory / job)["mode"] for job in "01"] == ["unsupervised", "supervised"]
    assert "these overrides do nothing: trainer.max_epochs=1 (with method=rs_cca), backbone.stage=2" in caplog.text
    assert "these overrides do nothing: subspace.count=1" in caplog.text


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("subspace.filters=[dog]", "'csdn', 'sqi', 'gist' or 'none' (got 'dog')"),
        ("subspace.descriptors=[]", "subspace.descriptors"),
        ("subspace.patches=500", "500 patches cannot be drawn"),
        ("subspace.patch_size=99", "No patch of 99 px"),
        ("subspace.count=100000000", "GB of memory"),
        ("cascade.identity_factors=0", "cascade.identity_factors"),
        ("crop.width=99", "at most the size"),
        ("crop.grey=false", "takes grey crops"),
        ("weights=somewhere", "does not start from a model"),
    ],
)
def test_a_mistake_gets_a_short_message(refusal, subspaces, override, message):
    assert message in refusal("train", *subspaces, override)


def test_methods_are_not_mixed_up(cascade, trained, refusal, small):
    assert "holds a cascade model" in refusal("train", *small, f"weights={cascade}")
    assert "Drop method=cascade" in refusal("evaluate", f"weights={trained}", "method=cascade")
    assert "square crop" in refusal("train", *small, "crop.size=64", "crop.width=50")


def test_loading_needs_no_hydra_lightning_or_timm(cascade):
    code = (
        "import sys, crossface; crossface.load(sys.argv[1]); assert not {'hydra', 'lightning', 'timm'} & {*sys.modules}"
    )
    assert subprocess.run([sys.executable, "-c", code, cascade]).returncode == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda header, tensors: tensors.pop("gist.hpog.weights"),
        lambda header, tensors: tensors["gist.hpog.patches"].add_(999),
        lambda header, tensors: header["subspace"].update(patch_size=500),
        lambda header, tensors: header.update(method="other"),
    ],
)
def test_a_damaged_file_is_named(cascade, tmp_path, damage):
    with safe_open(cascade / "model.safetensors", "pt") as file:
        header = json.loads(file.metadata()["crossface"])
    damage(header, tensors := load_file(cascade / "model.safetensors"))
    save_file(tensors, tmp_path / "model.safetensors", {"crossface": json.dumps(header)})
    with pytest.raises(crossface.CrossfaceError, match="damaged"):
        crossface.load(tmp_path)


def test_python_gives_the_scores_of_evaluation(run, subspaces, own_faces):
    bare = edit(own_faces, lambda table, _: table[["path", "spectrum", "subject", "split"]])
    directory = run("train", *subspaces, bare, "method=rs_cca", "crop.width=50")
    table = pd.read_csv(directory / "scores" / "all.csv").pivot(
        index="probe_key", columns="bio_ref_key", values="score"
    )
    model = crossface.load(directory)
    probes = model.embed([own_faces / path for path in table.index], "LWIR")
    gallery = model.embed([own_faces / path for path in table.columns], "visible")
    np.testing.assert_allclose(model.compare(probes, gallery), table, atol=1e-5)
