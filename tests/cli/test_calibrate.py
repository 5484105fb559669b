import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter

import crossface
from crossface.recognition.model import compute_fingerprint


@pytest.fixture(scope="module")
def blurred_faces(faces, tmp_path_factory):
    """A copy of `faces` with blurred visible images, which simulates another camera."""
    directory = shutil.copytree(faces, tmp_path_factory.mktemp("camera") / "faces")
    for file in directory.rglob("visible*.png"):
        Image.open(file).filter(ImageFilter.GaussianBlur(2)).save(file)
    return directory


@pytest.mark.parametrize("variant", ["default", "paper", "rs_pls"])
def test_each_spectrum_is_centered_on_the_new_camera(
    variant, trained, run, paper, subspaces, blurred_faces, command, tmp_path
):
    overrides = [*paper, "trainer.max_epochs=0"] if variant == "paper" else [*subspaces, f"method={variant}"]
    weights, files = trained if variant == "default" else run("train", *overrides), {}
    for spectrum in ("visible", "thermal"):
        (tmp_path / spectrum).mkdir()
        sources = enumerate(blurred_faces.glob(f"train*/{spectrum}00[01].png"))
        files[spectrum] = [shutil.copy(file, tmp_path / spectrum / f"{index}.png") for index, file in sources]
    command("calibrate", "--weights", weights, tmp_path, "--cropped", "--out", tmp_path / "new")
    old, new = crossface.load(weights), crossface.load(tmp_path / "new")
    before, after = (
        [np.linalg.norm(model.embed(paths, name).mean(0)) for name, paths in files.items()] for model in (old, new)
    )
    assert max(after) < 0.1 < before[0] and old.impostor_distributions and not new.impostor_distributions
    assert new.training_data[:-1] == old.training_data != [] and new.training_data[-1].purpose == "means"


def test_thresholds_come_from_held_out_subjects_only(trained, faces, own_faces, command, tmp_path):
    command("calibrate", "--weights", trained, faces, "--keep-statistics", "--out", new := tmp_path / "a.safetensors")
    old, new = crossface.load(trained), crossface.load(new)
    assert compute_fingerprint(old) == compute_fingerprint(new)
    assert {distribution.people for distribution in new.impostor_distributions} == {2}
    assert new.impostor_distributions[0].scores == pytest.approx(old.impostor_distributions[0].scores, abs=1e-5)
    profiles = [model.impostor_distributions[0].profile for model in (old, new)]
    assert profiles[1].texture.mean == pytest.approx(profiles[0].texture.mean, abs=1e-3)

    run_directory = shutil.copytree(trained, tmp_path / "run")
    config_file = run_directory / "config.yaml"
    config_file.write_text(config_file.read_text().replace(str(faces), str(own_faces)))
    pd.read_csv(faces / "manifest.csv").query("split != 'val'").to_csv(own_faces / "manifest.csv", index=False)
    flags = "calibrate", "--weights", run_directory, own_faces, "--keep-statistics", "--out", tmp_path / "b"
    command(*flags, refused="not trained on")
    command(*flags, "--split", "test", "--black-hot")
    new = crossface.load(tmp_path / "b")
    assert new.impostor_distributions[0].people == 5 and new.camera.black_hot


@pytest.mark.parametrize(("split", "suffix"), [("val", ""), ("train", ".tiff")])
def test_training_subjects_are_recognized_by_content(trained, own_faces, command, tmp_path, split, suffix):
    table = pd.read_csv(own_faces / "manifest.csv").query("split != 'val'")
    for path in table["path"] if suffix else []:
        Image.open(own_faces / path).save(own_faces / (path + suffix))
    table = table.assign(split=split, subject="renamed_" + table["subject"], path=table["path"] + suffix)
    table.to_csv(own_faces / "manifest.csv", index=False)
    flags = "calibrate", "--weights", shutil.copy(trained / "model.safetensors", tmp_path), own_faces, "--out"
    command(*flags, tmp_path / "new", "--keep-statistics")
    assert {distribution.people for distribution in crossface.load(tmp_path / "new").impostor_distributions} == {5}
    table[table["subject"].str.contains("train")].to_csv(own_faces / "manifest.csv", index=False)
    command(*flags, tmp_path / "other", "--keep-statistics", refused="not trained on")


def test_invalid_arguments_are_rejected(trained, faces, command, tmp_path, refusal):
    flags = "calibrate", "--weights", trained, "--cropped", "--out"
    command(*flags, trained, faces, refused="exists")
    command(*flags, tmp_path, faces / "test0000", refused="Cannot infer the spectrum")
    command(*flags, tmp_path, faces / "test0000", "--spectrum", "thermal", refused="at least 10 images")
    command(*flags, tmp_path, faces, "--split", "val", refused="of 5 subjects")
    assert not list(tmp_path.iterdir())
    shutil.copy(trained / "model.safetensors", tmp_path)
    assert "Say which data" in refusal("evaluate", f"weights={tmp_path}")


def test_an_unusable_image_is_reported_once(trained, own_faces, command, tmp_path, caplog):
    next(own_faces.glob("val*/thermal000.png")).write_bytes(b"truncated")
    command("calibrate", "--weights", trained, own_faces, "--out", tmp_path / "new", refused="1 image could not")
    assert caplog.text.count("thermal000.png: ") == 1
    assert crossface.load(tmp_path / "new").impostor_distributions
