"""The module, the DataModule and the label callback under a user's own Trainer."""

import lightning
import numpy as np
import pytest
from lightning.pytorch.callbacks import ModelCheckpoint

import crossface
from crossface.data import load_dataset
from crossface.training import CrossSpectralDataModule, CrossSpectralModule, PseudoLabelCallback, build_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*LeafSpec")  # Lightning's advice


def fit_module(faces, callbacks, checkpoint=None, **options):
    module = CrossSpectralModule(build_model(crop={"size": 64}), template_size=128)
    trainer = lightning.Trainer(accelerator="cpu", logger=False, callbacks=callbacks, **options)
    trainer.fit(module, CrossSpectralDataModule(load_dataset("manifest", root=faces)), ckpt_path=checkpoint)
    return module, trainer


def test_the_defaults_train_the_model_that_the_command_trains(faces, run, small, results, tmp_path):
    trained = run("train", *small, "recipe=adaptive")
    expected = results(trained)
    options = {"max_epochs": 2, "precision": expected["precision"], "default_root_dir": tmp_path}
    module, trainer = fit_module(faces, [PseudoLabelCallback()], **options)
    assert trainer.callback_metrics["val/auc"].item() == pytest.approx(expected["epochs"][-1]["val"]["auc"])
    images = sorted(faces.glob("test0000/thermal*"))
    np.testing.assert_array_equal(
        module.model.embed(images, "thermal"), crossface.load(trained).embed(images, "thermal")
    )


def test_a_checkpoint_from_within_an_epoch_resumes(faces, tmp_path):
    checkpoint = ModelCheckpoint(tmp_path, every_n_train_steps=1)
    fit_module(faces, [PseudoLabelCallback(), checkpoint], max_epochs=2, max_steps=1)
    callbacks = [labels := PseudoLabelCallback(), ModelCheckpoint(tmp_path, every_n_train_steps=1)]
    fit_module(faces, callbacks, checkpoint.best_model_path, max_epochs=2)
    assert labels.statistics["epoch"] == 2 and labels.statistics["stability"] > 0.5


@pytest.mark.parametrize(
    ("callbacks", "max_epochs", "message"),
    [([], 1, "Add PseudoLabelCallback"), ([PseudoLabelCallback()], -1, "needs a positive max_epochs")],
)
def test_a_trainer_that_cannot_train_it_is_refused(faces, callbacks, max_epochs, message):
    with pytest.raises(crossface.CrossfaceError, match=message):
        fit_module(faces, callbacks, max_epochs=max_epochs, enable_checkpointing=False)
