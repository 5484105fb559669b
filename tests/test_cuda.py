"""Tests that need a CUDA GPU. Run them with `pytest -m cuda`."""

import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback, Trainer

import crossface
from crossface.clustering.dbscan import run_dbscan
from crossface.data import load_dataset
from crossface.training import CrossSpectralDataModule, CrossSpectralModule, PseudoLabelCallback, build_model
from crossface.training.graphed_network import CudaGraphCallback, GraphedNetwork

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]

CUDA = ["trainer.max_epochs=2", "trainer.accelerator=cuda", "+trainer.cuda_graphs=true"]


def read_epochs(directory):
    return json.loads((directory / "results.json").read_text())["epochs"]


@pytest.fixture(scope="module")
def cuda_run(run, small):
    return run("train", *small, *CUDA, "trainer.precision=32")


def test_training_agrees_with_the_cpu(run, small, cuda_run):
    expected = read_epochs(run("train", *small, "trainer.max_epochs=2", "trainer.precision=32"))
    for epoch, expected_epoch in zip(read_epochs(cuda_run), expected, strict=True):
        assert epoch["clusters"] == expected_epoch["clusters"]
        assert epoch["loss"] == pytest.approx(expected_epoch["loss"], rel=0.05, abs=0.01)


def test_templates_agree_with_the_cpu(cuda_run):
    crops = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8).repeat(4, 1).repeat(4, 2)
    actual, expected = (crossface.load(cuda_run, device).embed_crops(crops, "thermal") for device in ("cuda", "cpu"))
    assert F.cosine_similarity(torch.tensor(actual), torch.tensor(expected)).min() > 0.999


@pytest.mark.parametrize(
    "overrides",
    [
        ["recipe=paper", "clustering.min_samples=2", "clustering.eps=0.5", "model.template_size=null"],
        ["trainer.precision=16-mixed", "trainer.accumulate_grad_batches=2", "loss=triplet"],
        ["trainer.gradient_clip_val=1", "optimizer.freeze_batch_norm=false", "matcher=vote"],
        ["weights={run}"],
        ["weights={run}", "freeze_visible=true"],
    ],
    ids=["paper", "float16", "eager", "fine_tuning", "freeze_visible"],
)
def test_variant_trains(run, small, cuda_run, overrides):
    overrides = [override.format(run=cuda_run) for override in overrides]
    if "freeze_visible=true" in overrides:  # which keeps the template, and so refuses its size
        small = [override for override in small if not override.startswith("model.template_size")]
    epochs = read_epochs(run("train", *small, *CUDA, "evaluation.reject_collapse=false", *overrides))
    assert len(epochs) == 2
    assert np.isfinite([epoch["loss"] for epoch in epochs]).all()


@pytest.mark.parametrize("accelerator", ["cuda", "cpu"])
def test_run_resumes(run, cuda_run, tmp_path, accelerator):
    directory = shutil.copytree(cuda_run, tmp_path / "run")
    run(
        "train",
        f"resume={directory}",
        "trainer.max_epochs=3",
        f"trainer.accelerator={accelerator}",
        directory=directory,
    )
    assert [epoch["epoch"] for epoch in read_epochs(directory)] == [1, 2, 3]


def test_graphs_give_the_eager_gradients(cuda_run):
    network = crossface.load(cuda_run, "cuda").network
    torch.manual_seed(0)
    graphed = GraphedNetwork(network, torch.rand(8, 3, 32, 32, device="cuda"))
    for batch_size in (8, 5):
        images, targets = torch.rand(batch_size, 3, 32, 32).cuda(), torch.randn(batch_size, network.output_size).cuda()
        actual, expected = (
            torch.cat([part.flatten() for part in torch.autograd.grad(function(images), graphed.parameters, targets)])
            for function in (graphed, network)
        )
        assert (actual - expected).norm() < 0.02 * expected.norm()  # convolutions use TF32
        with torch.no_grad():
            for parameter in network.parameters():
                parameter.mul_(0.98)


class SynchronizationGuard(Callback):
    """Makes a host synchronization an error, in every step but an epoch's first and last."""

    guarded_step_count = 0

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if batch_idx and not trainer.is_last_batch:
            torch.cuda.set_sync_debug_mode("error")
            self.guarded_step_count += 1
            assert pl_module._graphed_network is not None
        else:
            torch.cuda.set_sync_debug_mode("default")


def test_training_step_does_not_synchronize(faces):
    optimizer, guard = {"batch_size": 8}, SynchronizationGuard()
    module = CrossSpectralModule(
        build_model(), optimizer=optimizer, augment={"grey": 0.5, "shift": 0.1, "occlusion": 0.5}
    )
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "limit_val_batches": 0}
    trainer = Trainer(
        max_epochs=1,
        devices=1,
        precision="bf16-mixed",
        callbacks=[PseudoLabelCallback(), CudaGraphCallback(), guard],
        **options,
    )
    try:
        trainer.fit(module, datamodule=CrossSpectralDataModule(load_dataset("manifest", root=faces), optimizer))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert guard.guarded_step_count > 2


@pytest.mark.parametrize("dimension_count", [256, 4096])
def test_dbscan_agrees_with_the_cpu(dimension_count):
    torch.manual_seed(0)
    noise = torch.randn(3000, dimension_count) * (0.6 + torch.rand(3000, 1))
    points = F.normalize(torch.randn(100, dimension_count).repeat(30, 1) + noise)
    expected = run_dbscan(points, 0.5, 4)[0]
    assert 0 < np.mean(expected < 0) < 0.5
    assert np.mean(run_dbscan(points.cuda(), 0.5, 4)[0] == expected) > 0.999
