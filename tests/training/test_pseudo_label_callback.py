import numpy as np
import pandas as pd
import pytest
import torch

from crossface import CrossfaceError, plugins
from crossface.training import PseudoLabelCallback, embeddings

SCRIPTED = "labeler=scripted", "trainer.limit_val_batches=0", "trainer.limit_train_batches=1"


@pytest.fixture
def set_identity_counts(monkeypatch):
    """Makes the refreshes of `labeler=scripted` find these numbers of identities, in turn."""

    def set_counts(*counts):
        remaining = iter(counts)
        monkeypatch.setitem(
            plugins._factories["labeler"], "scripted", lambda: lambda *_: np.arange(80) % next(remaining)
        )

    return set_counts


def test_a_collapse_keeps_the_previous_labels_and_says_so(set_identity_counts, run, small, results, caplog):
    set_identity_counts(10, 9, 7, 12)
    directory = run("train", *small, *SCRIPTED, "trainer.max_epochs=4", "clustering.collapse_guard=0.2")
    epochs = [(epoch["clusters"], epoch["kept_labels"]) for epoch in results(directory)["epochs"]]
    assert epochs == [(10, False), (9, False), (9, True), (12, False)]
    labels = pd.read_csv(directory / "pseudo_labels.csv")
    assert labels["epoch_3"].equals(labels["epoch_2"])
    assert "Epoch 3: the refresh collapsed from 9 linked identities to 7" in caplog.text
    assert len(torch.load(directory / "checkpoints/last.ckpt")["state_dict"]["bank.centroids"]) == 12


def test_without_the_guard_only_a_total_collapse_stops(set_identity_counts, refusal, small, results, tmp_path):
    set_identity_counts(10, 3, 1)
    message = refusal(
        "train", *small, *SCRIPTED, "trainer.max_epochs=3", "clustering.collapse_guard=null", directory=tmp_path
    )
    assert "from 3 linked identities to 1" in message
    assert [epoch["clusters"] for epoch in results(tmp_path)["epochs"]] == [10, 3]


def test_the_default_recipe_takes_a_coarser_granularity_and_survives_a_total_collapse(
    set_identity_counts, run, small, results
):
    set_identity_counts(20, 8, 1, 8)
    epochs = results(run("train", *small, *SCRIPTED, "trainer.max_epochs=4"))["epochs"][:3]
    assert [(epoch["clusters"], epoch["kept_labels"]) for epoch in epochs] == [(20, False), (8, False), (8, True)]


def test_a_start_with_one_identity_is_refused(set_identity_counts, refusal, small):
    set_identity_counts(1)
    assert "several people appear in both" in refusal("train", *small, *SCRIPTED)


def test_supervised_labels_are_the_subjects(run, small, faces):
    labels = pd.read_csv(run("train", *small, "mode=supervised") / "pseudo_labels.csv")
    table = labels.merge(pd.read_csv(faces / "manifest.csv"))
    assert table["epoch_1"].tolist() == table["subject"].str[-4:].astype(int).tolist()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("frozen", [False, True])
def test_batch_norm_statistics_can_be_frozen(frozen, build_module, fit_module):
    module = build_module(optimizer={"freeze_batch_norm": frozen})
    initial_mean = module.network.backbone.model.bn1.running_mean.clone()
    fit_module(module, [PseudoLabelCallback()], limit_train_batches=1, limit_val_batches=0)
    assert torch.equal(module.model.network.backbone.model.bn1.running_mean, initial_mean) == frozen


@pytest.mark.parametrize("recipe", ["small", "paper"])
def test_embeddings_on_disk_train_alike(recipe, request, run, monkeypatch):
    overrides = [*request.getfixturevalue(recipe), "trainer.max_epochs=1", "trainer.precision=32"]
    in_memory = run("train", *overrides)
    monkeypatch.setattr(embeddings, "allocate_embeddings", lambda *shape: embeddings.DiskEmbeddings(*shape[:2]))
    on_disk = run("train", *overrides)
    assert (in_memory / "pseudo_labels.csv").read_text() == (on_disk / "pseudo_labels.csv").read_text()
    pd.testing.assert_frame_equal(*(pd.read_csv(item / "scores/all.csv") for item in (in_memory, on_disk)), atol=0.02)


def test_more_embeddings_than_the_disk_holds_are_refused():
    with pytest.raises(CrossfaceError, match="larger disk"):
        embeddings.allocate_embeddings(10**12, 21_952)
