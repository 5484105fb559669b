"""A model that is trained under a user's own Trainer records its data. It starts from one of the default recipe."""

from pathlib import Path

import lightning
import pandas as pd
import pytest

import crossface
from crossface.data import load_dataset
from crossface.data.readers.demo import DemoConfig, write_demo
from crossface.recognition.model_file import save_model
from crossface.training import (
    CrossSpectralDataModule,
    CrossSpectralModule,
    FrozenVisibleModule,
    PseudoLabelCallback,
    build_labeler,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*LeafSpec")  # Lightning's advice

STORED = Path(__file__).parents[1] / "stored/format_6"


@pytest.fixture
def root(tmp_path):
    config = DemoConfig(train_people=4, val_people=2, test_people=0, frames=4, image_size=64, seed=3)
    write_demo(tmp_path / "faces", config)
    return tmp_path / "faces"


def fit_module(module, root, **options):
    dataset = load_dataset("manifest", root=root)
    callbacks = [PseudoLabelCallback(build_labeler(dataset, "supervised"))]
    trainer = lightning.Trainer(
        accelerator="cpu", logger=False, enable_checkpointing=False, callbacks=callbacks, max_epochs=2, **options
    )
    trainer.fit(module, CrossSpectralDataModule(dataset))
    return trainer


@pytest.mark.parametrize("module_class", [CrossSpectralModule, FrozenVisibleModule])
def test_its_training_subjects_are_refused(module_class, root, refusal, command, tmp_path):
    fit_module(module := module_class(crossface.load(STORED)), root)
    assert module.model.training_data[:-1] == crossface.load(STORED).training_data != []
    save_model(module.model, file := tmp_path / "model.safetensors")
    pd.read_csv(root / "manifest.csv").query("split == 'train'").assign(split="test").to_csv(root / "manifest.csv")
    assert "was trained on" in refusal("evaluate", f"weights={file}", "data=manifest", f"data.root={root}")
    flags = "--split", "test", "--keep-statistics", "--out", tmp_path / "new"
    command("calibrate", "--weights", file, root, *flags, refused="not trained on")


def test_a_checkpoint_carries_the_record(root, tmp_path):
    trainer = fit_module(module := CrossSpectralModule(crossface.load(STORED)), root, limit_val_batches=0)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    (initial := crossface.load(STORED)).training_data = []
    loaded = CrossSpectralModule.load_from_checkpoint(tmp_path / "last.ckpt", model=initial)
    assert loaded.model.training_data == module.model.training_data and len(loaded.model.training_data) == 2
