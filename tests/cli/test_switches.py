"""A switch changes the one thing that it names, or is refused as having no effect."""

import numpy as np
import pandas as pd
import pytest
import torch

import crossface
from crossface.data import load_dataset
from crossface.labeling import embedded_images, stages
from crossface.training import build_labeler, build_model

BACKBONE = {"family": "timm", "name": "efficientnet_b0.ra_in1k", "stage": 2}


@pytest.fixture
def untrained(small, turned_faces):
    overrides = [override for override in small if not override.startswith(("trainer.max", "evaluation."))]
    return [*overrides, f"data.root={turned_faces}", "freeze_network=true"]


def record_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


def test_a_frozen_network_gets_labels_and_the_template_of_the_start(
    run, untrained, trained, faces, results, backbone_weights
):
    directory = run("train", *untrained, f"data.root={faces}")
    initial = build_model(BACKBONE | {"weights": str(backbone_weights)}, crop={"size": 32})
    torch.testing.assert_close(
        crossface.load(directory).network.state_dict(), initial.network.state_dict(), rtol=0, atol=0
    )
    result, reference = results(directory), results(trained)
    assert result["epochs"] == [] and result["fit"]["clusters"] == reference["epochs"][0]["clusters"]
    assert result["protocols"]["all"]["auc"] == reference["before_training"]["all"]["auc"]
    labels = [pd.read_csv(item / "pseudo_labels.csv")["epoch_1"] for item in (directory, trained)]
    np.testing.assert_array_equal(*labels)


def test_without_views_nothing_fits_a_turn_probe(run, untrained, monkeypatch):
    calls = record_calls(monkeypatch, embedded_images, "fit_turn_probe")
    assert crossface.load(run("train", *untrained, "template.views=false")).head.turn_probe is None and not calls


def test_without_cca_views_are_joined_without_it(run, untrained, monkeypatch):
    calls = record_calls(monkeypatch, stages, "join_views")
    run("train", *untrained, "template.cca=false")
    assert [cca for _, cca in calls] == [False]


@pytest.mark.parametrize(
    "options", [{"clusterer": {"name": "k_means", "count": 8}}, {"clustering": {"eps": 0.5}}], ids=["clusterer", "eps"]
)
def test_only_its_own_switch_removes_a_stage(options, faces):
    dataset = load_dataset("manifest", root=faces)
    revisions = [stages.merge_identities, stages.join_turned_identities, stages.separate_distinct_clips]
    assert build_labeler(dataset, **options).stages[1:] == revisions
    assert build_labeler(dataset, clustering={"merge_identities": False}).stages[1:] == revisions[1:]


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["recipe=frontal", "template.occlusion=true"], "without a window on the face"),
        (["template.views=false", "clustering.join_views=true"], "without template.views"),
        (["freeze_network=true", "optimizer.lr=0.1"], "with freeze_network=true"),
        (["freeze_network=true", "freeze_visible=true"], "nothing to fit"),
        (["plugins=[]", "labeler=own", "matcher=vote"], "with labeler="),
        (["plugins=[]", "head=own", "template.whitening=2"], "with head="),
    ],
)
def test_a_switch_with_no_effect_is_refused(overrides, reason, refusal):
    assert reason in refusal("train", *overrides)
