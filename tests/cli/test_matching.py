import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter

import crossface
from crossface.cli.main import main
from crossface.cli.parser import parse_arguments
from crossface.data.image_selection import ImageSelection, build_image_table
from crossface.data.readers.demo import DemoConfig, write_demo
from crossface.data.samples import LANDMARKS
from crossface.pipelines.inference.enroll import enroll_images
from crossface.pipelines.inference.face_reader import FaceReader
from crossface.pipelines.inference.identify import identify_images
from crossface.recognition.gallery.gallery_file import GalleryFile


@pytest.fixture(scope="module", params=["mpa", "cascade"])
def any_run(request, trained, run, subspaces):
    return trained if request.param == "mpa" else run("train", *subspaces)


@pytest.fixture
def gallery(tmp_path):
    return tmp_path / "people.db"


@pytest.fixture(scope="module")
def large_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large_dataset")
    write_demo(directory, DemoConfig(train_people=0, val_people=100, test_people=50, frames=1, image_size=64, seed=1))
    return directory


@pytest.fixture(scope="module")
def calibrated(trained, large_dataset):
    arguments = "--weights", trained, large_dataset, "--keep-statistics", "--out", large_dataset / "model"
    main(["calibrate", *map(str, arguments)])
    return large_dataset / "model"


def test_identify_reproduces_the_evaluation_scores(any_run, faces, gallery, command):
    weights = shutil.copy(any_run / "model.safetensors", gallery.parent)
    arguments = "enroll", gallery, "--weights", weights, "--spectrum", "visible", faces, "--split", "test", "--json"
    assert [(line["added"], line["people"]) for _ in range(2) for line in command(*arguments)] == [(10, 5), (0, 5)]
    Path(weights).unlink()
    lines = command("identify", gallery, "--spectrum", "thermal", faces / "manifest.csv", "--split", "test", "--json")
    expected = pd.read_csv(any_run / "scores/all.csv").groupby(["probe_key", "bio_ref_subject_id"])["score"].max()
    assert len(lines) == 25
    for line in lines:
        best = expected[line["probe"]].sort_values(ascending=False)
        assert [candidate["subject"] for candidate in line["candidates"]] == best.index.tolist()
        assert [candidate["score"] for candidate in line["candidates"]] == pytest.approx(best.tolist(), abs=1e-5)
        assert {candidate["accepted"] for candidate in line["candidates"]} == {
            None
        }  # two validation subjects are too few


def test_the_false_accept_rate_is_near_its_target(trained, calibrated, large_dataset, gallery, command):
    enroll = "enroll", gallery, large_dataset, "--spectrum", "visible", "--split", "test", "--weights"
    for weights in (trained, calibrated):  # the second call only stores the thresholds
        command(*enroll, weights)
    model, flags = crossface.open_gallery(gallery).model, ("--spectrum", "thermal", "--split", "test", "--far", "10%")
    for line in command("identify", gallery, large_dataset, *flags, "--json"):
        assert all(item["accepted"] == (item["score"] > line["threshold"]) for item in line["candidates"])
    sides = []
    for spectrum in ("thermal", "visible"):
        table = build_image_table(ImageSelection([large_dataset], spectrum, "test"))
        sides.append(FaceReader(model).embed_table(table))
    (probes, references), false_accepts, true_accepts = sides, [], []
    for index, subjects in enumerate(np.unique(references.subjects).reshape(-1, 10)):
        enrolled = references[np.isin(references.subjects, subjects)]
        (opened := crossface.open_gallery(f"{gallery}{index}", model)).add(enrolled, enrolled.subjects)
        for subject, (best, *_) in zip(probes.subjects, opened.search(probes, far=0.1), strict=True):
            true_accepts += [bool(best.accepted) and best.subject == subject] * (subject in subjects)
            false_accepts += [bool(best.accepted)] * (subject not in subjects)
    assert 0.05 < np.mean(false_accepts) < 0.2 and np.mean(true_accepts) > 0.25  # the model trained on eight subjects
    assert ": no match" in command("identify", f"{gallery}0", large_dataset, *flags, "--top", "1")


