"""Choosing the Lightning cluster environment, which says who starts a run's processes and what their ranks are."""

import os
import signal

from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    LSFEnvironment,
    MPIEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from crossface.errors import CrossfaceError
from crossface.runtime.launchers import get_srun_task_count


class SrunEnvironment(SLURMEnvironment):
    """The tasks of an `srun` step, whose variables are valid even where those of its allocation are not."""

    def __init__(self) -> None:
        self.auto_requeue, self.requeue_signal = False, signal.SIGUSR1  # a run resumes from its own checkpoint

    def world_size(self) -> int:
        """Return the step's task count."""
        return get_srun_task_count()

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Accept any values: `select_cluster_environment` has compared them with the step's."""


def select_cluster_environment(device_count: int, node_count: int) -> ClusterEnvironment:
    """Return the environment for `device_count` processes on each of `node_count` nodes.

    Lightning alone takes any `SLURM_*` variable to mean that srun has started the processes, but sbatch sets them too.

    Raises:
        CrossfaceError: The processes that were started cannot form such a run, and would wait for each other.
    """
    if device_count * node_count == 1:
        return LightningEnvironment()
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    if (task_count := get_srun_task_count()) > 1 and "NODE_RANK" not in os.environ:
        step_node_count = int(os.environ.get("SLURM_STEP_NUM_NODES", node_count))
        if (task_count, step_node_count) != (device_count * node_count, node_count):
            raise CrossfaceError(
                f"srun started {task_count} tasks on {step_node_count} nodes, and trainer.devices={device_count} with "
                f"trainer.num_nodes={node_count} needs --nodes={node_count} --ntasks-per-node={device_count}."
            )
        return SrunEnvironment()
    if LSFEnvironment.detect():
        return LSFEnvironment()
    if MPIEnvironment.detect():
        return MPIEnvironment()
    if node_count > 1 and "NODE_RANK" not in os.environ:
        raise CrossfaceError(
            f"trainer.num_nodes={node_count} needs a process on each node. Start the command with srun or torchrun, "
            "or set NODE_RANK, MASTER_ADDR and MASTER_PORT on each node."
        )
    return LightningEnvironment()
