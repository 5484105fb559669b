"""Detecting external process launchers from environment variables."""

import os


def get_srun_task_count() -> int:
    """Return the task count of the enclosing `srun` step, or 1 outside one. sbatch does not set this variable."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def is_distributed_launch() -> bool:
    """Return whether torchrun, srun or the user has started this command several times for one run."""
    return get_srun_task_count() > 1 or os.environ.get("WORLD_SIZE", "1") != "1" or "NODE_RANK" in os.environ
