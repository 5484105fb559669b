"""Copies of an image in another split, and the runs that they stop."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from crossface import CrossfaceError
from crossface.data.cache.crops import cache_crops
from crossface.data.checks.audit import audit_dataset
from crossface.data.faces.alignment import CropConfig
from crossface.data.readers.manifest import read_manifest
from crossface.data.samples import LANDMARKS

CONFIG = CropConfig(size=64, margin=0.12, grey=True)


def add_copy(directory, split, subject, zoom=1):
    """Add a JPEG copy of the first training image to the manifest."""
    table = pd.read_csv(directory / "manifest.csv")
    with Image.open(directory / table["path"][0]) as image:
        image.resize((round(64 * zoom),) * 2, Image.Resampling.LANCZOS).save(directory / "copy.jpg", quality=80)
    row = table[:1].assign(path="copy.jpg", split=split, subject=subject, **(table[:1][LANDMARKS] * zoom))
    pd.concat([table, row]).to_csv(directory / "manifest.csv", index=False)


def audit_manifest(directory):
    dataset = read_manifest(directory)
    audit_dataset(
        dataset, cache_crops(dataset, np.r_[0 : len(dataset.table) : 4, len(dataset.table) - 1], CONFIG), CONFIG
    )


@pytest.mark.parametrize(("split", "zoom"), [("test", 1), ("test", 0.875), ("val", 2)])
def test_a_lossy_copy_in_another_split_is_an_error(own_faces, split, zoom):
    add_copy(own_faces, split, f"{split}0000", zoom)
    with pytest.raises(CrossfaceError, match=r"more than one split: .*visible000\.png = .*copy\.jpg"):
        audit_manifest(own_faces)


def test_near_duplicates_within_a_split_are_accepted(own_faces, caplog):
    add_copy(own_faces, "train", "train0000")
    audit_manifest(own_faces)
    assert not caplog.records


def test_a_copy_of_a_training_image_stops_training(refusal, small, own_faces):
    add_copy(own_faces, "test", "test0000")
    assert "same image is in more than one split" in refusal("train", *small, f"data.root={own_faces}")


def test_one_image_under_two_subjects_stops_evaluation(refusal, trained, own_faces):
    shutil.copy(own_faces / "test0000/visible000.png", own_faces / "test0001/visible000.png")
    assert "more than one subject" in refusal("evaluate", f"weights={trained}", f"data.root={own_faces}")