def write_crops(weights, faces, directory):
    """Write one subject's visible and thermal crop, aligned as the calibration images are, and return both files."""
    table, model = pd.read_csv(faces / "manifest.csv", index_col="path"), crossface.load(weights)
    for spectrum in ("visible", "thermal"):
        path = f"test0000/{spectrum}000.png"
        (crop,) = model.crops([faces / path], spectrum, landmarks=table.loc[[path], LANDMARKS])
        Image.fromarray(crop[..., 0]).save(directory / f"{spectrum}.png")
    return directory / "visible.png", directory / "thermal.png"


def test_another_camera_gets_no_decision(calibrated, faces, gallery, command, tmp_path):
    visible, thermal = write_crops(calibrated, faces, tmp_path)
    Image.open(thermal).filter(ImageFilter.GaussianBlur(1.5)).save(blurred := tmp_path / "blurred.png")
    command("enroll", gallery, "--weights", calibrated, "--spectrum", "visible", "--cropped", visible)
    same, other = command("identify", gallery, "--spectrum", "thermal", "--cropped", thermal, blurred, "--json")
    (verified,) = command("verify", "--weights", calibrated, visible, blurred, "--cropped", "--json")
    assert same["threshold"] and (other["threshold"], other["match"], verified["accepted"]) == (None, None, None)
    assert "crossface calibrate" in other["reason"] == verified["reason"]

    model = crossface.load(calibrated)
    result = model.verify(model.embed([thermal, blurred], "thermal"), model.embed([visible], "visible"))
    candidates = crossface.open_gallery(gallery).identify([thermal, blurred], "thermal")
    expected = [same["candidates"][0]["accepted"], None]
    assert np.where(result.decided, result.accepted, None)[:, 0].tolist() == expected
    assert [best.accepted for (best,) in candidates] == expected and result.reasons[1, 0] == other["reason"]


def test_verify_decides_only_with_thresholds(trained, calibrated, faces, command, tmp_path):
    pair = write_crops(calibrated, faces, tmp_path)
    (uncalibrated_result,), (result,) = (
        command("verify", "--weights", run, *pair, "--cropped", "--json") for run in (trained, calibrated)
    )
    assert (uncalibrated_result["accepted"], uncalibrated_result["threshold"], uncalibrated_result["score"]) == (
        None,
        None,
        result["score"],
    )
    assert result["accepted"] == (result["score"] > result["threshold"]) and result["far"] == 0.01
    assert "no decision" in command("verify", "--weights", calibrated, *pair, "--cropped", "--far", "1e-6")


def test_an_unusable_image_is_reported_and_skipped(trained, faces, gallery, command, caplog, tmp_path):
    directory = shutil.copytree(faces / "test0000", tmp_path / "[b]Léa", ignore=shutil.ignore_patterns("thermal*"))
    (directory / "cut.png").write_bytes(b"\x89PNG")
    flags = gallery, "--spectrum", "visible", "--cropped", directory, "--json"
    (summary,) = command(
        "enroll", *flags, "--weights", trained, "--name-by", "folder", refused="1 image could not be used"
    )
    assert (summary["added"], summary["failed"]) == (2, 1) and "cut.png: Cannot decode" in caplog.text
    lines = command("identify", *flags, refused="1 image")
    assert [("error" in line, len(line["candidates"])) for line in lines] == [(True, 0), (False, 1), (False, 1)]
    assert "[b]Léa" in command("people", gallery)
    assert command("people", gallery, "--json") == [{"subject": "[b]Léa", "images": {"visible": 2}}]
    assert command("remove", gallery, "[b]Le\u0301a", "--json") == [{"people": 1, "images": 2}]
    command("identify", *flags, refused="Nobody is enrolled")


