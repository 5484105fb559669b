import shutil
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback
from torch import nn

import crossface
from crossface.errors import CrossfaceError
from crossface.recognition.model import compute_fingerprint

CROPS = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
QUICK = ["logger=none", "report.enabled=false", "trainer.accelerator=cpu", "evaluation.before_training=false"]


@pytest.fixture(scope="module")
def frozen(run, trained):
    overrides = ["trainer.max_epochs=1", "optimizer.images_per_identity=4"]
    return run("train", f"weights={trained}", "freeze_visible=true", *overrides, *QUICK)


def test_only_the_infrared_templates_change(trained, frozen):
    initial, model = crossface.load(trained, "cpu"), crossface.load(frozen, "cpu")
    np.testing.assert_array_equal(model.embed_crops(CROPS, "visible"), initial.embed_crops(CROPS, "visible"))
    assert not np.array_equal(model.embed_crops(CROPS, "thermal"), initial.embed_crops(CROPS, "thermal"))
    assert compute_fingerprint(model.select_spectrum("visible")) == compute_fingerprint(initial)
    recentered = model.recenter({"thermal": model.embed_uncentered(CROPS, "thermal").mean(0)})
    np.testing.assert_array_equal(recentered.embed_crops(CROPS, "visible"), initial.embed_crops(CROPS, "visible"))


def test_visible_gallery_is_searched_with_the_new_model(trained, frozen, faces, command, tmp_path):
    initial, model, file = crossface.load(trained, "cpu"), crossface.load(frozen, "cpu"), tmp_path / "people.db"
    subjects, probe = [f"test000{index}" for index in range(3)], faces / "test0000/thermal000.png"
    photos = [faces / subject / "visible000.png" for subject in subjects]
    crossface.open_gallery(file, initial).enroll(photos[:2], subjects[:2], "visible")
    gallery, reference = crossface.open_gallery(file, model), crossface.open_gallery(tmp_path / "new.db", model)
    gallery.enroll(photos[2:], subjects[2:], "visible")
    reference.enroll(photos, subjects, "visible")

    scores = [item.score for item in reference.identify(probe, "thermal")[0]]
    assert [item.score for item in gallery.identify(probe, "thermal")[0]] == pytest.approx(scores, abs=1e-5)
    assert gallery.model.impostor_distributions == model.impostor_distributions != initial.impostor_distributions
    (line,) = command("identify", file, probe, "--spectrum", "thermal", "--cropped", "--weights", frozen, "--json")
    assert [item["score"] for item in line["candidates"]] == pytest.approx(scores, abs=1e-4)

    with pytest.raises(CrossfaceError, match="cannot enroll thermal"):
        gallery.enroll([probe], subjects[:1], "thermal")
    arguments = "--spectrum", "thermal", "--cropped", "--weights", frozen
    command("enroll", file, probe, "--subject", "new", *arguments, refused="cannot enroll thermal")
    original = crossface.open_gallery(file, device="cpu")
    assert compute_fingerprint(original.model) == compute_fingerprint(initial)
    original.enroll([probe], subjects[:1], "thermal")
    for search in (lambda: gallery.identify(probe, "thermal"), lambda: crossface.open_gallery(file, model)):
        with pytest.raises(CrossfaceError, match="holds thermal templates of another model"):
            search()


def test_conflicting_overrides_are_refused(refusal, trained, frozen):
    assert "freeze_visible=true" in refusal("train", f"weights={frozen}", *QUICK)
    assert "do nothing" in refusal("train", f"weights={trained}", "freeze_visible=true", "template.level=false")
    assert "attention=none" in refusal("train", "backbone=arcface", "freeze_visible=true", "attention=mpa")


class Interruption(Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        if trainer.current_epoch == 1:
            raise KeyboardInterrupt


@pytest.mark.skipif(not find_spec("onnxruntime"), reason="needs the onnx extra")
@pytest.mark.filterwarnings("ignore:.*legacy TorchScript")
def test_recognizer_learns_infrared_resumes_and_exports(faces, run, command, tmp_path):
    import onnxruntime

    torch.manual_seed(0)
    recognizer = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.PReLU(8), nn.Flatten(), nn.Linear(8 * 16, 32))
    torch.onnx.export(recognizer, (torch.zeros(1, 3, 32, 32),), tmp_path / "r.onnx", dynamo=False)
    root = shutil.copytree(faces, tmp_path / "faces")
    table = pd.read_csv(root / "manifest.csv", dtype=str)  # one subject has no visible image, and one no thermal image
    is_removed = (table["subject"] + table["spectrum"]).isin(["train0001visible", "train0002thermal"])
    table[~is_removed].to_csv(root / "manifest.csv", index=False)
    overrides = ["data=manifest", f"data.root={root}", "backbone=adaface", f"backbone.weights={tmp_path / 'r.onnx'}"]
    overrides += ["freeze_visible=true", "mode=supervised", "crop.size=32", "trainer.max_epochs=2", *QUICK]
    config = crossface.load_config([*overrides, "optimizer.lr=0.005"])
    result = crossface.train(config, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        crossface.train(config, tmp_path / "resumed", [Interruption()])
    run("train", f"resume={tmp_path / 'resumed'}", directory=tmp_path / "resumed")

    model = crossface.load(tmp_path / "resumed", "cpu")
    assert compute_fingerprint(model) == compute_fingerprint(result.model)
    assert result.epochs[1]["loss"] < result.epochs[0]["loss"]
    expected = F.normalize(recognizer(torch.tensor(CROPS).permute(0, 3, 1, 2).flip(1) / 127.5 - 1)).detach().numpy()
    np.testing.assert_allclose(model.embed_crops(CROPS, "visible"), expected, atol=1e-5)
    assert np.abs(model.embed_crops(CROPS, "thermal") - expected).max() > 0.01

    command("export", tmp_path / "resumed", "--onnx", tmp_path / "model.onnx")
    outputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["visible", "thermal"], {"crops": CROPS})
    np.testing.assert_allclose(outputs, [expected, model.embed_crops(CROPS, "thermal")], atol=1e-4)
