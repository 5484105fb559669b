from importlib.resources import files

import pytest
import yaml

from crossface import load_config
from crossface.data import load_dataset
from crossface.plugins import create_component

QUICK = [
    *("backbone.stage=2", "crop.size=32", "trainer.max_epochs=1"),
    *("trainer.accelerator=cpu", "logger=none", "evaluation.before_training=false"),
]


@pytest.fixture(scope="session")
def read_dataset():
    """Return a function that calls a reader with the defaults of its config file."""

    def read_dataset(name, root, **overrides):
        defaults = yaml.safe_load((files("crossface.conf") / "data" / f"{name}.yaml").read_text())
        return create_component("reader", defaults.pop("name"), **defaults | {"root": root} | overrides)

    return read_dataset


@pytest.fixture(scope="session")
def create_empty_files():
    """Return a function that creates empty files, which suffice because readers parse only paths."""

    def create_empty_files(root, paths):
        for path in paths:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).touch()
        return root

    return create_empty_files


@pytest.fixture(scope="session")
def save_image():
    def save_image(image, file):
        file.parent.mkdir(parents=True, exist_ok=True)
        image.save(file)

    return save_image


@pytest.fixture(scope="session")
def load_experiment(yunet):
    """Return a function that gives an experiment's config and dataset, with faces detected in whole frames."""

    def load_experiment(name, root):
        config = load_config([f"+experiment={name}", f"data.root={root}", f"data.detector={yunet}"])
        return config, load_dataset(config.data)

    return load_experiment


@pytest.fixture(scope="session")
def run_experiment(run, results, yunet):
    """Return a function that trains one epoch, asserts that `root` is unmodified, and returns results and config."""

    def run_experiment(name, root, *overrides):
        def get_change_times():
            return {file: file.stat().st_ctime_ns for file in [root, *root.rglob("*")]} if root else None

        before, data = get_change_times(), [f"data.root={root or 'null'}", f"data.detector={yunet}"]
        directory = run("train", f"+experiment={name}", *data, *QUICK, *overrides)
        assert get_change_times() == before and (directory / "model.safetensors").is_file()
        assert results(directory)["epochs"][0]["clusters"] >= 2
        return results(directory), yaml.safe_load((directory / "config.yaml").read_text())

    return run_experiment
