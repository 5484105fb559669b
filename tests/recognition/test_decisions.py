"""On the default recipe, a stated false accept rate holds for ordinary pairs and for those that are unusual alike."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageFilter

import crossface
from crossface import CrossfaceError, Templates
from crossface.data.readers.demo import DemoConfig, write_demo
from crossface.data.samples import LANDMARKS
from crossface.data.synthetic.faces import SyntheticSubject
from crossface.data.synthetic.heads import Hairstyle, render_head

FAR = 0.05
STORED = Path(__file__).parents[1] / "stored"
SPECTRUM_PAIRS = [("thermal", "visible"), ("visible", "visible"), ("thermal", "thermal")]


def draw_sunglasses(image, points):
    for x, y in points[:2]:
        ImageDraw.Draw(image).ellipse([x - 6, y - 4, x + 6, y + 5], fill=int(np.min(image)))
    return image


def draw_mask(image, points):
    (x, top), bottom = points[2], points[3:, 1].mean() + 9
    ImageDraw.Draw(image).rounded_rectangle([x - 13, top - 3, x + 13, bottom], 5, fill=int(np.quantile(image, 0.9)))
    return image


def blur_image(image, points):
    pixels = np.asarray(image, float)
    scaled = Image.fromarray(((pixels - pixels.min()) / np.ptp(pixels) * 255).astype(np.uint8))
    return scaled.filter(ImageFilter.GaussianBlur(1.1))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    counts = {"train_people": 16, "val_people": 24, "test_people": 24}
    config = DemoConfig(**counts, frames=6, image_size=64, seed=1, max_yaw=45, hair_change=0.5)
    write_demo(directory := tmp_path_factory.mktemp("faces"), config)
    return directory


@pytest.fixture(scope="module")
def weights(run, small, directory):
    overrides = "crop.size=48", "trainer.limit_val_batches=0", "evaluation.split=val"
    return run("train", *small, f"data.root={directory}", *overrides)


@pytest.fixture(scope="module")
def model(weights):
    return crossface.load(weights)


@pytest.fixture(scope="module")
def table(directory):
    return pd.read_csv(directory / "manifest.csv").query("split == 'test'")


@pytest.fixture(scope="module")
def embed(model, directory, table):
    """Returns the templates of one image of each test subject, in the order of the subjects."""
    results = {}

    def embed(spectrum, condition="baseline", change=None):
        if (key := (spectrum, condition, change)) not in results:
            rows = table.query("spectrum == @spectrum and condition == @condition").drop_duplicates("subject")
            points = rows[LANDMARKS].to_numpy().reshape(-1, 5, 2)
            images = [directory / path for path in rows["path"]]
            if change:
                images = [Image.open(file).convert("L" if spectrum == "visible" else "I") for file in images]
                images = list(map(change, images, points, strict=True))
            results[key] = model.embed(images, spectrum, landmarks=points)
        return results[key]

    return embed


def get_impostor_mean(matrix):
    return matrix[~np.eye(len(matrix), dtype=bool)].mean()


@pytest.mark.parametrize("condition", ["baseline", "expression", "pose", "glasses", "hair"])
def test_ordinary_images_are_decided_at_the_stated_rate(model, embed, condition):
    result = model.verify(embed("thermal", condition), embed("visible"), FAR)
    assert result.decided.mean() > 0.9 and get_impostor_mean(result.accepted) < 2 * FAR
    assert result.accepted.diagonal().mean() > (0.7 if condition in ("baseline", "expression") else 0.15)
    assert np.array_equal(result.accepted, result.scores > result.thresholds)
    assert np.array_equal(result.reasons == "", result.decided)
    assert set(result.bases[result.decided]) == {model.threshold(FAR).basis}


@pytest.mark.parametrize("spectra", SPECTRUM_PAIRS)
@pytest.mark.parametrize("change", [draw_sunglasses, draw_mask, blur_image])
def test_strangers_who_are_unusual_alike_are_not_accepted(model, embed, spectra, change):
    result = model.verify(*(embed(spectrum, change=change) for spectrum in spectra), FAR)
    assert get_impostor_mean(result.scores > float(model.threshold(FAR, *spectra).score)) > 2 * FAR
    assert get_impostor_mean(result.accepted) <= 2 * FAR * get_impostor_mean(result.decided)


@pytest.mark.parametrize("condition", ["glasses", "hair", "pose"])
def test_strangers_of_one_condition_are_not_accepted(model, embed, condition):
    result = model.verify(embed("thermal", condition), embed("thermal", condition), FAR)
    assert get_impostor_mean(result.accepted) <= 2 * FAR * get_impostor_mean(result.decided)


def test_one_unusual_side_keeps_its_decisions(model, embed):
    result = model.verify(embed("thermal"), embed("visible", change=draw_sunglasses), FAR)
    assert result.decided.mean() > 0.9 and result.accepted.diagonal().mean() > 0.5


def test_a_pair_is_decided_alone_and_by_its_own_spectra(model, embed):
    mixed = np.concatenate([embed("thermal")[:4], embed("visible", change=draw_mask)[:4], embed("visible")[:4]])
    result = model.verify(mixed, mixed, FAR)
    for row, column in np.random.default_rng(0).integers(len(mixed), size=(20, 2)):
        single = model.verify(mixed[row], [mixed[column]], FAR)
        np.testing.assert_allclose(single.thresholds[0, 0], result.thresholds[row, column], atol=1e-5)


def test_stored_templates_are_decided_alike_in_another_process(weights, model, embed, directory, command, tmp_path):
    """That process also shows that inference needs no Hydra, Lightning or download."""
    arguments = "--weights", weights, "--spectrum", "thermal", directory, "--split", "test"
    command("embed", *arguments, "--out", file := tmp_path / "staff.npz")
    references, probes = Templates.load(file), embed("thermal", "expression")
    result = model.verify(probes, references, FAR)
    is_impostor = np.unique(references.subjects)[:, None] != references.subjects
    assert result.decided.mean() > 0.9 and result.accepted[is_impostor].mean() < 2 * FAR
    probes.save(tmp_path / "probes.mat")
    program = (
        "import gc, sys, crossface; before = gc.get_threshold(); files = map(crossface.Templates.load, sys.argv[2:]); "
        f"print(crossface.load(sys.argv[1]).verify(*files, {FAR}).accepted.sum()); "
        "assert not {'hydra', 'lightning'} & set(sys.modules) and gc.get_threshold() == before"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program, weights, tmp_path / "probes.mat", file],
        env=os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"},
    )
    assert int(output) == result.accepted.sum() > 0


def test_what_cannot_be_checked_gets_scores_and_no_decision(model, embed):
    probes, references = embed("thermal")[:3], embed("visible")[:3]
    (foreign_facts := references.facts.copy())["model"] = "another"
    (old_facts := references.facts.copy())["camera_features"] = np.nan
    (video_facts := references.facts.copy())["frame_count"] = 5
    for first, second, message in [
        (np.asarray(probes), references, "bare array"),
        (probes, references * 1, "bare array"),
        (probes, Templates(references, foreign_facts), "another model"),
        (Templates(references, old_facts), Templates(references, old_facts), "camera features"),
        (probes, Templates(references, video_facts), "visible videos"),
    ]:
        result = model.verify(first, second, FAR)
        assert np.array_equal(result.scores, model.compare(first, second))
        assert not (result.decided | result.accepted).any() and all(message in text for text in result.reasons.flat)
    assert model.verify(probes, Templates(references, old_facts), FAR).decided.all()
    assert model.verify(np.asarray(probes), references, threshold=-1).accepted.all()
    assert "too few" in model.verify(probes, references, 1e-4).reasons[0, 0]
    assert model.verify(probes[:0], references, FAR).accepted.shape == (0, 3)


@pytest.mark.parametrize("options", [{"far": 1}, {"far": "1%"}, {"threshold": np.nan}, {"far": 0.1, "threshold": 0}])
def test_invalid_rates_are_rejected(model, embed, options):
    with pytest.raises(CrossfaceError, match=r"far|threshold"):
        model.verify(embed("thermal"), embed("visible"), **options)


def test_a_score_alone_cannot_be_decided(model, embed):
    threshold, scores = model.threshold(FAR), model.compare(embed("thermal"), embed("visible"))
    for score in (scores, scores[0, 0], 0.5):
        for decide in (threshold.accepts, lambda score: score > threshold.score):
            with pytest.raises(CrossfaceError, match=r"model\.verify"):
                decide(score)
    assert f"{threshold.score:.4f}" in threshold.basis


@pytest.mark.parametrize("change", [None, draw_mask, blur_image])
def test_a_gallery_of_one_decides_as_a_pair_does(model, embed, tmp_path, change):
    probes, reference = embed("thermal", change=change), embed("visible", change=change)[:1]
    crossface.open_gallery(tmp_path / "people.db", model).add(reference, ["ann"])
    results = crossface.open_gallery(tmp_path / "people.db").search(probes, far=FAR)
    result = model.verify(probes, reference, FAR)
    assert [best.accepted for (best,) in results] == np.where(result.decided, result.accepted, None)[:, 0].tolist()


@pytest.mark.parametrize("change", [None, draw_sunglasses, draw_mask])
def test_a_gallery_holds_its_rate(model, embed, tmp_path, change):
    probes, references = embed("thermal", change=change), embed("visible", change=change)
    (gallery := crossface.open_gallery(tmp_path / "people.db", model)).add(references[:6], range(6))
    decisions = [best.accepted for best, *_ in gallery.search(probes, far=0.15)]
    assert decisions[6:].count(True) <= 0.3 * 18 and (change or decisions[:6].count(True) >= 4)


def test_a_gallery_refuses_or_leaves_undecided_what_it_cannot_check(model, embed, tmp_path, caplog):
    gallery, references = crossface.open_gallery(tmp_path / "a.db", model), embed("visible")
    (facts := references.facts.copy())["model"] = "another"
    for templates, spectrum, message in [
        (references, "thermal", "has visible rows"),
        (Templates(references, facts), None, "not from the model"),
        (np.asarray(references), None, "give its spectrum"),
    ]:
        with pytest.raises(CrossfaceError, match=message):
            gallery.add(templates, range(24), spectrum)
    gallery.add(references[:1], ["known"])
    gallery.add(np.asarray(references[1:2]), ["bare"], "visible")
    results = gallery.search(references[:2], far=0.1) + gallery.search(np.asarray(references[:1]), "visible", far=0.1)
    assert [(best.subject, best.accepted) for best, _ in results] == [("known", True), ("bare", None), ("known", None)]
    assert caplog.text.count("bare array") == 1


def test_a_gallery_of_format_1_keeps_its_videos_when_it_is_migrated(tmp_path):
    file = shutil.copy(STORED / "gallery_1/people.db", tmp_path)
    with closing(sqlite3.connect(file)) as database, database:
        bits = np.frombuffer(
            database.execute("SELECT template FROM templates WHERE id = 1").fetchone()[0], "<u4"
        ).copy()
        bits[:16] = bits[:16] & ~np.uint32(15) | np.uint32([11, 2, 7, 13, 4, 9, 14, 1, 6, 12, 3, 10, 5, 8, 15, 7])
        database.execute("UPDATE templates SET template = ? WHERE id = 1", [bits.tobytes()])
    content, gallery = Path(file).read_bytes(), crossface.open_gallery(file)
    before = gallery.store.read_contents(gallery.model.template_size)
    assert before.facts["frame_count"].tolist() == [2] + [1] * (len(before.facts) - 1)
    assert Path(file).read_bytes() == content
    gallery.add(np.ones((1, gallery.model.template_size)), ["new"], "visible")
    after = gallery.store.read_contents(gallery.model.template_size)
    assert after.facts["frame_count"].tolist() == [*before.facts["frame_count"], 0]
    assert np.array_equal(after.vectors[:-1], before.vectors) and gallery.remove(["new"]) == 1


@pytest.mark.parametrize("spectrum", ["visible", "thermal"])
def test_a_video_of_two_subjects_separate_shots_is_not_one_template(model, write_video, tmp_path, spectrum):
    rng, shots = np.random.default_rng(0), []
    for subject in [SyntheticSubject.sample(rng) for _ in range(4)]:
        look = {"smile": 0, "glasses": False, "yaw": 0, "hairstyle": Hairstyle.sample(subject, rng, change=0)}
        renders = [render_head(subject, rng, size=64, thermal=spectrum == "thermal", **look) for _ in range(5)]
        images, points = zip(*renders, strict=True)
        shots.append(list(model.crops(images, spectrum, landmarks=points)[..., 0]))
    for index, (first, second) in enumerate(pairwise(shots)):
        assert model.embed(write_video(tmp_path / f"one{index}.mkv", first), spectrum).frame_counts.tolist() == [5]
        with pytest.raises(CrossfaceError, match="2 faces that may be different people"):
            model.embed(write_video(tmp_path / f"two{index}.mkv", first + second), spectrum)
