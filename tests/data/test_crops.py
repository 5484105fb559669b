import os
import shutil

import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps
from PIL import Image, ImageOps

from crossface import CrossfaceError
from crossface.cli.main import main
from crossface.data.cache import crops, store
from crossface.data.cache.directory import get_cache_directory, get_cache_entry
from crossface.data.decoding.images import decode_image
from crossface.data.faces import face_checks
from crossface.data.faces.alignment import CropConfig, crop_face
from crossface.data.problems import collect_problems
from crossface.data.readers.manifest import read_manifest
from crossface.data.samples import GEOMETRY
from crossface.data.thermal.intensity import Camera

CROP = CropConfig(size=32, margin=0, grey=False)
ROWS = np.array([6, 0, 3])


@pytest.fixture
def dataset(own_faces, tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSFACE_CACHE", str(tmp_path / "cache"))
    return read_manifest(own_faces)


def assert_cached_crops_match(dataset, rows=ROWS, config=CROP):
    expected = [
        crop_face(decode_image(dataset.root / row["path"]), row["spectrum"], config, row[GEOMETRY].to_numpy(float))
        for _, row in dataset.table.iloc[rows].iterrows()
    ]
    np.testing.assert_array_equal(crops.cache_crops(dataset, rows, config)[rows], expected)


def test_an_image_is_decoded_once(dataset, monkeypatch):
    decoded = []
    monkeypatch.setattr(store, "decode_image", lambda file, *rest: decoded.append(file) or decode_image(file, *rest))
    assert_cached_crops_match(dataset)
    assert_cached_crops_match(dataset, np.arange(8))
    assert len(decoded) == len(set(decoded)) == 8


def test_changing_the_file_spectrum_geometry_or_config_invalidates_a_crop(dataset):
    dataset.table.loc[0, "path"] = "same-size.bmp"
    file, image = dataset.root / "same-size.bmp", decode_image(dataset.root / dataset.table["path"][2])
    image.save(file)
    assert_cached_crops_match(dataset)
    before = file.stat()
    ImageOps.mirror(image).save(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_cached_crops_match(dataset)
    ImageOps.grayscale(image).save(file)
    assert_cached_crops_match(dataset)
    dataset.table.loc[0, "spectrum"] = "nir"
    assert_cached_crops_match(dataset)
    dataset.table.loc[3, "nose_x"] += 5
    assert_cached_crops_match(dataset)
    assert_cached_crops_match(dataset, config=CropConfig(size=32, margin=0.2, grey=False))


def test_partial_writes_are_truncated(dataset):
    records_file = crops.cache_crops(dataset, ROWS, CROP).file
    for file in (records_file, records_file.with_name("keys")):
        with file.open("ab") as stream:
            stream.write(b"half")
    assert_cached_crops_match(dataset, np.arange(8))


@pytest.mark.parametrize("name", ["records", "checksums", "keys"])
def test_a_damaged_record_is_computed_again(dataset, monkeypatch, name):
    file = crops.cache_crops(dataset, ROWS, CROP).file.with_name(name)
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    decoded = []
    monkeypatch.setattr(store, "decode_image", lambda file, *rest: decoded.append(file) or decode_image(file, *rest))
    for _ in range(2):
        assert_cached_crops_match(dataset)
    assert len(set(decoded)) == 1


def test_the_cache_is_private(dataset):
    records_file = crops.cache_crops(dataset, ROWS, CROP).file
    assert records_file.stat().st_mode & 0o077 == records_file.parent.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), r"missing: .*visible000.png"),
        (lambda file: os.truncate(file, 200), r"Cannot decode .*visible000.png"),
        (lambda file: Image.new("RGB", (8, 8)).save(file), r"mostly outside.*visible000.png"),
    ],
)
def test_a_bad_image_is_named(dataset, damage, message):
    damage(dataset.root / dataset.table["path"][0])
    with pytest.raises(CrossfaceError, match=message):
        crops.cache_crops(dataset, ROWS, CROP)


