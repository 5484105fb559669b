import os
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import crossface
from crossface.data.cache.crops import cache_crops
from crossface.data.faces.alignment import CropConfig
from crossface.data.readers.manifest import read_manifest
from crossface.data.samples import GEOMETRY, LANDMARKS


def problems(directory):
    return pd.read_csv(directory / "problems.csv", keep_default_na=False)


def test_sound_data_is_counted_and_shown(run, faces, capsys):
    directory = run("check", "data=manifest", f"data.root={faces}", "crop.size=48")
    printed = " ".join(capsys.readouterr().out.split())
    assert "train thermal 40 0 8 5 / 5 / 5" in printed and "glasses test 10 5" in printed and "no errors" in printed
    assert problems(directory).empty
    assert pd.read_csv(directory / "people.csv").iloc[0].tolist() == ["test0000", "test", 5, 2]

    dataset, again = read_manifest(faces), read_manifest(directory / "samples.csv")
    pd.testing.assert_frame_equal(
        *(item.table[["subject", "split", "condition", *GEOMETRY]] for item in (dataset, again))
    )
    crop = CropConfig(size=48, margin=0.12, grey=True, alignment="pose")
    first = cache_crops(dataset, rows := np.array([1]), crop)[rows][0]
    np.testing.assert_array_equal(np.asarray(Image.open(directory / "contact_sheet.png"))[20:68, 4:52], first)
    assert (directory / "contact_sheet.png").stat().st_mode & 0o077 == 0


def test_every_problem_is_listed_at_once(refusal, own_faces, tmp_path, capsys):
    table = pd.read_csv(own_faces / "manifest.csv", dtype=str)
    files = [own_faces / path for path in table["path"]]
    table.loc[[0, 1], "spectrum"], table.loc[2, "split"], table.loc[3, "nose_x"] = "x-ray", "holdout", "far"
    table.loc[4, "split"], table.loc[5, "path"], table.loc[6, "subject"] = "test", table["path"][7], "=1+1"
    table.loc[8, LANDMARKS] = (table.loc[8, LANDMARKS].astype(float) + 500).astype(str)
    table.to_csv(own_faces / "manifest.csv", index=False)
    with (own_faces / "manifest.csv").open("a") as manifest:
        manifest.write("a,b" + ",c" * 20)
    for file in files[10:40]:
        file.unlink()
    os.truncate(files[40], 300)
    Image.new("RGB", (64, 64)).save(files[42])
    shutil.copy(files[45], files[-1])
    shutil.copy(files[50], files[60])
    shutil.copy(files[70], files[72])

    message = refusal("check", "data=manifest", f"data.root={own_faces}", directory=tmp_path / "out")
    found, printed = problems(tmp_path / "out"), capsys.readouterr().out
    for severity, problem, locations in [
        ("error", "spectrum must be", ["line 2 ", "line 3 "]),
        ("error", "split must be", ["line 4 "]),
        ("error", "nose_x must be a number", ["line 5 "]),
        ("error", "more cells", [f"line {len(table) + 2} "]),
        ("error", "listed twice", ["line 9 "]),
        ("error", "Each person must be in one split", ["train0000 ("]),
        ("error", "mostly outside", [files[8]]),
        ("error", "missing", files[10:40]),
        ("error", "Cannot decode", [files[40]]),
        ("error", "same image is in more than one split", [f"{files[45]} = {files[-1]}"]),
        ("error", "more than one subject", [f"{files[50]} = {files[60]}"]),
        ("warning", "more than once", [f"{files[70]} = {files[72]}"]),
        ("warning", "blank", [files[42]]),
        ("warning", "not in both", ["'=1+1"]),
    ]:
        rows = found[found["problem"].str.contains(problem)]
        assert set(rows["severity"]) == {severity} and problem in printed
        assert all(listed.startswith(str(location)) for listed, location in zip(rows["place"], locations, strict=True))
    assert f"{(found['severity'] == 'error').sum()} errors" in message and "and 10 more" in printed
    assert (tmp_path / "out/contact_sheet.png").is_file() and "\n'=1+1," in (tmp_path / "out/people.csv").read_text()


def test_a_copy_in_another_format_is_reported(run, faces, tmp_path):
    for file in faces.glob("train000[01]/*.png"):
        (directory := tmp_path / file.stem[:-3]).mkdir(exist_ok=True)
        shutil.copy(file, directory / f"{file.parent.name}{file.name}")
    Image.open(faces / "train0000/visible000.png").save(tmp_path / "visible/copy.bmp")
    found = problems(run("check", "data=folders", f"data.root={tmp_path}"))
    assert found["cure"].tolist() == ["Keep one of each."]
    assert "copy.bmp = " in found["place"][0]


def test_counts_stand_beside_the_published_ones(run, arl_replica, capsys):
    directory = run("check", "+experiment=arl_usl", f"data.root={arl_replica}", "crop.size=32")
    assert "development people 8 295 differs" in " ".join(capsys.readouterr().out.split())
    assert problems(directory)["problem"].str.contains("Missing development").sum() == 1


def test_a_run_brings_its_data_and_its_crop(run, trained):
    sheet = Image.open(run("check", f"weights={trained}") / "contact_sheet.png")
    assert sheet.width == 4 + 38 * (crossface.load(trained, "cpu").crop.size + 4)


@pytest.mark.parametrize("rows", ["a.png,x-ray\n", "a.png,visible\n", "a.png,visible,7,test\n"])
def test_data_with_nothing_usable_is_still_reported(refusal, tmp_path, rows):
    (tmp_path / "manifest.csv").write_text("path,spectrum,subject,split\n" + rows)
    assert "The data has" in refusal("check", "data=manifest", f"data.root={tmp_path}")


def test_it_never_writes_over_anything(refusal, own_faces):
    assert "is not empty" in refusal("check", "data=manifest", f"data.root={own_faces}", directory=own_faces)
