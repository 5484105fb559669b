"""`crossface.load_config`, `train` and `evaluate`."""

import gc
import importlib
import logging
import os
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hydra
import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from omegaconf import OmegaConf

import crossface
from crossface import CrossfaceError
from crossface.runs.directory import read_config


@pytest.fixture
def load_config(tiny):
    return lambda *overrides: crossface.load_config([*tiny, "report.enabled=false", *overrides])


class MetricRecorder(Callback):
    def __init__(self):
        self.metrics = []

    def on_train_epoch_end(self, trainer, module):
        self.metrics.append({name: value.item() for name, value in trainer.callback_metrics.items()})


def test_train_and_evaluate_write_what_the_commands_write(tiny_trained, load_config, results, scores, tmp_path):
    config = load_config("trainer.max_epochs=2")
    original = OmegaConf.to_container(config)
    result = crossface.train(config, output_directory=tmp_path / "run")
    assert OmegaConf.to_container(config) == original
    assert result.run_directory == tmp_path / "run" and result.metrics == results(tiny_trained)["protocols"]
    directories = tiny_trained, result.run_directory
    files = [{file.relative_to(root) for file in root.rglob("*")} for root in directories]
    assert files[0] == files[1]
    assert len({(root / "model.safetensors").read_bytes() for root in directories}) == 1
    assert result.model.template_size == 128 and result.objective == result.epochs[-1]["val"]["eer"]

    evaluation = crossface.evaluate(crossface.load_config(f"weights={tiny_trained} logger=none"))
    assert scores(evaluation.run_directory) == scores(tiny_trained)
    assert evaluation.run_directory.is_relative_to(Path("runs").absolute())
    assert (evaluation.run_directory / "report.html").is_file()


def test_one_config_trains_twice_with_changed_values_and_leaves_the_process_unchanged(load_config):
    def get_process_state():
        level = logging.getLogger("lightning.pytorch").level
        return dict(os.environ), level, gc.get_threshold(), signal.getsignal(signal.SIGTERM), list(warnings.filters)

    config = load_config()
    first, state = crossface.train(config), get_process_state()
    config.trainer.max_epochs = 2
    with ThreadPoolExecutor() as pool:  # as under a notebook kernel that runs cells outside the main thread
        second = pool.submit(crossface.train, config).result()
    assert (len(first.epochs), len(second.epochs)) == (1, 2) and first.run_directory != second.run_directory
    assert get_process_state() == state


def test_a_callback_sees_every_epoch_and_early_stopping_ends_a_complete_run(load_config, run, scores, tmp_path):
    recorder, stopping = MetricRecorder(), EarlyStopping("val/eer", min_delta=1, patience=2)
    best = ModelCheckpoint(tmp_path / "best", monitor="val/auc", mode="max")
    result = crossface.train(load_config("trainer.max_epochs=9"), tmp_path / "run", [recorder, stopping, best])
    assert len(result.epochs) == 3 and Path(best.best_model_path).is_file()
    for logged, epoch in zip(recorder.metrics, result.epochs, strict=True):
        expected = [epoch["val"][name] for name in ("eer", "auc", "rank1")]
        assert [logged[f"val/{name}"] for name in ("eer", "auc", "rank1")] == pytest.approx(expected)
        assert np.isnan(logged["val/tar_at_far_0.01"])  # two subjects give fewer than 100 impostor pairs
    assert crossface.load(result.run_directory).head is not None
    assert scores(run("evaluate", f"weights={result.run_directory}", "logger=none")) == scores(result.run_directory)


def test_early_stopping_from_the_config_follows_the_validation_interval(load_config):
    overrides = "callbacks=early_stopping", "callbacks.early_stopping.patience=1", "trainer.check_val_every_n_epoch=2"
    config = load_config(*overrides, "+callbacks.early_stopping.min_delta=1", "trainer.max_epochs=9")
    assert ["val" in epoch for epoch in crossface.train(config).epochs] == [False, True, False, True]


