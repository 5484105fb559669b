import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment

import crossface
from crossface.cli.main import main
from crossface.training.cluster import SrunEnvironment, select_cluster_environment
from crossface.training.distributed import DistributedContext

CROSSFACE = Path(sys.executable).with_name("crossface")
SBATCH_VARIABLES = {"SLURM_JOB_ID": "12345", "SLURM_JOB_NAME": "job.sh", "SLURM_NTASKS": "8", "SLURM_NNODES": "1"}
SBATCH_VARIABLES |= {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0", "SLURM_NODELIST": "127.0.0.1"}


@pytest.fixture(scope="module")
def overrides(small):
    """A batch of 13 cannot be sharded evenly."""
    return [*small, "trainer.precision=32", "optimizer.batch_size=13", "augment.occlusion=0.5", "report.enabled=false"]


@pytest.fixture(scope="module")
def single_process(run, overrides):
    return run("train", *overrides)


def assert_agrees(directory, single_process, results):
    assert (directory / "pseudo_labels.csv").read_text() == (single_process / "pseudo_labels.csv").read_text()
    pd.testing.assert_frame_equal(
        *(pd.read_csv(item / "scores/all.csv") for item in (directory, single_process)), atol=5e-3
    )
    losses = [[epoch["loss"] for epoch in results(item)["epochs"]] for item in (directory, single_process)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_the_shards_cover_each_batch_once(size):
    for count in range(1, 20):
        contexts = [DistributedContext(rank, size) for rank in range(size)]
        shards = [list(range(count))[context.get_shard(count)] for context in contexts]
        assert all(shards) and sum(context.get_loss_weight(count) for context in contexts) == pytest.approx(size)
        assert [
            row
            for context, shard in zip(contexts, shards, strict=True)
            if context.get_loss_weight(count)
            for row in shard
        ] == list(range(count))


def test_a_sweep_of_two_processes_agrees_with_one(run, overrides, single_process, results):
    before = dict(os.environ)
    sweep = run("train", "-m", *overrides, "trainer.devices=2", "seed=1,0")
    assert_agrees(sweep / "1", single_process, results)
    assert dict(os.environ) == before


@pytest.mark.parametrize("rank_variables", [["NODE_RANK"], ["SLURM_PROCID", "SLURM_NODEID"]], ids=["manual", "srun"])
def test_two_nodes_agree_with_one_process(overrides, single_process, results, tmp_path, rank_variables):
    address = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(LightningEnvironment().main_port)}
    if "SLURM_PROCID" in rank_variables:
        address |= SBATCH_VARIABLES | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2"}
    nodes = [
        subprocess.Popen(
            [CROSSFACE, "train", *overrides, "trainer.num_nodes=2", f"hydra.run.dir={tmp_path / node}"],
            env=address | dict.fromkeys(rank_variables, node) | {"OMP_NUM_THREADS": "1"},
        )
        for node in "01"
    ]
    assert [node.wait(300) for node in nodes] == [0, 0] and not list(tmp_path.glob("1/*"))
    assert_agrees(tmp_path / "0", single_process, results)


def test_a_lost_process_ends_the_run_and_it_resumes(overrides, single_process, results, tmp_path):
    command = [CROSSFACE, "train", *overrides, "trainer.devices=2", f"hydra.run.dir={tmp_path}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        next(line for line in parent.stderr if "Epoch 2: training" in line)
        for child in psutil.Process(parent.pid).children():
            child.kill()
        parent.communicate(timeout=120)
    assert parent.returncode and results(tmp_path)["status"] == "failed"
    main(["train", f"resume={tmp_path}", "trainer.devices=1"])
    assert_agrees(tmp_path, single_process, results)


def test_under_sbatch_two_processes_share_a_pair_loss_and_a_callback(overrides, results, monkeypatch):
    for name, value in SBATCH_VARIABLES.items():
        monkeypatch.setenv(name, value)

    class WorldSizeRecorder(EarlyStopping):  # its collective operations would hang without a copy on each rank
        def on_train_start(self, trainer, module):
            self.world_size = torch.distributed.get_world_size() if trainer.world_size > 1 else 1

    directories = []
    for device_count in (1, 2):
        config = crossface.load_config([*overrides, "loss=triplet", f"trainer.devices={device_count}"])
        directories.append(crossface.train(config, callbacks=[callback := WorldSizeRecorder("val/eer")]).run_directory)
        assert callback.world_size == device_count
    assert_agrees(*directories, results)


def test_a_shard_of_a_gathered_batch_gets_its_rows_of_the_gradient():
    batch, weights = torch.rand(5, 2), torch.arange(10.0).view(5, 2)
    gradient = torch.zeros(5, 2)
    for context in (DistributedContext(rank, 4) for rank in range(4)):
        shard = batch[context.get_shard(5)].clone().requires_grad_()
        (context.attach_shard(batch, shard) * weights).sum().backward()
        gradient[context.get_shard(5)] += shard.grad / 4  # as DDP averages
    torch.testing.assert_close(gradient, weights)


@pytest.mark.parametrize(
    ("variables", "device_count", "node_count", "expected"),
    [
        ({}, 4, 1, LightningEnvironment),
        ({"SLURM_NTASKS": "1"}, 4, 1, LightningEnvironment),
        ({"SLURM_STEP_NUM_TASKS": "1"}, 4, 1, LightningEnvironment),
        ({"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_NUM_NODES": "2"}, 4, 2, SrunEnvironment),
        ({"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2"}, 4, 2, "--ntasks-per-node=4"),
        ({"SLURM_STEP_NUM_TASKS": "2", "TORCHELASTIC_RUN_ID": "a"}, 4, 2, TorchElasticEnvironment),
        ({}, 4, 2, "needs a process on each node"),
    ],
)
def test_only_srun_starts_processes_on_slurm(monkeypatch, variables, device_count, node_count, expected):
    for name, value in (SBATCH_VARIABLES | variables).items():
        monkeypatch.setenv(name, value)
    if isinstance(expected, str):
        with pytest.raises(crossface.CrossfaceError, match=expected):
            select_cluster_environment(device_count, node_count)
    else:
        assert type(select_cluster_environment(device_count, node_count)) is expected
