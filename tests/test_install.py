import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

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


def test_it_trains_in_an_empty_folder_with_a_users_configs_and_parts(wheel, faces, results, tmp_path):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", "--no-deps", "--no-index", "--target", site, wheel], check=True)
    own = {"conf/data/lab.yaml": f"name: manifest\nroot: {faces}\n", "conf/experiment/lab.yaml": EXPERIMENT}
    for name, text in (own | {"site/lab_parts.py": PARTS}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def run_installed(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        subprocess.run([site / "bin/crossface", *arguments], cwd=tmp_path, env=environment, check=True)

    run_installed("train", "--config-dir", "conf", "+experiment=lab", "crop.size=64", "trainer.max_epochs=1")
    (directory,) = tmp_path.glob("runs/*/*")
    assert "git_commit: null" in (directory / "config.yaml").read_text() and (directory / "report.html").is_file()
    run_installed("train", f"resume={directory}", "trainer.max_epochs=2", "report.enabled=false")
    assert len(results(directory)["epochs"]) == 2
