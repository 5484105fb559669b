import numpy as np
import pandas as pd
import pytest
import torch

import crossface
from crossface.data.readers.demo import DemoConfig, write_demo
from crossface.errors import CrossfaceError
from crossface.training import build_model


@pytest.fixture(scope="module")
def overrides(small, tmp_path_factory):
    """Turned heads with no clips, so that only `clustering.join_views` can put a subject's views together."""
    directory = tmp_path_factory.mktemp("views")
    counts = {"train_people": 16, "val_people": 4, "test_people": 12}
    write_demo(directory, DemoConfig(**counts, frames=6, image_size=64, seed=0, max_yaw=45, hair_change=0))
    pd.read_csv(directory / "manifest.csv").drop(columns="clip").to_csv(directory / "manifest.csv", index=False)
    return *small, f"data.root={directory}", "model.template_size=auto"


@pytest.fixture(scope="module")
def default_run(run, overrides):
    return run("train", *overrides)


def test_the_default_joins_views_and_matches_turned_heads(default_run, run, overrides, results):
    default, frontal = results(default_run), results(run("train", *overrides, "recipe=frontal"))
    assert 12 <= default["epochs"][0]["clusters"] <= 20
    assert default["epochs"][0]["purity"] > 0.8
    assert default["protocols"]["pose"]["eer"] < 0.5 * frontal["protocols"]["pose"]["eer"]


def test_the_default_model_reloads_with_its_scores(default_run, run, results):
    assert crossface.load(default_run).template_size == 512 + 1023 + 1022 + 4  # the first map is short
    evaluated = run("evaluate", f"weights={default_run}", "logger=none", "crop.size=32")
    assert results(evaluated)["protocols"] == results(default_run)["protocols"]


def test_fine_tuning_keeps_the_frontalizers(default_run, run, overrides, tiny_faces):
    tuned = run("train", *overrides, f"data.root={tiny_faces}", f"weights={default_run}")
    old, new = (crossface.load(directory).head for directory in (default_run, tuned))
    assert torch.equal(old.frontalizers[1].positions, new.frontalizers[1].positions)
    assert torch.equal(old.heads[1].projection.kept, new.heads[1].projection.kept)
    assert not torch.equal(old.heads[1].projection.mixing, new.heads[1].projection.mixing)


def test_the_default_model_is_calibrated_and_searched(default_run, faces, command, tmp_path):
    command("calibrate", "--weights", default_run, faces, "--out", calibrated := tmp_path / "calibrated")
    model, original = crossface.load(calibrated), crossface.load(default_run)
    assert model.impostor_distributions
    assert not torch.equal(model.head.means["thermal"], original.head.means["thermal"])
    photos, frames = (sorted(faces.glob(f"test*/{name}000.png")) for name in ("visible", "thermal"))
    gallery = crossface.open_gallery(tmp_path / "people.db", model)
    gallery.enroll(photos, [photo.parent.name for photo in photos], "visible")
    scores = model.compare(model.embed(frames, "thermal"), model.embed(photos, "visible"))
    best_scores = [candidates[0].score for candidates in gallery.identify(frames, "thermal")]
    assert best_scores == pytest.approx(scores.max(1).tolist(), abs=1e-5)


def test_each_window_has_its_own_backbone():
    window = {"span": 0.5, "center": 0.3, "backbone": {"name": "resnet10t", "stage": 2, "weights": None}}
    backbone = {"family": "timm", "name": "test_efficientnet", "stage": 3, "weights": None}
    regions = {"fine_map": True, "windows": {"brow": window, "whole": {"span": 1, "center": 0.5}}}
    model = build_model(backbone, crop={"size": 64}, regions=regions)
    assert [shape[0] for shape in model.network.map_shapes] == [4, 8, 8, 8]
    assert model.network.is_inner == [False, False, True, False]
    assert "test_efficientnet and resnet10t" in model.description
    crops = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
    crops[1, :36] = crops[0, :36]
    sizes = [int(np.prod(shape)) for shape in model.network.map_shapes]
    assert [np.allclose(*part, atol=1e-6) for part in model.compute_embeddings(crops).split(sizes, 1)] == [0, 0, 1, 0]


def test_a_window_must_lie_within_the_crop():
    with pytest.raises(CrossfaceError, match=r"regions\.windows\.face.*reaches beyond the crop"):
        build_model(regions={"windows": {"face": {"span": 0.8, "center": 0.8}}})
