"""CSV and NumPy grids give their values, and tables in the same formats are not taken for them."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from crossface.data.decoding.grids import is_grid
from crossface.data.decoding.images import ImageError, decode_image
from crossface.data.decoding.video import open_video
from crossface.data.decoding.video_formats import is_video
from crossface.data.image_selection import ImageSelection, build_image_table


@pytest.fixture(scope="module")
def celsius(draw):
    return (20 + np.asarray(draw(1, thermal=True)[0])[:, 4:60] / 16).round(2)


def format_grid(values, **options):
    return pd.DataFrame(values).to_csv(**{"header": False, "index": False, **options})


def format_flir_tools(values, frame_number=1):
    return f"Frame {frame_number}" + "".join(f",{line}\n" for line in format_grid(values).splitlines())


EXPORTS = {
    "plain": format_grid,
    "flir_tools": lambda values: "File:,C:\\IR\\FLIR0001.jpg\n\n" + format_flir_tools(values),
    "titles": lambda values: "Filename = a.seq\nUnits = Temperature (°C)\nTime = 1:2:3.4\n\n" + format_grid(values),
    "optris": lambda values: format_grid(values, sep=";", decimal=",").replace("\n", ";\r\n"),
    "indices": lambda values: format_grid(values, header=True, index=True),
    "column_indices": lambda values: format_grid(values, header=True),
    "row_indices": lambda values: format_grid(values, index=True, sep="\t", decimal=","),
    "named_indices": lambda values: format_grid(values, header=[f"V{index + 1}" for index in range(56)]),
    "quoted_decimal_commas": lambda values: format_grid(values, decimal=","),
    "spaces": lambda values: format_grid(values, sep=" ", float_format="%.18e"),
    "units": lambda values: format_grid(values, sep=";", float_format="%.2f °C"),
    "spreadsheet": lambda values: f"Title{',' * 55}\n{',' * 55}\n{format_grid(values)}{',' * 55}\nMax,36{',' * 54}\n",
    "margin": lambda values: "".join(f",,{line}\n" for line in format_grid(values).splitlines()),
    "blank_lines": lambda values: format_grid(values, lineterminator="\r\r\n"),
}


@pytest.mark.parametrize(
    ("name", "encoding"),
    [*product(EXPORTS, ["utf-8-sig"]), *product(["plain", "titles", "units"], ["utf-16", "cp1252"])],
)
def test_export_gives_its_values(tmp_path, celsius, name, encoding):
    (file := tmp_path / "a.csv").write_bytes(EXPORTS[name](celsius).encode(encoding))
    assert is_grid(file)
    np.testing.assert_allclose(decode_image(file), celsius, atol=1e-4)


def test_empty_cells_are_missing_values(tmp_path, celsius):
    values = celsius.copy()
    values[0, :3] = values[5, -1] = values[-1, -1] = values[9, 9] = np.nan
    (file := tmp_path / "a.csv").write_text(format_grid(values))
    np.testing.assert_allclose(decode_image(file), values, atol=1e-4)


@pytest.mark.parametrize(
    ("export", "message"),
    [
        (lambda values: format_grid(values)[:-100], "Line 64 has"),
        (lambda values: format_grid(values)[:-280], "Line 64 has"),
        (lambda values: format_flir_tools(values) + "\n" + format_flir_tools(values, 2), "several frames"),
        (lambda values: format_grid(values) + "Frame 2\n" + format_grid(values), "several frames"),
        (lambda values: format_grid(values, float_format="%.2f").replace(".", ","), "decimal commas"),
        (lambda values: format_grid(values).replace(f",{values[30, 30]},", ",error,", 1), "'error'"),
        (lambda values: "path,spectrum\na.png,thermal\n", "no grid"),
    ],
)
def test_malformed_grid_is_rejected(tmp_path, celsius, export, message):
    (file := tmp_path / "a.csv").write_text(export(celsius))
    with pytest.raises(ImageError, match=message):
        decode_image(file)


def test_tables_are_not_grids(tmp_path, celsius):
    rng = np.random.default_rng(0)
    templates = rng.normal(size=(50, 64))
    landmarks = np.linspace([100, 300], [150, 400], 68).ravel() + rng.normal(size=(50, 1)).cumsum(axis=0)
    named = pd.DataFrame(celsius).rename(columns=lambda index: f"{'xy'[index % 2]}{index // 2}")
    manifest = named.to_csv().replace("\n", "\na.png" + "," * 56 + "\n", 1)  # its first row has no numbers
    for text in (
        manifest,
        format_grid(templates),
        format_grid(landmarks),
        named.to_csv(),
        "path,spectrum\na.png,thermal\n",
        "",
    ):
        (file := tmp_path / "a.csv").write_text(text)
        assert not is_grid(file)
    for array in (templates, landmarks, np.arange(50), np.zeros((50, 5, 2)), np.array(["a"])):
        np.save(file := tmp_path / "a.npy", array)
        assert not is_grid(file)


@pytest.mark.parametrize("index", [np.s_[:], np.s_[None], np.s_[..., None]])
def test_array_gives_its_values(tmp_path, celsius, index):
    np.save(file := tmp_path / "a.npy", np.asfortranarray(celsius.astype(">f8"))[index])
    assert is_grid(file)
    np.testing.assert_allclose(decode_image(file), celsius, atol=1e-4)


def test_array_stack_is_a_video(tmp_path, celsius):
    np.save(file := tmp_path / "a.npy", stack := celsius + np.arange(5)[:, None, None])
    assert is_grid(file) and is_video(file)
    with open_video(file) as video:
        np.testing.assert_allclose([frame.image for frame in video.read_frames([1, 4])], stack[[1, 4]], atol=1e-4)


def test_unusable_arrays_are_rejected(tmp_path, celsius):
    file = tmp_path / "a.npy"
    for array, message in ((celsius.astype(object), "no array of numbers"), (np.stack([celsius] * 3), "three frames")):
        np.save(file, array)
        with pytest.raises(ImageError, match=message):
            decode_image(file)
    file.write_bytes(file.read_bytes()[:-8])
    with pytest.raises(ImageError, match="truncated"):
        decode_image(file)


def test_selection_distinguishes_grids_from_tables(tmp_path, celsius):
    for name in ("ann.csv", "cy.csv"):
        (tmp_path / name).write_text(format_grid(celsius))
    np.save(tmp_path / "bob.npy", celsius)
    np.save(tmp_path / "templates.npy", np.random.default_rng(0).normal(size=(50, 64)))
    Image.new("L", (8, 8)).save(tmp_path / "cy.png")
    (tmp_path / "list.csv").write_text("path,spectrum,subject\nann.csv,thermal,Ann\n")

    def select_rows(path):
        table = build_image_table(ImageSelection([path], "thermal", cropped=True, name_by="file"))
        return [(file.removeprefix(f"{tmp_path}/"), subject) for file, subject in table[["file", "subject"]].to_numpy()]

    assert select_rows(tmp_path) == [("ann.csv", "ann"), ("bob.npy", "bob"), ("cy.png", "cy")]
    assert select_rows(tmp_path / "ann.csv") == [("ann.csv", "ann")]
    assert select_rows(tmp_path / "list.csv") == [("ann.csv", "Ann")]
