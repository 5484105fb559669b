"""Seeded property tests of the manifest and of decoding."""

import csv

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from crossface import CrossfaceError
from crossface.data.decoding.images import decode_image
from crossface.data.faces.alignment import CropConfig, crop_face
from crossface.data.readers.manifest import read_manifest
from crossface.data.samples import BOX
from crossface.data.thermal.intensity import Camera

SUBJECT_NAMES = ["007", "7", "1e3", "NA", "null", "Léa", "O'Neil", 'a "b"', "x,y;z|w", "=1+1", "李", "two words"]


def generate_table(rng):
    subjects = rng.choice(SUBJECT_NAMES, count := rng.integers(1, 30))
    corners = rng.uniform(-20, 50, (count, 2)).round(2)
    boxes = pd.DataFrame(np.c_[corners, corners + 60].round(2), columns=BOX).mask(pd.Series(rng.random(count) < 0.3))
    paths = [f"{subject}/{row}.png" for row, subject in enumerate(subjects)]
    return boxes.assign(path=paths, spectrum=rng.choice(["visible", "thermal", "nir"], count), subject=subjects)


@pytest.mark.parametrize("seed", range(20))
def test_a_manifest_round_trips_in_every_csv_dialect(seed, tmp_path):
    rng = np.random.default_rng(seed)
    table, choose_one = generate_table(rng), lambda *choices: choices[rng.integers(len(choices))]
    saved = table[rng.permutation(table.columns)].assign(
        spectrum=table["spectrum"].map(choose_one(str.title, str.upper, str))
    )
    text = saved.rename(columns=choose_one(str.upper, str, lambda name: f" {name.replace('_', ' ')}")).to_csv(
        sep=choose_one(*",;\t|"),
        decimal=choose_one(*".,"),
        quoting=choose_one(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
        index=choose_one(True, False),
    )
    text = (
        choose_one("", "\ufeff", "My faces\n\n")
        + text.replace("\n", choose_one("\n", "\r\n", "\n\n"))
        + choose_one("", "\n \n")
    )
    (tmp_path / "manifest.csv").write_bytes(text.encode())
    pd.testing.assert_frame_equal(read_manifest(tmp_path).table[table.columns], table, check_dtype=False)


@pytest.mark.parametrize("seed", range(20))
def test_a_corrupt_manifest_is_read_or_rejected_with_a_message(seed, tmp_path):
    rng = np.random.default_rng(seed)
    data = np.frombuffer(generate_table(rng).to_csv(index=False).encode(), np.uint8).copy()
    data[rng.integers(len(data), size=3)] = rng.choice(list(b',"\n\0\xff-/ '), 3)
    (tmp_path / "manifest.csv").write_bytes(data.tobytes())
    try:
        assert set(read_manifest(tmp_path).table["spectrum"]) <= {"visible", "thermal", "nir"}
    except CrossfaceError as error:
        assert "manifest.csv" in str(error)


@pytest.mark.parametrize("seed", range(10))
def test_a_thermal_crop_is_invariant_to_gain_and_offset(seed, tmp_path):
    rng, config = np.random.default_rng(seed), CropConfig(size=48, margin=0.1, grey=True)
    coarse = Image.fromarray(rng.integers(256, size=(5, 5), dtype=np.uint8))
    scene = np.asarray(coarse.resize(rng.integers(20, 200, 2).tolist(), Image.Resampling.BILINEAR))
    files = {
        "plain.png": scene,
        "counts.png": (scene * rng.integers(1, 100) + rng.integers(30_000)).astype(np.uint16),
        "degrees.tif": (scene * rng.uniform(0.01, 1) - rng.uniform(-300, 40)).astype(np.float32),
    }
    crops = []
    for name, pixels in files.items():
        Image.fromarray(pixels).save(tmp_path / name)
        np.testing.assert_array_equal(image := decode_image(tmp_path / name), pixels)
        crops.append(crop_face(image, "thermal", config, camera=Camera(black_hot=False)).astype(int))
    assert np.ptp(crops[0]) == 255 and np.ptp(crops, axis=0).max() <= 1
