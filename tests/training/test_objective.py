import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import crossface
from crossface.data import load_dataset
from crossface.training import PseudoLabelCallback, build_labeler
from crossface.training.losses.functions import CosFaceLoss, SoftmaxLoss

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*LeafSpec")  # Lightning's advice

ONE_STEP = {"limit_train_batches": 1, "limit_val_batches": 0, "enable_checkpointing": False}


def test_the_loss_is_the_weighted_sum(build_module, fit_module):
    losses = {
        "same": (CosFaceLoss(0.3), 2.0),
        "softmax": (SoftmaxLoss(), 0.5),
        "constant": (lambda batch: torch.ones(()), 3),
    }
    logged = fit_module(build_module(losses=losses), [PseudoLabelCallback()], **ONE_STEP).callback_metrics
    assert logged["train/softmax_loss"] < logged["train/same_loss"]
    torch.testing.assert_close(
        logged["train/step_loss"], 3 * logged["train/same_loss"] + logged["train/softmax_loss"] / 2 + 3
    )


def test_a_batch_has_the_maps_and_the_rows_of_its_images(faces, build_module, fit_module):
    dataset, batches = load_dataset("manifest", root=faces), []

    def record_batch(batch):
        with torch.no_grad():
            expected = module.network.attention(module.network.extract_features(batch.images))
        torch.testing.assert_close(batch.maps[0], F.normalize(expected, dim=(1, 2, 3)))
        batches.append(batch)
        return batch.maps[-1].mean()

    module = build_module(loss=record_batch, optimizer={"weight_decay": 0})
    initial_weight = module.network.region_backbones[0].model.conv_stem.weight.clone()
    fit_module(module, [PseudoLabelCallback(build_labeler(dataset, "supervised"))], **ONE_STEP)
    (batch,), rows = batches, dataset.table.iloc[batches[0].rows]
    assert len(batch.maps) == 3 and "subject" not in batch.table and batch.table["path"].equals(rows["path"])
    np.testing.assert_array_equal(batch.labels, rows["subject"].str[-4:].astype(int))
    np.testing.assert_array_equal(batch.spectra == 0, rows["spectrum"] == "visible")
    assert not torch.equal(module.network.region_backbones[0].model.conv_stem.weight, initial_weight)


@pytest.mark.usefixtures("documented_plugins")
def test_a_further_loss_is_configured_trained_and_resumed(run, tiny):
    @crossface.register("loss", "target")
    class TargetLoss(nn.Module):
        def __init__(self, start):
            super().__init__()
            self.target = nn.Parameter(torch.tensor(start))

        def forward(self, batch):
            return (batch.maps[0].mean() - self.target) ** 2

    losses = "+losses.symmetry.weight=0.1", "+losses.own={name:target,start:1.0}", "+losses.triplet.margin=0.1"
    overrides = *tiny, *losses, "trainer.limit_val_batches=0", "trainer.limit_train_batches=1"
    file = run("train", *overrides) / "checkpoints/last.ckpt"
    first_value = torch.load(file)["state_dict"]["objective.loss_modules.0.target"]
    run("train", f"resume={file.parents[1]}", "trainer.max_epochs=2", "trainer.limit_train_batches=1")
    assert torch.load(file)["state_dict"]["objective.loss_modules.0.target"] < first_value < 1


@pytest.mark.parametrize(
    ("override", "message"),
    [("+losses.triplet.weight=-1", "losses.triplet.weight"), ("+losses.nope.weight=1", "no loss named 'nope'")],
)
def test_an_invalid_entry_is_refused(override, message, refusal, tiny):
    assert message in refusal("train", *tiny, override)
