import shutil

import numpy as np
import pandas as pd
import pytest

import crossface
from crossface.cohort import compute_cohort_scales
from crossface.config.overrides import get_override_paths
from crossface.data.cache.crops import cache_crops
from crossface.data.readers.manifest import read_manifest
from crossface.evaluation.protocols import embed_rows


@pytest.fixture(scope="module")
def other(run, subspaces):
    return run("train", *subspaces, "crop.width=50")


def read_score_column(directory):
    return pd.read_csv(directory / "scores" / "all.csv")["score"]


def test_the_scores_are_summed_on_one_scale(trained, other, run):
    fused = run(
        "evaluate", f"weights=[{trained},{other}]", "evaluation.shares=[3,1]", "logger=none", "report.enabled=true"
    )
    ours, theirs = (
        read_score_column(item) / compute_cohort_scales(crossface.load(item).mean_cohort_spread) ** 2
        for item in (trained, other)
    )
    np.testing.assert_allclose(read_score_column(fused), 0.75 * ours + 0.25 * theirs, atol=1e-5)
    assert "Model 2" in (fused / "report.html").read_text()


def test_python_fuses_as_evaluation_does(trained, other, run, own_faces):
    table = pd.read_csv(own_faces / "manifest.csv")[["path", "spectrum", "subject", "split"]]
    table.to_csv(own_faces / "manifest.csv", index=False)
    fused = run("evaluate", f"weights=[{trained},{other}]", f"data.root={own_faces}", "logger=none")
    pair, model = pd.read_csv(fused / "scores" / "all.csv").iloc[7], crossface.load([trained, other])
    probe = model.embed([own_faces / pair["probe_key"]], "thermal")
    assert probe.shape == (1, model.template_size)
    score = model.compare(probe, model.embed([own_faces / pair["bio_ref_key"]], "visible"))
    assert score.item() == pytest.approx(pair["score"], abs=1e-5)
    assert model.gains == crossface.load([trained, other], shares=[2, 2]).gains


def test_the_scale_is_what_a_usual_training_face_scores_against_itself(trained, other, faces):
    dataset = read_manifest(faces)
    rows = dataset.get_split_rows("train")
    for model in map(crossface.load, (trained, other)):
        templates = embed_rows(model, dataset, cache_crops(dataset, rows, model.crop), rows, "")
        assert np.mean(np.square(templates).sum(1) ** -2 - 1) == pytest.approx(model.mean_cohort_spread, rel=0.05)


def test_no_path_of_a_list_reaches_wandb(trained, other, run, tmp_path):
    secret = shutil.copytree(other, tmp_path / "Léa's run (2)")
    directory = run("evaluate", f"weights=[{trained}, {secret}]")
    (log,) = directory.glob("wandb/offline-run-*/*.wandb")
    assert b"mpa+cascade" in log.read_bytes() and b"s run (2)" not in log.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "paths"),
    [
        (["weights=[a,b c]"], ["a", "b c"]),
        (["weights=['a,1', \"b]\",c[2]/d]"], ["a,1", "b]", "c[2]/d"]),
        (["-m", "weights=[a,b],c,[d,e]"], ["a", "b", "c", "d", "e"]),
        (["weights=run [a=1, b]"], ["run [a=1, b]"]),
        (["weights=[old] run"], ["[old] run"]),
        (["weights=[exists]"], ["[exists]"]),
    ],
)
def test_a_list_is_told_from_a_path_with_brackets(arguments, paths, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "[exists]").mkdir()
    assert list(map(str, get_override_paths(arguments, "weights"))) == paths


def test_mistakes_are_named(trained, other, refusal, small):
    both = f"weights=[{trained},{other}]"
    assert "one number for each run" in refusal("evaluate", both, "evaluation.shares=[1]")
    assert "greater than 0" in refusal("evaluate", both, "evaluation.shares=[1,0]")
    assert "Training takes one run" in refusal("train", *small, both)
    assert "There is no" in refusal("evaluate", f"weights=[{trained},absent]")
    assert "Say which model" in refusal("evaluate", "weights=[]")
    with pytest.raises(crossface.CrossfaceError, match="one positive share for each model"):
        crossface.load([trained, other], shares=[1])
