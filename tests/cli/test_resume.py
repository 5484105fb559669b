import shutil
import signal

import pytest
from lightning.pytorch import Callback

import crossface
from crossface.cli.main import main
from crossface.training import CrossSpectralModule

THREE_EPOCHS = ["trainer.max_epochs=3", "optimizer.batch_size=12"]  # of two batches each


@pytest.fixture(scope="module")
def uninterrupted(tiny, tmp_path_factory):
    """A finished run. Its sibling `snapshot` has the files that a SIGKILL within epoch 2 would have left."""
    directory = tmp_path_factory.mktemp("uninterrupted") / "run"

    class Snapshot(Callback):
        def on_train_batch_start(self, trainer, module, batch, batch_idx):
            if (trainer.current_epoch, batch_idx) == (1, 1):
                shutil.copytree(directory, directory.with_name("snapshot"))

    crossface.train(crossface.load_config([*tiny, *THREE_EPOCHS, "report.enabled=false"]), directory, [Snapshot()])
    return directory


def assert_same_run(directory, uninterrupted):
    for name in ("scores/all.csv", "pseudo_labels.csv", "model.safetensors"):
        assert (directory / name).read_bytes() == (uninterrupted / name).read_bytes()


def test_a_terminated_run_ends_as_an_uninterrupted_one(uninterrupted, tiny, results, tmp_path, monkeypatch):
    def run_step_or_terminate(self, batch, batch_idx):
        if (self.current_epoch, batch_idx) == (epoch, 1):
            signal.raise_signal(signal.SIGTERM)
        return step(self, batch, batch_idx)

    step, resume = CrossSpectralModule.training_step, [f"resume={tmp_path}"]
    start = [*tiny, *THREE_EPOCHS, "logger=wandb", "report.enabled=false", f"hydra.run.dir={tmp_path}"]
    start.remove("logger=none")
    for epoch, overrides in [(0, start), (2, resume)]:
        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
            patch.setattr(CrossSpectralModule, "training_step", run_step_or_terminate)
            main(["train", *overrides])
        assert (results(tmp_path)["status"], len(results(tmp_path)["epochs"])) == ("failed", epoch)

    main(["train", *resume])
    assert_same_run(tmp_path, uninterrupted)
    assert [item["epoch"] for item in results(tmp_path)["epochs"]] == [1, 2, 3]
    assert len({file.name for file in tmp_path.glob("wandb/offline-run-*/*.wandb")}) == 1


def test_the_files_of_a_killed_run_resume(uninterrupted):
    main(["train", f"resume={uninterrupted.with_name('snapshot')}"])
    assert_same_run(uninterrupted.with_name("snapshot"), uninterrupted)


def test_a_finished_run_can_be_extended_by_repeating_its_command(run, tiny, tmp_path):
    overrides = [*tiny, "optimizer.schedule=constant"]  # a cosine's shape depends on the number of epochs
    uninterrupted = run("train", *overrides, "trainer.max_epochs=2")
    directory = shutil.copytree(run("train", *overrides), tmp_path / "moved")
    for _ in range(2):
        run("train", *overrides, f"resume={directory}", "trainer.max_epochs=2")
        assert_same_run(directory, uninterrupted)


def test_other_settings_or_data_are_refused(trained, refusal, own_faces, results, tmp_path):
    directory = shutil.copytree(trained, tmp_path / "run")
    assert "drop clustering.eps=0.1" in refusal("train", f"resume={directory}", "clustering.eps=0.1")
    manifest = own_faces / "manifest.csv"
    manifest.write_text("\n".join(manifest.read_text().splitlines()[:-1]))
    assert "data has changed" in refusal("train", f"resume={directory}", f"data.root={own_faces}")
    assert results(directory) == results(trained)
    assert "not a run directory" in refusal("train", f"resume={own_faces}")