def test_an_interrupt_is_raised_and_the_run_resumes(load_config, tiny_trained, scores, tmp_path):
    class Interrupter(Callback):
        def on_train_batch_start(self, trainer, *_):
            if trainer.current_epoch == 1:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        crossface.train(
            load_config("trainer.max_epochs=2", "evaluation.before_training=true"), tmp_path, [Interrupter()]
        )
    result = crossface.train(crossface.load_config([f"resume={tmp_path}"]))
    assert result.run_directory == tmp_path and scores(tmp_path) == scores(tiny_trained)
    assert result.results["before_training"]["all"]["auc"] > 0.5


@pytest.mark.parametrize(
    ("overrides", "callbacks", "message"),
    [
        ("clustering.epz=1", [], "Did you mean eps"),
        ("objective_metric=test/eer", [], "objective_metric: Input should be 'val/eer'"),
        ("mode=supervised clustering.eps=0.5", [], "would do nothing"),
        ("scheduler=step optimizer.schedule=constant", [], "with scheduler="),
        ("+optimizer.speed=1", [], "optimizer: .*speed"),
        ("+optimizer._target_=torch.optim.Absent", [], "optimizer: cannot build"),
        ("+scheduler.gamma=1", [], "scheduler._target_"),
        ("callbacks=early_stopping trainer.limit_val_batches=0", [], "Monitoring val/eer needs"),
        ("", [EarlyStopping("val/tar_at_far_0.01")], "too few impostor pairs"),
    ],
)
def test_errors_are_raised_as_crossface_errors(load_config, overrides, callbacks, message):
    with pytest.raises(CrossfaceError, match=message):
        crossface.train(load_config(*overrides.split()), callbacks=callbacks)


def test_optimizers_and_schedulers_come_from_targets_that_the_model_file_omits(load_config, run, tmp_path):
    overrides = "+optimizer._target_=torch.optim.SGD +optimizer.momentum=0.8 scheduler=step scheduler.step_size=1"
    crossface.train(load_config(*overrides.split()), tmp_path)
    run("train", f"resume={tmp_path}", "trainer.max_epochs=2")
    (group,) = torch.load(tmp_path / "checkpoints/last.ckpt")["optimizer_states"][0]["param_groups"]
    assert (group["momentum"], group["weight_decay"], group["lr"]) == pytest.approx((0.8, 0.05, 1e-3 * 0.1**2))
    assert read_config(tmp_path)["optimizer"]["_target_"] == "torch.optim.SGD"
    assert b"torch.optim" not in (tmp_path / "model.safetensors").read_bytes()


def test_the_before_training_row_has_a_fitted_template(load_config):
    result = crossface.train(load_config("optimizer.lr=1e-12", "evaluation.before_training=true"))
    before, after = result.results["before_training"]["all"], result.metrics["all"]
    assert (before["auc"], before["eer"]) == pytest.approx((after["auc"], after["eer"]), abs=1e-3)


def test_load_config_reads_a_config_directory_inside_a_users_hydra_application(tmp_path):
    (tmp_path / "my conf/data").mkdir(parents=True)
    (tmp_path / "my conf/data/lab.yaml").write_text("name: manifest\nroot: faces\n")
    (tmp_path / "application.yaml").write_text("answer: 42\n")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert crossface.load_config(["data=lab"], tmp_path / "my conf").data.root == "faces"
        assert hydra.compose("application").answer == 42


def test_the_optuna_search_reports_its_best_trial(tiny, results, tmp_path, monkeypatch, capsys):
    pytest.importorskip("optuna")
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "experiments")
    overrides = [*tiny, "report.enabled=false", "objective_metric=val/auc"]
    monkeypatch.setattr(sys, "argv", ["search", "--output-directory", str(tmp_path), "--trials", "2", *overrides])
    importlib.import_module("optuna_search").main()
    trials = [results(tmp_path / trial) for trial in "01"]
    best = max(trial["validation"]["all"]["auc"] for trial in trials if trial["status"] == "finished")
    assert f"Best val/auc: {best:.4f}" in capsys.readouterr().out
    assert {trial["split"] for trial in trials} == {"val"}
