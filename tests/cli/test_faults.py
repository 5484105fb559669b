"""Stops, full disks and damage. Resuming from a SIGTERM or a kill in an epoch is in test_resume.py."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

import crossface
from crossface.cli.main import main
from crossface.data.cache.crops import cache_crops
from crossface.data.readers.manifest import read_manifest
from crossface.pipelines import train as training_pipeline
from crossface.recognition.model_file import save_model
from crossface.training.module import CrossSpectralModule


@contextmanager
def limit_file_size(size):
    """The system then refuses a write part of the way through, as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def read_weight_files(directory):
    return {
        file.name: file.read_bytes()
        for file in directory.rglob("*")
        if file.suffix in (".ckpt", ".safetensors", ".part")
    }


def test_ctrl_c_at_any_stage_fails_the_run_and_it_resumes(tiny_trained, tiny, results, scores, tmp_path):
    handler, resume = signal.getsignal(signal.SIGINT), [f"resume={tmp_path}"]
    overrides = [*tiny, "trainer.max_epochs=2", "report.enabled=false", f"hydra.run.dir={tmp_path}"]
    stages = [(training_pipeline, step) for step in ("calibrate_thresholds", "save_model", "score_and_report")]
    for owner, step in [(CrossSpectralModule, "training_step"), *stages]:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(owner, step, lambda *_: signal.default_int_handler(signal.SIGINT, None))
            main(["train", *overrides])
        assert signal.getsignal(signal.SIGINT) == handler
        assert stop.value.code == 130 and results(tmp_path)["status"] == "failed"
        overrides = resume
    (tmp_path / f"checkpoints/.{'0' * 32}.part").touch()
    main(["train", *resume])
    assert scores(tmp_path) == scores(tiny_trained)
    assert set(read_weight_files(tmp_path)) == {"last.ckpt", "model.safetensors"}


def test_a_run_that_is_killed_as_it_starts_resumes(tiny_trained, tiny, tiny_faces, scores, tmp_path):
    overrides = [*(item.replace(str(tiny_faces), tiny_faces.name) for item in tiny), "trainer.max_epochs=2"]
    command = [sys.executable, "-m", "src.train", *overrides, f"hydra.run.dir={tmp_path}"]
    search_path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(command, cwd=tiny_faces.parent, env=os.environ | {"PYTHONPATH": search_path}) as process:
        while process.poll() is None and not (tmp_path / ".begun.json").exists():
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "config.yaml").exists()
    main(["train", f"resume={tmp_path}", "report.enabled=false"])
    assert scores(tmp_path) == scores(tiny_trained)


def test_a_full_disk_leaves_the_checkpoint_and_the_model(tiny_trained, results, tmp_path):
    directory = shutil.copytree(tiny_trained, tmp_path / "run")
    before = read_weight_files(directory)
    size = min(map(len, before.values())) // 2
    with limit_file_size(size), pytest.raises(SystemExit, match="Make room"):
        main(["train", f"resume={directory}", "trainer.max_epochs=3"])
    with limit_file_size(size), pytest.raises(OSError):
        save_model(crossface.load(directory), directory / "model.safetensors")
    assert read_weight_files(directory) == before and results(directory) == results(tiny_trained)


def test_a_full_disk_leaves_the_gallery(tiny_trained, tmp_path):
    gallery = crossface.open_gallery(file := tmp_path / "g.db", crossface.load(tiny_trained))
    templates = np.random.default_rng(0).random((3000, 128))
    gallery.add(templates[:1], ["ann"], "visible")
    with limit_file_size(file.stat().st_size + 10**5), pytest.raises(crossface.CrossfaceError, match="unharmed"):
        gallery.add(templates[1:], ["bob"] * 2999, "visible")
    assert crossface.open_gallery(file).people() == {"ann": {"visible": 1}}


def test_a_full_disk_leaves_the_cache_and_two_runs_share_it(tiny_trained, faces, tmp_path, monkeypatch):
    dataset, crop, rows = read_manifest(faces), crossface.load(tiny_trained).crop, np.arange(100)
    expected = cache_crops(dataset, rows, crop)[rows]
    monkeypatch.setenv("CROSSFACE_CACHE", str(tmp_path))
    first = cache_crops(dataset, rows[:10], crop)
    with limit_file_size(expected.nbytes // 2 + 1), pytest.raises(OSError):
        cache_crops(dataset, rows, crop)
    with ThreadPoolExecutor() as pool:
        shared = pool.map(lambda part: cache_crops(dataset, part, crop)[part], [rows[:70], rows[:29:-1]])
    for crops, expected_crops in zip(
        [first[rows[:10]], *shared], [expected[:10], expected[:70], expected[:29:-1]], strict=True
    ):
        np.testing.assert_array_equal(crops, expected_crops)
    assert next(tmp_path.glob("crops*/records")).stat().st_size == expected.nbytes


def flip_a_byte(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("checkpoints/last.ckpt", flip_a_byte, "delete it to train from the start"),
        ("checkpoints/last.ckpt", lambda file: file.write_bytes(file.read_bytes()[:999]), "is damaged"),
        ("checkpoints/last.ckpt", lambda file: torch.save({"call": Path.unlink}, file), "not a crossface checkpoint"),
        ("checkpoints/last.ckpt", lambda file: torch.save(torch.load(file) | {"format_version": 2}, file), "Upgrade"),
        ("config.yaml", lambda file: file.write_text("data: [\n"), "config.yaml is damaged"),
        ("config.yaml", lambda file: file.write_text("lr: 1\n"), "not a crossface run"),
    ],
)
def test_a_damaged_run_is_named(tiny_trained, refusal, tmp_path, name, damage, message):
    damage((directory := shutil.copytree(tiny_trained, tmp_path / "run")) / name)
    assert message in refusal("train", f"resume={directory}")


def test_a_foreign_model_file_is_named(refusal, small, tmp_path):
    torch.save({"weight": torch.ones(2)}, file := tmp_path / "model.pth")
    assert "not a crossface model" in refusal("evaluate", *small[:3], f"weights={file}")


def test_without_a_network_it_says_where_to_get_the_weights(refusal, small, monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError("Name or service not known")

    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", raise_connection_error)
    message = refusal("train", *small, "backbone=resnet18")  # the default one is already in memory
    assert "Name or service not known" in message and "backbone.weights=FILE" in message
