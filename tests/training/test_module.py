"""The module, the DataModule and the label callback under a user's own Trainer, and with Lightning's tools."""

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import (
    EMAWeightAveraging,
    LearningRateMonitor,
    ModelCheckpoint,
    StochasticWeightAveraging,
    WeightAveraging,
)
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner

import crossface
from crossface.data import load_dataset
from crossface.training import CrossSpectralDataModule, PseudoLabelCallback, build_labeler

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*LeafSpec")  # Lightning's advice


class StepRecorder(lightning.Callback):
    def __init__(self):
        self.rates, self.weights = [], []

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.rates.append(optimizer.param_groups[0]["lr"])

    def on_train_batch_end(self, trainer, module, *_):
        self.weights.append(torch.cat([parameter.detach().flatten() for parameter in module.network.parameters()]))


def test_the_defaults_train_the_model_that_the_command_trains(faces, trained, results, build_module, fit_module):
    expected = results(trained)
    trainer = fit_module(
        module := build_module(), [PseudoLabelCallback()], max_epochs=2, precision=expected["precision"]
    )
    assert trainer.callback_metrics["val/auc"].item() == pytest.approx(expected["epochs"][-1]["val"]["auc"])
    images = sorted(faces.glob("test0000/thermal*"))
    np.testing.assert_array_equal(
        module.model.embed(images, "thermal"), crossface.load(trained).embed(images, "thermal")
    )


def test_a_checkpoint_from_within_an_epoch_resumes(build_module, fit_module, tmp_path):
    checkpoint = ModelCheckpoint(tmp_path, every_n_train_steps=1)
    fit_module(build_module(), [PseudoLabelCallback(), checkpoint], max_epochs=2, max_steps=1)
    callbacks = [labels := PseudoLabelCallback(), ModelCheckpoint(tmp_path, every_n_train_steps=1)]
    fit_module(build_module(), callbacks, checkpoint.best_model_path, max_epochs=2)
    assert labels.statistics["epoch"] == 2 and labels.statistics["stability"] > 0.5


@pytest.mark.parametrize(
    ("callbacks", "max_epochs", "message"),
    [
        ([], 1, "Add PseudoLabelCallback"),
        ([PseudoLabelCallback()], -1, "needs a positive max_epochs"),
        ([PseudoLabelCallback(), StochasticWeightAveraging(1e-3)], 2, "StochasticWeightAveraging is not supported"),
    ],
)
def test_a_trainer_that_cannot_train_it_is_refused(callbacks, max_epochs, message, build_module, fit_module):
    with pytest.raises(crossface.CrossfaceError, match=message):
        fit_module(build_module(), callbacks, max_epochs=max_epochs, enable_checkpointing=False)


@pytest.mark.parametrize("method", ["lr_find", "scale_batch_size"])
def test_the_tuner_is_refused_by_name(method, faces, build_module):
    tuner = Tuner(lightning.Trainer(accelerator="cpu", logger=False, max_epochs=1, callbacks=[PseudoLabelCallback()]))
    datamodule = CrossSpectralDataModule(load_dataset("manifest", root=faces))
    with pytest.raises(crossface.CrossfaceError, match=f"Tuner.{method}"):
        getattr(tuner, method)(build_module(), datamodule=datamodule)


@pytest.mark.parametrize("interval", ["step", "epoch"])
def test_the_monitor_logs_the_rate_of_the_coming_step(interval, build_module, fit_module, tmp_path):
    callbacks = [PseudoLabelCallback(), monitor := LearningRateMonitor(interval), steps := StepRecorder()]
    options = {"max_epochs": 2, "limit_train_batches": 2, "limit_val_batches": 0, "log_every_n_steps": 1}
    fit_module(build_module(), callbacks, logger=CSVLogger(tmp_path), **options)
    assert len(set(steps.rates)) == 4
    assert list(monitor.lrs.values()) == [steps.rates if interval == "step" else steps.rates[::2]]


def test_weight_averaging_gives_the_validated_and_the_final_model(faces, build_module, fit_module):
    labeler = build_labeler(load_dataset("manifest", root=faces), "supervised")
    module, steps = build_module(optimizer={"lr": 0.01}), StepRecorder()
    trainer = fit_module(module, [PseudoLabelCallback(labeler), steps, WeightAveraging()], max_epochs=2)
    weights = torch.cat([parameter.detach().flatten() for parameter in module.model.network.parameters()])
    torch.testing.assert_close(weights, torch.stack(steps.weights).mean(0))
    metrics = module.datamodule.score_validation(module.model)
    assert trainer.callback_metrics["val/auc"].item() == pytest.approx(metrics["auc"])

    refitted = build_module()
    refitted.network.load_state_dict(module.network.state_dict())
    fit_module(refitted, [PseudoLabelCallback(labeler)], limit_train_batches=0)
    torch.testing.assert_close(module.model.head.to_tensors(), refitted.model.head.to_tensors())


def test_a_run_with_an_ema_resumes_to_the_same_scores(run, tiny, scores):
    ema = f"+callbacks.ema._target_={EMAWeightAveraging.__module__}.EMAWeightAveraging", "+callbacks.ema.decay=0.5"
    overrides = *tiny, *ema, "optimizer.schedule=constant"
    interrupted = run("train", *overrides)
    run("train", f"resume={interrupted}", "trainer.max_epochs=2")
    assert scores(interrupted) == scores(run("train", *overrides, "trainer.max_epochs=2"))
