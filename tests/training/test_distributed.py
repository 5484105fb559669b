import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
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
def overrides(tiny, backbone_weights):
    """Two epochs of the default recipe. A batch of 13 cannot be sharded evenly."""
    training = "trainer.max_epochs=2", "trainer.precision=32", "optimizer.batch_size=13", "augment.occlusion=0.5"
    return [*tiny, *training, f"backbone.weights={backbone_weights}", "report.enabled=false"]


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


def set_variables(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def test_under_sbatch_a_sweep_job_of_two_processes_agrees_with_one(
    run, overrides, single_process, results, monkeypatch
):
    set_variables(monkeypatch, SBATCH_VARIABLES)
    before = dict(os.environ)
    sweep = run("train", "-m", *overrides, "trainer.devices=2")
    assert_agrees(sweep / "0", single_process, results)
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    ("rank_variables", "loss"),
    [(["NODE_RANK"], "triplet"), (["SLURM_PROCID", "SLURM_NODEID"], None)],
    ids=["manual_with_a_pair_loss", "srun"],
)
def test_two_nodes_agree_with_one_process(
    run, overrides, single_process, results, tmp_path, monkeypatch, rank_variables, loss
):
    """This process is node 0."""
    if loss:
        overrides = [*overrides, f"loss={loss}"]
        single_process = run("train", *overrides)
    variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(LightningEnvironment().main_port)}
    if "SLURM_PROCID" in rank_variables:
        variables |= SBATCH_VARIABLES | {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2"}
    set_variables(monkeypatch, variables | dict.fromkeys(rank_variables, "0"))
    command = [CROSSFACE, "train", *overrides, "trainer.num_nodes=2", f"hydra.run.dir={tmp_path}"]
    with subprocess.Popen(command, env=os.environ | dict.fromkeys(rank_variables, "1")) as other_node:
        try:
            directory = run("train", *overrides, "trainer.num_nodes=2")
            assert other_node.wait(300) == 0
        finally:
            other_node.kill()
    assert not list(tmp_path.iterdir())
    assert_agrees(directory, single_process, results)


def test_a_worker_gets_the_callbacks_and_its_loss_fails_a_run_that_resumes(
    overrides, single_process, results, tmp_path
):
    class WorkerKiller(EarlyStopping):  # its collective operations would hang without a copy on each rank
        def on_train_batch_start(self, trainer, *_):
            if (trainer.global_rank, trainer.current_epoch) == (1, 1):
                signal.raise_signal(signal.SIGKILL)

    config = crossface.load_config([*overrides, "trainer.devices=2"])
    with pytest.raises((RuntimeError, crossface.CrossfaceError, SystemExit)):  # gloo or the monitor notices it first
        crossface.train(config, tmp_path, [WorkerKiller("val/eer")])
    assert (results(tmp_path)["status"], len(results(tmp_path)["epochs"])) == ("failed", 1)
    main(["train", f"resume={tmp_path}", "trainer.devices=1"])
    assert_agrees(tmp_path, single_process, results)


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
    set_variables(monkeypatch, SBATCH_VARIABLES | variables)
    if isinstance(expected, str):
        with pytest.raises(crossface.CrossfaceError, match=expected):
            select_cluster_environment(device_count, node_count)
    else:
        assert type(select_cluster_environment(device_count, node_count)) is expected
