import numpy as np
import pandas as pd
import pytest
from PIL import Image

from crossface import CrossfaceError
from crossface.data.cache.crops import cache_crops
from crossface.data.faces.alignment import CropConfig
from crossface.data.loading import load_dataset
from crossface.data.readers.demo import DemoConfig, write_demo
from crossface.data.readers.manifest import read_manifest


def test_a_subject_depends_only_on_the_seed(faces, tmp_path):
    for seed in (0, 1):
        config = DemoConfig(train_people=1, val_people=0, test_people=0, frames=2, image_size=64, seed=seed)
        write_demo(tmp_path / str(seed), config)
    first, same_seed, other_seed = (
        (directory / "train0000" / "thermal001.png").read_bytes()
        for directory in (faces, tmp_path / "0", tmp_path / "1")
    )
    assert first == same_seed != other_seed


def test_there_are_two_kinds_of_camera_and_three_conditions(faces):
    dataset = read_manifest(faces)
    assert [protocol.name for protocol in dataset.get_protocols("test")] == ["all", "baseline", "expression", "glasses"]
    assert [Image.open(faces / path).mode for path in dataset.table["path"][:2]] == ["RGB", "I;16"]


def test_turned_faces_have_pose_and_hair_probes_and_a_frontal_gallery(turned_faces):
    dataset = read_manifest(turned_faces)
    table, protocols = dataset.table, {protocol.name: protocol for protocol in dataset.get_protocols("test")}
    probe_counts = {name: len(protocol.probes) for name, protocol in protocols.items()}
    assert probe_counts == {"all": 30, "baseline": 5, "expression": 5, "glasses": 5, "hair": 5, "pose": 10}
    nose_offsets = (table["nose_x"] - (table["left_eye_x"] + table["right_eye_x"]) / 2).abs()
    assert nose_offsets[protocols["pose"].probes].mean() > 3 * nose_offsets[protocols["pose"].gallery].mean()

    clips = table[table["split"] == "train"].groupby("clip")
    assert clips.size().tolist() == [3] * 32 and (clips[["subject", "spectrum"]].nunique() == 1).all(axis=None)
    assert 0 < (clips["condition"].first() == "hair").sum() < 16
    assert not set(table["clip"][protocols["hair"].probes]) & set(table["clip"][protocols["pose"].probes])


def test_the_face_checks_accept_turned_faces(turned_faces):
    dataset = read_manifest(turned_faces)
    rows = np.arange(len(dataset.table))
    assert len(cache_crops(dataset, rows, CropConfig(size=64, margin=0.12, grey=True)).rows) == len(rows)


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"max_yaw": 0}, {"hair"}), ({"hair_change": 0}, {"pose"}), ({"max_yaw": 0, "hair_change": 0}, set())],
)
def test_each_key_turns_its_condition_off(options, expected):
    dataset = load_dataset("demo", train_people=1, val_people=0, test_people=2, image_size=32, **options)
    assert set(dataset.table["condition"]) & {"pose", "hair"} == expected
    assert ("clip" in pd.read_csv(dataset.root / "manifest.csv")) == bool(expected)


def test_a_yaw_beyond_the_renderer_is_rejected():
    with pytest.raises(CrossfaceError, match="max_yaw"):
        load_dataset("demo", max_yaw=90)
