"""A calibrated model recognizes the images and subjects that gave its means. The model is of the default recipe."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import crossface
from crossface.data.readers.demo import DemoConfig, write_demo

STORED = Path(__file__).parents[1] / "stored/format_6"
MESSAGE = "had its means calibrated on these test subjects"


@pytest.fixture(scope="module")
def camera_faces(tmp_path_factory):
    """Subjects that the stored model has not seen: 6 for training, 3 for validation and 5 for testing."""
    directory = tmp_path_factory.mktemp("camera_faces")
    write_demo(directory, DemoConfig(train_people=6, val_people=3, test_people=5, frames=4, image_size=64, seed=5))
    return directory


@pytest.fixture
def root(camera_faces, tmp_path):
    return shutil.copytree(camera_faces, tmp_path / "camera")


def read_manifest(root):
    return pd.read_csv(root / "manifest.csv", dtype=str)


def build_arguments(weights, root):
    return "evaluate", f"weights={weights}", "data=manifest", f"data.root={root}", "logger=none"


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_unlabeled_images_that_gave_the_means_are_not_evaluated(root, command, refusal, tmp_path, suffix):
    for index, row in read_manifest(root).query("split == 'test'").iterrows():
        (directory := tmp_path / "unlabeled" / row["spectrum"]).mkdir(parents=True, exist_ok=True)
        Image.open(root / row["path"]).save(directory / f"{index}{suffix}")
    command("calibrate", "--weights", STORED, tmp_path / "unlabeled", "--cropped", "--out", tmp_path / "new")
    read_manifest(root)[["path", "spectrum", "subject", "split"]].to_csv(root / "manifest.csv", index=False)
    assert MESSAGE in refusal(*build_arguments(tmp_path / "new", root))


def test_new_images_of_subjects_that_gave_the_means_are_not_evaluated(root, command, refusal, tmp_path):
    table = read_manifest(root).assign(role="")
    is_new = (table["subject"] == "train0002") & table["path"].str.contains("003.png")
    table[~is_new].to_csv(root / "manifest.csv", index=False)
    command("calibrate", "--weights", STORED, root, "--out", tmp_path / "new")
    table[is_new | (table["split"] == "test")].assign(split="test").to_csv(root / "manifest.csv", index=False)
    message = refusal(*build_arguments(tmp_path / "new", root))
    assert MESSAGE in message and "too high: train0002. " in message
    assert b"train000" not in (tmp_path / "new/model.safetensors").read_bytes()


def test_validation_and_test_subjects_stay_held_out(root, command, run, results, tmp_path):
    command("calibrate", "--weights", STORED, root, "--out", tmp_path / "new")
    for split in ("val", "test"):
        assert results(run(*build_arguments(tmp_path / "new", root), f"evaluation.split={split}"))["protocols"]


def test_later_thresholds_exclude_the_subjects_that_gave_the_means(root, command, tmp_path):
    command("calibrate", "--weights", STORED, root, "--split", "train", "--out", tmp_path / "new")
    flags = "calibrate", "--weights", tmp_path / "new", root, "--keep-statistics", "--out", tmp_path / "later"
    command(*flags, "--split", "train", refused="did not give its means")
    read_manifest(root).assign(split="train").to_csv(root / "manifest.csv", index=False)
    command(*flags)
    assert {distribution.people for distribution in crossface.load(tmp_path / "later").impostor_distributions} == {8}
