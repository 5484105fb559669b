import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import nn

import crossface
from crossface import plugins

pytestmark = pytest.mark.usefixtures("documented_plugins")


@pytest.fixture
def untrained(small):
    return [*small, "freeze_network=true", "strict=false"]


def test_the_documented_head_is_stored_by_name_and_serves_every_command(run, small, faces, scores, results, tmp_path):
    directory = run("train", *small, "head=variance", "strict=false", "report.enabled=true")
    with safe_open(directory / "model.safetensors", "pt") as file:
        assert json.loads(file.metadata()["crossface"])["head"] == {"name": "variance", "options": {}}
    assert results(directory)["protocols"]["all"]["auc"] > 0.6
    assert scores(run("evaluate", f"weights={directory}", "logger=none")) == scores(directory)

    model, images = crossface.load(directory), sorted(faces.glob("test0000/thermal*"))
    templates = model.embed(images, "thermal")
    np.testing.assert_allclose(np.linalg.norm(templates, axis=1), 1, rtol=1e-5)
    crossface.open_gallery(tmp_path / "people.db", model).enroll(
        [faces / "test0000/visible000.png"], ["ann"], "visible"
    )
    assert crossface.open_gallery(tmp_path / "people.db").search(templates[:1])[0][0].subject == "ann"
    shifted = model.recenter({"thermal": model.head.means["thermal"] + 0.1})
    assert not np.allclose(shifted.embed(images, "thermal"), templates, atol=1e-3)

    del plugins._factories["head"]["variance"]
    with pytest.raises(crossface.CrossfaceError, match="no head named 'variance'"):
        crossface.load(directory)


def test_a_head_with_options_is_trained_by_gradients(run, untrained, results):
    @crossface.register("head", "learned")
    class LearnedHead(nn.Module):
        def __init__(self, size):
            super().__init__()
            self.linear = nn.Linear(2 * 4 * 4 * 40, size)

        def fit(self, maps, labels, spectra):
            optimizer = torch.optim.Adam(self.parameters(), 1e-3)
            for _ in range(20):
                optimizer.zero_grad()
                F.cross_entropy(self(maps, ""), labels).backward()
                optimizer.step()

        def forward(self, maps, spectrum):
            return self.linear(maps[0].flatten(1))

    directory = run("train", *untrained, "head=learned", "+head.size=16")
    assert crossface.load(directory).template_size == 16 and results(directory)["protocols"]["all"]["auc"] > 0.6


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda self, maps, _: maps[0].flatten(1) * self.scales, "changes when it is saved"),
        (lambda self, maps, _: maps[0], "finite (batch, size) tensor"),
    ],
)
def test_a_head_that_cannot_be_used_or_saved_is_refused(forward, message, refusal, tiny):
    class FaultyHead(nn.Module):
        def fit(self, maps, labels, spectra):
            self.scales = maps[0].flatten(1).std(0)

    FaultyHead.forward = forward
    crossface.register("head", "faulty")(FaultyHead)
    assert message in refusal("train", *tiny, "freeze_network=true", "strict=false", "head=faulty")
