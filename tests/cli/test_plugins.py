import sys

import pytest
import torch

import crossface
from crossface import plugins

MODULE = """
from pathlib import Path

import pandas as pd
import torch
from sklearn.cluster import KMeans
from torch import nn

import crossface
from crossface.data import Dataset


@crossface.register("attention", "channel_gate")
class ChannelGate(nn.Module):
    def __init__(self, channels, start=0.0):
        super().__init__()
        self.logits = nn.Parameter(torch.full((channels, 1, 1), start))

    def forward(self, features):
        return features * self.logits.sigmoid()


@crossface.register("backbone", "patches")
def patches(image_size, weights):
    return nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.Dropout(0.1))


@crossface.register("clusterer", "kmeans")
def kmeans(count):
    return KMeans(count, random_state=0)


@crossface.register("matcher", "in_order")
def in_order(visible, infrared, link_count):
    return range(link_count), range(link_count)


@crossface.register("loss", "constant")
def constant(value):
    return lambda embeddings, labels, centroids, temperature: 0 * embeddings.sum() + value


@crossface.register("loss", "learned_scale")
class LearnedScaleLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(()))
        self.register_buffer("spectrum_counts", torch.zeros(2))

    def forward(self, embeddings, labels, centroids, temperature, spectra):
        self.spectrum_counts += spectra.bincount(minlength=2)
        return nn.functional.cross_entropy(embeddings @ centroids.T * self.log_scale.exp() / temperature, labels)


@crossface.register("reader", "bare")
def bare(root):
    table = pd.read_csv(Path(root) / "manifest.csv")
    return Dataset(Path(root), table[["path", "spectrum", "subject", "split"]])
"""


@pytest.fixture
def unload_plugins(tmp_path, monkeypatch):
    """Puts the module on the path. Calling it undoes its import, as in a new process."""

    def unload_plugins():
        sys.modules.pop("my_parts", None)
        for factories in plugins._factories.values():
            for name in [name for name, factory in factories.items() if factory.__module__ == "my_parts"]:
                del factories[name]

    (tmp_path / "my_parts.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield unload_plugins
    unload_plugins()


def test_a_users_attention_trains_saves_and_reloads(unload_plugins, run, tiny, scores, tmp_path):
    directory = run("train", *tiny, "plugins=[my_parts]", "attention=channel_gate", "+attention.start=2.0")
    unload_plugins()
    with pytest.raises(crossface.CrossfaceError, match="no attention named 'channel_gate'"):
        crossface.load(directory)
    assert scores(run("evaluate", f"weights={directory}", "plugins=[my_parts]", "logger=none")) == scores(directory)
    assert 0 < (crossface.load(directory).network.attention.logits - 2).abs().max() < 0.1


def test_an_entry_point_needs_no_import(unload_plugins, run, tiny, tmp_path):
    package = tmp_path / "my_parts-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: my-parts\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[crossface.attention]\ninstalled_gate = my_parts:ChannelGate\n")
    directory = run("train", *tiny, "attention=installed_gate", "trainer.max_epochs=0")
    assert type(crossface.load(directory).network.attention).__name__ == "ChannelGate"


def test_a_plug_ins_own_error_is_not_taken_for_a_damaged_file(tiny_trained, monkeypatch):
    monkeypatch.setitem(plugins._factories["attention"], "mpa", lambda channels, parts: {}["its own"])
    with pytest.raises(KeyError, match="its own"):
        crossface.load(tiny_trained)


def test_a_users_backbone_and_reader(unload_plugins, run, tiny, results):
    overrides = [override for override in tiny if not override.startswith("backbone.")]
    directory = run("train", *overrides, "plugins=[my_parts]", "backbone=patches", "data=bare", "mode=supervised")
    assert crossface.load(directory).network.output_size == 2 * 4 * 4 * 8  # the whole crop's map and the face's
    assert list(results(directory)["protocols"]) == ["all"]


def test_a_users_clusterer_matcher_and_loss(unload_plugins, run, refusal, tiny, results):
    parts = (
        "plugins=[my_parts] clusterer=kmeans +clusterer.count=5 matcher=in_order +matcher.link_count=3 loss=constant"
    )
    parts = [*tiny, *parts.split(), "+loss.value=7"]
    directory = run("train", *parts)
    epoch = results(directory)["epochs"][-1]
    assert (epoch["clusters_found"], epoch["links"], epoch["loss"]) == ({"thermal": 5, "visible": 5}, 3, 7)
    assert "clustering.eps=null" in refusal("train", *parts, "clustering.eps=0.5")
    unload_plugins()
    assert crossface.load(directory).template_size == 128


def test_a_losss_parameters_train_and_resume_and_it_sees_the_spectra(unload_plugins, run, tiny, results):
    overrides = "plugins=[my_parts]", "loss=learned_scale", "optimizer.schedule=constant"
    directory = run("train", *tiny, *overrides)

    def read_state(name):
        state = torch.load(directory / "checkpoints/last.ckpt")["state_dict"]
        (value,) = (value for key, value in state.items() if key.endswith(f".{name}"))
        return value

    first_scale = read_state("log_scale")
    run("train", f"resume={directory}", "trainer.max_epochs=2")
    assert 0 != first_scale != read_state("log_scale")
    image_count = sum(epoch["images_used"] for epoch in results(directory)["epochs"])
    counts = read_state("spectrum_counts") / 3  # the loss is called for each of the three maps
    assert counts.sum() == pytest.approx(image_count) and counts.min() > image_count / 3


def test_an_augmentation_and_a_sampler_that_a_notebook_registers(run, refusal, tiny, scores, tiny_trained, monkeypatch):
    for kind in ("augmentation", "sampler"):
        monkeypatch.setitem(plugins._factories, kind, {})
    batch_sizes = []

    @crossface.register("augmentation", "invert")
    def build_inversion():
        return lambda images: batch_sizes.append(len(images)) or 1 - images

    @crossface.register("sampler", "first_thermal")
    def build_sampler(count, offset=0):
        return lambda labels, spectra, rng: offset + (spectra == "thermal").nonzero()[0][:count]

    overrides = [*tiny, "trainer.max_epochs=2", "augmentation=invert", "sampler=first_thermal", "+sampler.count=7"]
    assert scores(run("train", *overrides)) != scores(tiny_trained) and batch_sizes == [7, 7]
    assert "The sampler must return" in refusal("train", *overrides, "+sampler.offset=1000")
    assert "(with augmentation=)" in refusal("train", *overrides, "augment.gamma=0")
