import re
from pathlib import Path

import lightning
import pytest

from crossface import plugins
from crossface.data import load_dataset
from crossface.training import CrossSpectralDataModule, CrossSpectralModule, build_model


@pytest.fixture
def documented_plugins(monkeypatch):
    """Registers the examples of docs/extending.md. They, and whatever the test registers, are removed afterwards."""
    monkeypatch.setattr(plugins, "_factories", {kind: dict(names) for kind, names in plugins._factories.items()})
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, {"__name__": "my_parts"})


@pytest.fixture
def build_module(backbone_weights):
    """A function that builds the module of the `small` overrides."""

    def build(**options):
        backbone = {"family": "timm", "name": "efficientnet_b0.ra_in1k", "stage": 2, "weights": str(backbone_weights)}
        return CrossSpectralModule(build_model(backbone, crop={"size": 32}), template_size=128, **options)

    return build


@pytest.fixture
def fit_module(faces, tmp_path):
    """A function that fits a module under a plain Trainer, and returns that."""

    def fit(module, callbacks, checkpoint=None, root=faces, **options):
        defaults = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "max_epochs": 1}
        trainer = lightning.Trainer(
            accelerator="cpu", callbacks=callbacks, default_root_dir=tmp_path, **defaults | options
        )
        trainer.fit(module, CrossSpectralDataModule(load_dataset("manifest", root=root)), ckpt_path=checkpoint)
        return trainer

    return fit
