import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat

import crossface

STORED = Path(__file__).parents[1] / "stored"


def test_templates_are_written_for_other_tools(trained, faces, command, tmp_path):
    files = [shutil.copy(faces / f"test000{i}/thermal000.png", tmp_path / f"={i}é.png") for i in range(3)]
    expected, flags = crossface.load(trained).embed(files, "thermal"), ("--weights", trained, "--spectrum", "lwir")
    for suffix in ("npz", "mat", "csv"):
        command("embed", *flags, *files, "--cropped", "--out", output_file := tmp_path / f"t.{suffix}")
        assert output_file.stat().st_mode & 0o077 == 0
    stored, matlab, table = (
        np.load(tmp_path / "t.npz"),
        loadmat(tmp_path / "t.mat", squeeze_me=True),
        pd.read_csv(output_file),
    )
    for templates in (stored["templates"], matlab["templates"], table.iloc[:, 3:]):
        np.testing.assert_allclose(templates, expected, atol=1e-6)
    assert list(stored["subject"]) == list(matlab["subject"]) == ["=0é", "=1é", "=2é"]
    assert table["subject"][0] == "'=0é"
    command("embed", *flags, *files, "--out", output_file, refused="exists")
    command("embed", *flags, *files, "--out", "t.xlsx", refused="must end in")


def test_onnx_runtime_gives_the_models_templates(trained, faces, command, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    command("export", trained, "--onnx", file := tmp_path / "model.onnx")
    model, session = crossface.load(trained), onnxruntime.InferenceSession(file)
    for spectrum, count in (("visible", 1), ("thermal", 7)):
        files = sorted(faces.glob(f"test*/{spectrum}*"))[:count]
        (templates,) = session.run([spectrum], {"crops": model.crops(files, spectrum)})
        np.testing.assert_allclose(templates, model.embed(files, spectrum), atol=1e-4)
    command("export", trained, "--onnx", file, refused="exists")
    assert str(Path(crossface.__file__).parent).encode() not in file.read_bytes()


def test_subspaces_are_not_exported(command, tmp_path):
    command("export", STORED / "format_3", "--onnx", tmp_path / "model.onnx", refused="Only a network")


def test_export_names_the_missing_extra(trained, command, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)  # makes the import raise ImportError
    command("export", trained, "--onnx", tmp_path / "model.onnx", refused=r"pip install .*onnx")
    assert not list(tmp_path.iterdir())