def test_insufficient_disk_space_is_rejected(dataset, monkeypatch):
    usage = shutil.disk_usage(dataset.root)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(CrossfaceError, match="CROSSFACE_CACHE"):
        crops.cache_crops(dataset, ROWS, CROP)


def test_the_camera_and_its_color_bar_are_part_of_the_key(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(face_checks, "find_face_error", lambda *_: None)  # the ramp is no face
    rows, ramp, increases_rightwards = np.array([1]), np.tile(np.arange(256, dtype=np.uint8), (64, 1)), []
    Image.fromarray(colormaps["jet"](ramp[:, ::4], bytes=True)).save(dataset.root / dataset.table["path"][1])
    bar = str(tmp_path / "bar.png")
    for colormap, camera in [
        ("jet", {"black_hot": False}),
        ("jet", {"black_hot": True}),
        ("jet", {"palette": bar}),
        ("jet_r", {"palette": bar}),
    ]:
        Image.fromarray(colormaps[colormap](ramp, bytes=True)).save(bar)
        dataset.camera = Camera(**camera)
        crop = crops.cache_crops(dataset, rows, CROP)[rows][0]
        increases_rightwards.append(crop[16, 8, 0] < crop[16, 24, 0])
    assert increases_rightwards == [True, False, True, False]


def test_an_interrupted_build_keeps_its_finished_records(dataset, monkeypatch):
    def compute_record(image, source):
        if len(computed) == 300:
            raise KeyboardInterrupt
        computed.append(source)
        return source.geometry[:1]

    computed, rows = [], np.arange(400)
    dataset.table = dataset.table.iloc[0 * rows].assign(left_eye_x=rows)
    options = {"name": "boxes-v0", "task": "", "dtype": np.dtype((float, (1,))), "config": None}
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    with pytest.raises(KeyboardInterrupt):
        store.cache_records(dataset, rows, compute_record=compute_record, **options)
    computed.clear()
    records = store.cache_records(dataset, rows, compute_record=compute_record, **options)
    np.testing.assert_array_equal(records[rows][:, 0], rows)
    assert 100 <= len(computed) < 300


def test_processes_give_the_same_crops_and_name_bad_images(dataset):
    """2,000 missing records start worker processes. Most of these fail at once, which is cheaper than a crop."""
    (dataset.root / "empty.png").touch()
    bad_rows = dataset.table.iloc[[0] * 2000].assign(path="empty.png", nose_x=np.arange(2000))
    dataset.table = pd.concat([dataset.table[:20], bad_rows], ignore_index=True)
    with collect_problems() as problems:
        crops.cache_crops(dataset, np.arange(2020), CROP)
    assert [list(files) for files in problems.values()] == [[str(dataset.root / "empty.png")]]
    assert_cached_crops_match(dataset, np.arange(20))


def test_clearing_removes_only_cache_entries_and_keeps_open_crops_readable(dataset, capsys):
    open_crops = crops.cache_crops(dataset, ROWS, CROP)
    expected, user_directory = open_crops[ROWS], get_cache_directory() / "crops-of-mine"
    user_directory.mkdir()
    main(["cache"])
    assert f"{get_cache_directory()}\n" in capsys.readouterr().out and open_crops.file.exists()
    with get_cache_entry(open_crops.file.parent.name), pytest.raises(SystemExit, match="A run is writing"):
        main(["cache", "--clear"])
    main(["cache", "--clear"])
    assert [path for path in get_cache_directory().iterdir() if path.is_dir() or path.stat().st_size] == [
        user_directory
    ]
    assert_cached_crops_match(dataset, np.arange(8))
    np.testing.assert_array_equal(open_crops[ROWS], expected)


def test_reading_an_uncached_row_raises_index_error(dataset):
    with pytest.raises(IndexError, match=r"no cached record for 1, 2\."):
        crops.cache_crops(dataset, ROWS, CROP)[np.arange(4)]
