import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement

import crossface.networks
import crossface.training  # noqa: F401  (registers the built-in components before the registry is copied)
from crossface import plugins
from crossface.cli.main import main

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]

PARTS = """
import crossface
from torch import nn

crossface.register("backbone", "patches")(lambda image_size, weights: nn.Conv2d(3, 8, 8, 8))
crossface.register("attention", "mixer")(lambda channels: nn.Conv2d(channels, channels, 1))
crossface.register("loss", "pull")(lambda: lambda rows, labels, centroids, _: -(rows * centroids[labels]).sum(1).mean())
"""
EXPERIMENT = """# @package _global_
defaults:
  - override /data: lab
  - override /backbone: patches
  - override /attention: mixer
  - override /loss: pull
  - override /mode: supervised
plugins: [lab_parts]
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("source")
    for name in ("src", "conf"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, directory)
    subprocess.run([*PIP, "wheel", "--no-deps", "--no-build-isolation", "--no-index", "."], cwd=directory, check=True)
    return next(directory.glob("*.whl"))


def test_the_wheel_holds_every_file_under_one_name(wheel):
    expected = {
        file.relative_to(directory).as_posix() if directory.name != "conf" else file.relative_to(ROOT).as_posix()
        for directory in (ROOT / "src/crossface", ROOT / "conf")
        for file in directory.rglob("*.*")
        if file.suffix != ".pyc"
    }
    with ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == {
            f"crossface/{n}" for n in expected
        }


def test_the_cpu_requirements_have_faiss_cpu_and_no_copyleft_extra():
    lines = subprocess.check_output(["make", "-s", "-C", ROOT, "cpu-requirements"], text=True).splitlines()
    names = [item.name for item in map(Requirement, lines) if not item.marker or item.marker.evaluate()]
    assert names.count("faiss-cpu") == 1 and "torch" in names
    assert not {"faiss-gpu", "av", "flyr", "pillow-heif"} & set(names)


def test_it_trains_in_an_empty_directory_with_a_users_configs_and_plugins(wheel, faces, results, tmp_path, monkeypatch):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", "--no-deps", "--no-index", "--target", site, wheel], check=True)
    own = {"conf/data/lab.yaml": f"name: manifest\nroot: {faces}\n", "conf/experiment/lab.yaml": EXPERIMENT}
    for name, text in (own | {"site/lab_parts.py": PARTS}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    overrides = "+experiment=lab", "crop.size=32", "trainer.max_epochs=1", "report.enabled=false"
    command = [site / "bin/crossface", "train", "--config-dir", "conf", *overrides, "evaluation.before_training=false"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    (directory,) = tmp_path.glob("runs/*/*")
    assert "git_commit: null" in (directory / "config.yaml").read_text()

    # This process has not imported the plug-ins, and gets no --config-dir.
    monkeypatch.syspath_prepend(site)
    for kind in ("attention", "backbone", "loss"):
        monkeypatch.setitem(plugins._factories, kind, dict(plugins._factories[kind]))
    main(["train", f"resume={directory}", "trainer.max_epochs=2"])
    assert len(results(directory)["epochs"]) == 2
