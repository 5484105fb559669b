"""The training code of a GPU, run on the CPU. `tests/test_cuda.py` has the tests that need a GPU."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch

from crossface.defaults import resolve_section
from crossface.runtime import hardware
from crossface.training import CrossSpectralModule, build_model, embeddings, graphed_network
from crossface.training.device_storage import CROP_MEMORY_FRACTION, DeviceCropCache
from crossface.training.graphed_network import GraphedNetwork, can_capture
from crossface.training.optimization import OptimizerConfig, build_optimizer

CPU = torch.device("cpu")


@pytest.fixture
def uncaptured_graphs(monkeypatch):
    """Replaces each graph's replay by a call of the function that it would have recorded, and lists those."""
    captured = []
    monkeypatch.setattr(graphed_network, "capture_graphs", lambda *functions: captured.extend(functions) or functions)
    return captured


@pytest.fixture(scope="module")
def network():
    return build_model({"family": "timm", "name": "efficientnet_b0.ra_in1k", "stage": 2}, crop={"size": 32}).network


def test_device_storage_and_graphs_train_the_same_model(run, tiny, uncaptured_graphs, monkeypatch):
    overrides = [*tiny, "optimizer.batch_size=8", "trainer.precision=32", "trainer.limit_val_batches=0"]
    expected = run("train", *overrides)
    monkeypatch.setattr(hardware, "get_free_device_memory", lambda device: 2**40)
    monkeypatch.setattr(CrossSpectralModule, "_can_use_graphs", lambda module: module.cuda_graphs)
    actual = run("train", *overrides, "+trainer.cuda_graphs=true")
    assert len(uncaptured_graphs) == 2
    assert (actual / "pseudo_labels.csv").read_text() == (expected / "pseudo_labels.csv").read_text()
    pd.testing.assert_frame_equal(*(pd.read_csv(item / "scores/all.csv") for item in (actual, expected)), atol=0.02)


def test_gradients_accumulate_over_a_full_and_a_short_batch(network, uncaptured_graphs):
    generator, graphed_copy, eager_copy = torch.Generator().manual_seed(0), deepcopy(network), deepcopy(network)
    graphed = GraphedNetwork(graphed_copy, torch.zeros(3, 3, 32, 32))
    for batch_size in (3, 2):
        images = torch.rand(batch_size, 3, 32, 32, generator=generator)
        targets = torch.randn(batch_size, network.output_size, generator=generator)
        graphed(images).backward(targets)
        eager_copy(images).backward(targets)
    actual, expected = (
        torch.cat([parameter.grad.flatten() for parameter in item.parameters()]) for item in (graphed_copy, eager_copy)
    )
    assert (actual - expected).norm() < 1e-3 * expected.norm()
    assert not graphed.accepts_images(torch.zeros(4, 3, 32, 32))
    assert graphed.matches_parameters()
    graphed_copy.attention.requires_grad_(False)
    assert not graphed.matches_parameters()


class UserAttention(torch.nn.Identity):
    pass


@pytest.mark.parametrize(
    "modify",
    [
        lambda network: network.train(),
        lambda network: network.requires_grad_(False),
        lambda network: network.attention.register_forward_hook(print),
        lambda network: setattr(network, "attention", UserAttention()),
    ],
    ids=["live_batch_norm", "frozen", "hook", "plugin"],
)
def test_network_that_a_graph_would_change_is_not_captured(network, modify):
    network = deepcopy(network)
    assert can_capture(network)
    modify(network)
    assert not can_capture(network)


def test_crop_cache_stays_within_its_memory(monkeypatch):
    crops = np.arange(6 * 12, dtype=np.uint8).reshape(6, 2, 2, 3)
    monkeypatch.setattr(hardware, "get_free_device_memory", lambda device: crops[:5].nbytes / CROP_MEMORY_FRACTION)
    cache = DeviceCropCache(crops, CPU)
    for _ in range(2):
        batches = [cache[rows] for rows in np.arange(6).reshape(3, 2)]
        assert [isinstance(batch, torch.Tensor) for batch in batches] == [True, True, False]
        np.testing.assert_array_equal(np.concatenate(list(map(np.asarray, batches))), crops)


def test_large_embeddings_are_float16_on_a_device_with_enough_memory(monkeypatch):
    row_count = embeddings.MAX_MEMORY_BYTES // 40 + 1  # of 10 float32 values; only the first rows are ever written
    monkeypatch.setattr(hardware, "get_free_device_memory", lambda device: 1000)
    assert isinstance(embeddings.allocate_embeddings(row_count, 10, CPU), embeddings.DiskEmbeddings)
    monkeypatch.setattr(hardware, "get_free_device_memory", lambda device: 2**40)
    stored, values = embeddings.allocate_embeddings(row_count, 10, CPU), torch.arange(100.0).view(10, 10) / 7
    stored[0:10] = values
    assert stored.matrix.dtype == torch.float16
    assert torch.equal(stored[np.array([3, 1])], values[[3, 1]].half().float())


def test_fused_adamw_takes_the_steps_of_the_unfused_one(network):
    config, images, results = resolve_section(OptimizerConfig, "optimizer", None), torch.rand(2, 3, 32, 32), []
    for fused in (False, True):
        optimizer = build_optimizer((copy := deepcopy(network)).parameters(), config, fused=fused)
        assert bool(optimizer.defaults["fused"]) == fused
        copy(images)[:, ::2].sum().backward()
        optimizer.step()
        results.append(list(copy.parameters()))
    torch.testing.assert_close(*results)
    assert not build_optimizer(network.parameters(), config.model_copy(update={"foreach": True}), fused=True).defaults[
        "fused"
    ]
