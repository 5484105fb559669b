"""`stored/` has a run or a gallery of synthetic faces in each format, with the scores that its release gave."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import crossface
from crossface.data.readers.demo import read_demo

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(params=["format_1", "format_2", "format_4_network", "format_5", "format_6"])
def old(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / "old")


def assert_scores(directory, expected, tolerance):
    pd.testing.assert_frame_equal(pd.read_csv(directory / "scores/all.csv"), pd.read_csv(expected), atol=tolerance)


def test_its_model_gives_the_same_scores(old, run):
    assert_scores(run("evaluate", f"weights={old}", "logger=none"), old / "scores_after_1_epoch.csv", 1e-5)


def test_it_resumes_under_its_own_recipe(old, run):
    run("train", f"resume={old}", "trainer.max_epochs=2", "trainer.precision=32", "trainer.accelerator=cpu")
    assert_scores(old, old / "scores_after_2_epochs.csv", 1e-3)


@pytest.mark.parametrize("stored", [STORED / "format_1", STORED / "format_5", STORED / "format_6"])
def test_the_default_recipe_can_start_from_it(stored, run, tiny, results):
    overrides = [override for override in tiny if not override.startswith(("crop.", "backbone."))]
    assert results(run("train", *overrides, f"weights={stored}", "mode=supervised"))["status"] == "finished"


@pytest.mark.parametrize("stored", [STORED / "format_4_network", STORED / "format_5", STORED / "format_6"])
def test_a_network_gives_the_same_thresholds(stored):
    model, expected = crossface.load(stored), json.loads((stored / "thresholds.json").read_text())
    assert {far: model.threshold(float(far)).score for far in expected} == pytest.approx(expected)


@pytest.mark.parametrize("stored", [STORED / "format_3", STORED / "format_4"])
def test_a_cascade_gives_the_same_scores(run, stored):
    assert_scores(run("evaluate", f"weights={stored}", "logger=none"), stored / "scores.csv", 1e-4)


def test_a_gallery_gives_the_same_answers_and_takes_more_people(command, tmp_path):
    gallery = shutil.copy(STORED / "gallery_1/people.db", tmp_path)
    faces = read_demo(train_people=4, val_people=30, test_people=3, frames=3, image_size=64, seed=0).root
    lines = command("identify", gallery, "--spectrum", "thermal", faces, "--split", "test", "--far", 0.2, "--json")
    expected = map(json.loads, (STORED / "gallery_1/identify.jsonl").read_text().splitlines())
    tables = (pd.json_normalize([*item], "candidates", ["probe", "match"]) for item in (lines, expected))
    pd.testing.assert_frame_equal(*tables, atol=1e-4)
    enrol = "enroll", gallery, "--weights", STORED / "format_4", "--spectrum", "visible", faces, "--json", "--split"
    assert [command(*enrol, split)[0]["people"] for split in ("test", "train")] == [3, 7]


@pytest.mark.parametrize("model", ["format_7", "format_8"])  # one model, saved in both
def test_stored_templates_get_the_same_scores_and_thresholds(model):
    probes, references = (crossface.Templates.load(*(STORED / f"templates_{number}").iterdir()) for number in (2, 1))
    result = crossface.load(STORED / model).verify(probes, references, 0.2)
    for name, expected in json.loads((STORED / "format_7/verification.json").read_text()).items():
        np.testing.assert_allclose(getattr(result, name), expected, atol=1e-4)
    results = crossface.open_gallery(STORED / "gallery_2/people.db").search_with_thresholds(probes, top=1, far=0.3)
    expected = json.loads((STORED / "gallery_2/search.json").read_text())
    for ((best,), threshold), row in zip(results, expected, strict=True):
        assert [best.subject, best.score, threshold.score] == pytest.approx(row, abs=1e-4)
    assert crossface.load(STORED / "format_6").verify(probes, references, 0.2).decided.mean() > 0.5