def test_faces_are_found_in_frames_and_not_cached(trained, gallery, command, yunet, tmp_path, monkeypatch, caplog):
    write_demo(tmp_path, DemoConfig(train_people=0, val_people=0, test_people=2, frames=1, image_size=160, seed=0))
    monkeypatch.setenv("CROSSFACE_CACHE", str(tmp_path / "cache"))
    for name, subject_indices in {"ann": [0], "bob": [1], "both": [0, 1], "none": []}.items():
        frame = Image.new("RGB", (480, 240), "grey")
        for index in subject_indices:
            frame.paste(Image.open(tmp_path / f"test000{index}/visible000.png"), (40 + 230 * index, 40))
        frame.save(tmp_path / f"{name}.png")
    flags = gallery, "--spectrum", "visible", "--detector", yunet, "--json"
    command("enroll", *flags, "--weights", trained, *tmp_path.glob("*.png"), refused="2 images")
    assert "It shows 2 faces" in caplog.text and "No face was found" in caplog.text
    lines = command("identify", *flags, tmp_path / "both.png")
    assert [(line["candidates"][0]["subject"], line["box"][0] > 240) for line in lines] == [
        ("ann", False),
        ("bob", True),
    ]
    assert not (tmp_path / "cache").exists()


def test_invalid_arguments_are_rejected(trained, faces, gallery, command):
    flags = gallery, "--spectrum", "visible", faces
    command("enroll", *flags, refused="no gallery at .* --weights")
    command("identify", *flags, "--weights", trained, refused="no gallery at")
    command("enroll", *flags, "--weights", trained, "--spectrum", "nir", refused="no nir image")
    command("enroll", *flags, "absent.png", "--weights", trained, refused="no file absent.png")
    command("enroll", *flags, "--weights", trained, "--palette", "puce", refused="palette must be")
    command("enroll", *flags, "--weights", trained, "--device", "tpu9", refused="device must be")
    pair = faces / "test0000/visible000.png", faces / "test0000/thermal000.png"
    command("verify", "--weights", trained, *pair, "--detector", pair[0], refused="--detector .* --cropped")
    command("verify", "--weights", trained, pair[0], faces, refused="two image files")
    assert not gallery.exists()


@pytest.mark.parametrize("arguments", [["identify", "--help"], ["people", "absent.db"], ["cache"], ["score", "a.csv"]])
def test_light_commands_import_no_torch(arguments):
    command = [Path(sys.executable).with_name("crossface"), *arguments]
    imports = subprocess.run(command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, capture_output=True).stderr
    assert b"crossface.cli.parser" in imports and b"torch" not in imports and b"Traceback" not in imports


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("identify --far 5", "--far: expected a fraction"),
        ("identify --top 0", "--top: expected an integer"),
        ("identify --threshold nan", "--threshold: expected a score"),
        ("identify --threshold 0.1 --far 0.1", "not allowed with"),
        ("identify --cropped --detect", "not allowed with"),
        ("enroll --subject ann --name-by file", "not allowed with"),
    ],
)
def test_invalid_flags_exit_with_status_2(flags, message, capsys):
    with pytest.raises(SystemExit, match=r"^2$"):
        main([*flags.split(), "g.db", "a.png", "--spectrum", "thermal"])
    assert message in capsys.readouterr().err


def test_flags_may_separate_paths_and_have_the_documented_defaults():
    options = parse_arguments(["identify", "g.db", "a.png", "--spectrum", "thermal", "b.png"])
    assert (options.paths, options.top, options.far) == ([Path("a.png"), Path("b.png")], 10, 0.01)


def test_pipelines_commit_and_yield_per_chunk(trained, faces, gallery, tmp_path, capsys):
    """A video is a chunk of its own."""
    (truncated := tmp_path / "truncated.mkv").write_bytes(b"truncated")
    files = [*sorted(faces.glob("test0000/visible*.png")), truncated]
    selection = ImageSelection(files, "visible", cropped=True, subject="ann")

    def raise_interrupt(path, message):
        raise InterruptedError(path)

    opened_gallery = crossface.open_gallery(gallery, model := crossface.load(trained))
    capsys.readouterr()
    with pytest.raises(InterruptedError):
        enroll_images(opened_gallery, selection, FaceReader(model, on_error=raise_interrupt))
    assert GalleryFile(gallery).people() == {"ann": {"visible": 2}}
    result = enroll_images(opened_gallery, selection, reader := FaceReader(model))
    assert (result.added_subjects, result.duplicate_count, reader.failed_files) == ([], 2, {str(truncated)})

    results = identify_images(opened_gallery, selection, FaceReader(model, on_error=raise_interrupt))
    assert [next(results).path, next(results).path] == list(map(str, files[:2]))
    with pytest.raises(InterruptedError):
        next(results)
    assert not capsys.readouterr().out
