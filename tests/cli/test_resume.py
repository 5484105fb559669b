import shutil
import signal
import subprocess
import sys

import pytest

from crossface.cli.main import main
from crossface.training.module import CrossSpectralModule


@pytest.fixture(scope="module")
def uninterrupted(run, small):
    return run("train", *small, "trainer.max_epochs=3")


def assert_same_run(directory, uninterrupted):
    for name in ("scores/all.csv", "pseudo_labels.csv", "model.safetensors"):
        assert (directory / name).read_bytes() == (uninterrupted / name).read_bytes()


@pytest.mark.parametrize("epoch", [0, 2])
def test_a_stopped_run_ends_as_an_unbroken_one(uninterrupted, run, small, results, tmp_path, monkeypatch, epoch):
    def run_step_or_terminate(self, batch, batch_idx):
        if (self.current_epoch, batch_idx) == (epoch, 1):
            signal.raise_signal(signal.SIGTERM)
        return step(self, batch, batch_idx)

    step = CrossSpectralModule.training_step
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(CrossSpectralModule, "training_step", run_step_or_terminate)
        run("train", *small, "trainer.max_epochs=3", "logger=wandb", directory=tmp_path)
    assert (results(tmp_path)["status"], len(results(tmp_path)["epochs"])) == ("failed", epoch)

    main(["train", f"resume={tmp_path}"])
    assert_same_run(tmp_path, uninterrupted)
    assert [item["epoch"] for item in results(tmp_path)["epochs"]] == [1, 2, 3]
    assert len({file.name for file in tmp_path.glob("wandb/offline-run-*/*.wandb")}) == 1


def test_a_killed_process_resumes(uninterrupted, small, tmp_path):
    command = [sys.executable, "-m", "src.train", *small, "trainer.max_epochs=3", f"hydra.run.dir={tmp_path}"]
    command.append("report.enabled=false")
    with subprocess.Popen(command, cwd=__file__.rpartition("tests")[0], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "Epoch 2: training" in line)
        process.kill()
    main(["train", f"resume={tmp_path}"])
    assert_same_run(tmp_path, uninterrupted)


def test_a_finished_run_can_be_extended_by_repeating_its_command(run, small, tmp_path):
    steady = [*small, "optimizer.schedule=constant"]  # a cosine's shape depends on the number of epochs
    uninterrupted = run("train", *steady, "trainer.max_epochs=3")
    directory = shutil.copytree(run("train", *steady), tmp_path / "moved")
    for _ in range(2):
        run("train", *steady, f"resume={directory}", "trainer.max_epochs=3")
        assert_same_run(directory, uninterrupted)


def test_other_settings_or_data_are_refused(trained, refusal, own_faces, results, tmp_path):
    directory = shutil.copytree(trained, tmp_path / "run")
    assert "drop clustering.eps=0.1" in refusal("train", f"resume={directory}", "clustering.eps=0.1")
    manifest = own_faces / "manifest.csv"
    manifest.write_text("\n".join(manifest.read_text().splitlines()[:-1]))
    assert "data has changed" in refusal("train", f"resume={directory}", f"data.root={own_faces}")
    assert results(directory) == results(trained)
    assert "not a run directory" in refusal("train", f"resume={own_faces}")
