import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import crossface
from crossface.data.cache.crops import cache_crops
from crossface.data.readers.manifest import read_manifest
from crossface.data.samples import BOX, LANDMARKS
from crossface.data.thermal.intensity import Camera
from crossface.recognition.model_file import compute_checksum, save_model


def test_python_gives_the_scores_of_evaluation(trained, own_faces, run):
    manifest = pd.read_csv(own_faces / "manifest.csv").query("split == 'test'")
    manifest[["path", "spectrum", "subject", "split"]].to_csv(own_faces / "manifest.csv", index=False)
    run_directory = run("evaluate", f"weights={trained}", "data=manifest", f"data.root={own_faces}", "logger=none")
    table = pd.read_csv(run_directory / "scores" / "all.csv").pivot(
        index="probe_key", columns="bio_ref_key", values="score"
    )

    model = crossface.load(trained / "model.safetensors", "cpu")
    probes = model.embed([np.asarray(Image.open(own_faces / path)) for path in table.index], "thermal")
    gallery = np.concatenate([model.embed([own_faces / path], "visible") for path in table.columns])
    np.testing.assert_allclose(model.compare(probes, gallery), table, atol=1e-5)


def test_tensor_shapes_do_not_depend_on_the_subject_count(trained, run, small, own_faces):
    table = pd.read_csv(own_faces / "manifest.csv")
    table[table["subject"] != table["subject"][0]].to_csv(own_faces / "manifest.csv", index=False)
    smaller_run = run("train", *small, f"data.root={own_faces}")
    shapes = [{k: v.shape for k, v in load_file(path / "model.safetensors").items()} for path in (trained, smaller_run)]
    assert shapes[0] == shapes[1]
    modules = {"backbone", "attention", "region_backbones", "other_attentions", "head"}
    assert {name.partition(".")[0] for name in shapes[0]} == modules


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header.update(format_version=99), "has format 99.*Upgrade"),
        (lambda header: header["camera"].update(palette="/etc/bar.png"), "damaged"),
        (lambda header: header["tails"][0]["scores"].pop(), "damaged"),
        (lambda header: header["network"]["backbone"]["options"].update(name="hf-hub:a/b"), "timm has no model"),
        (lambda header: header["network"]["attention"].update(name="os.system"), "no attention named"),
        (lambda header: header.pop("crop"), "damaged"),
        (lambda header: header.update(mirror=False), "do not fit"),
        (lambda header: header["network"]["attention"].update(name="absent"), "no attention named 'absent'"),
        (lambda header: header["network"].update(embedding_size=196), "do not fit"),
    ],
)
def test_invalid_header_is_rejected(trained, tmp_path, change, message):
    with safe_open(trained / "model.safetensors", "pt") as file:
        header = json.loads(file.metadata()["crossface"])
    change(header)
    tensors = load_file(trained / "model.safetensors")
    header["checksum"] = compute_checksum(header, tensors)
    save_file(tensors, tmp_path / "model.safetensors", {"crossface": json.dumps(header)})
    with pytest.raises(crossface.CrossfaceError, match=message):
        crossface.load(tmp_path)


def test_truncated_file_is_rejected(trained, tmp_path):
    (tmp_path / "model.safetensors").write_bytes((trained / "model.safetensors").read_bytes()[:-9])
    with pytest.raises(crossface.CrossfaceError, match="damaged"):
        crossface.load(tmp_path)


@pytest.mark.parametrize(
    ("images", "spectrum", "message"),
    [([], "x-ray", "spectrum must be"), (7, "visible", "iterable"), ([np.zeros((3, 9, 9))], "visible", "no image")],
)
def test_invalid_arguments_are_rejected(trained, images, spectrum, message):
    with pytest.raises(crossface.CrossfaceError, match=message):
        crossface.load(trained).embed(images, spectrum)


@pytest.mark.parametrize("geometry", ["landmarks", "eyes", "boxes"])
def test_landmarks_and_boxes_crop_as_a_manifest_does(trained, faces, geometry):
    model, dataset = crossface.load(trained), read_manifest(faces)
    table, rows = dataset.table, np.flatnonzero(dataset.table["spectrum"] == "thermal")[:5]
    table[BOX] = [4.0, 6, 60, 62]
    table[LANDMARKS[{"landmarks": 10, "eyes": 4, "boxes": 0}[geometry] :]] = np.nan
    points = table[LANDMARKS].iloc[rows].dropna(axis=1).to_numpy().reshape(5, -1, 2)
    options = {"boxes": table[BOX].iloc[rows]} if geometry == "boxes" else {"landmarks": points}
    crops = model.crops(dataset.resolve_paths(table["path"][rows]), "thermal", **options)
    np.testing.assert_array_equal(crops, cache_crops(dataset, rows, model.crop)[rows])


@pytest.mark.parametrize(
    "options", [{"boxes": [[9, 0, 5, 9]]}, {"boxes": [0, 0, 9, 9]}, {"landmarks": [[[9, 5], [3, 5]]]}]
)
def test_invalid_geometry_is_rejected(trained, options):
    with pytest.raises(crossface.CrossfaceError, match=next(iter(options))):
        crossface.load(trained).embed([np.zeros((20, 20))], "thermal", **options)


def test_saved_model_embeds_its_camera_and_palette(trained, faces, tmp_path):
    colors = np.linspace([0, 0, 200], [250, 250, 0], 256).astype(np.uint8)
    Image.fromarray(np.stack([colors] * 4)).save(bar := tmp_path / "bar.png")
    model = crossface.load(trained)
    image = colors[model.crops(faces / "test0000/thermal000.png", "thermal")[0, ..., 0]]
    white_hot, black_hot = (model.embed([image], "thermal", palette=bar, black_hot=flag) for flag in (False, True))
    model.camera = Camera(palette=str(bar), black_hot=True)
    save_model(model, file := tmp_path / "model.safetensors")
    bar.unlink()
    assert b"bar.png" not in file.read_bytes() and not np.allclose(white_hot, black_hot, atol=1e-3)
    np.testing.assert_array_equal(crossface.load(file).embed([image], "thermal"), black_hot)
    np.testing.assert_array_equal(crossface.load(file).embed([image], "thermal", black_hot=False), white_hot)
