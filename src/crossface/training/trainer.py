"""Building and running a Lightning Trainer from the `trainer` section."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt

from crossface.errors import CrossfaceError
from crossface.runtime.hardware import has_fast_bfloat16, select_device
from crossface.training.cluster import select_cluster_environment
from crossface.training.graphed_network import CudaGraphCallback
from crossface.validation import ConfigModel

COLLECTIVE_TIMEOUT = timedelta(hours=4)  # other ranks wait while rank 0 crops, clusters and evaluates
LOG_LEVELS = {
    "lightning.fabric": logging.WARNING,
    "lightning.pytorch": logging.WARNING,
    "lightning.pytorch.callbacks": logging.INFO,  # for `verbose=True`
    "lightning.pytorch.profilers": logging.INFO,  # a profiler logs its report
}


class TrainerConfig(ConfigModel):
    """The `trainer` section. Keys that are not listed here go to Lightning's Trainer unchanged."""

    model_config = ConfigDict(extra="allow")

    max_epochs: int = Field(ge=0)
    accelerator: Literal["auto", "cpu", "cuda", "gpu", "mps"]
    devices: PositiveInt | Annotated[list[NonNegativeInt], Field(min_length=1)] | Literal["auto", -1]
    num_nodes: PositiveInt
    strategy: Literal["auto", "ddp", "ddp_find_unused_parameters_true"]
    precision: Literal["auto", 32, "32-true", "bf16-mixed", "16-mixed"]
    limit_val_batches: float | None = Field(ge=0)
    enable_progress_bar: bool
    cuda_graphs: bool = False

    @property
    def device_indices(self) -> list[int]:
        """The index of each device on this node. `devices=auto` is every GPU."""
        if isinstance(self.devices, list):
            return self.devices
        gpu_count = torch.cuda.device_count() if select_device(self.accelerator).type == "cuda" else 1
        return list(range(gpu_count if self.devices in ("auto", -1) else int(self.devices)))

    @property
    def world_size(self) -> int:
        """The number of processes over all nodes."""
        return len(self.device_indices) * self.num_nodes

    @property
    def has_validation(self) -> bool:
        """Whether epochs are validated. A protocol is scored whole, so any `limit_val_batches` but 0 means yes."""
        return self.limit_val_batches != 0

    def get_device(self) -> torch.device:
        """Return this process's device. Raises CrossfaceError if `devices` names a GPU that does not exist."""
        if (device := select_device(self.accelerator)).type != "cuda":
            return device
        indices = self.device_indices
        if max(indices) >= (gpu_count := torch.cuda.device_count()):
            raise CrossfaceError(f"trainer.devices={self.devices} asks for more than the {gpu_count} visible GPUs.")
        local_rank = int(os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", 0)))
        return torch.device("cuda", indices[local_rank % len(indices)])


@contextmanager
def silence_lightning() -> Iterator[None]:
    """Within the block, hide Lightning's start-up messages and its advice on values that are set on purpose."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore", category=PossibleUserWarning))
        warnings.filterwarnings("ignore", message=".*LeafSpec")  # Lightning's own use of a deprecated torch class
        warnings.filterwarnings("ignore", message="Grad strides do not match")  # in dimensions of size 1
        for name, level in LOG_LEVELS.items():
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield


@silence_lightning()
def build_trainer(
    config: TrainerConfig, run_directory: Path, callbacks: Sequence[Callback], logger: Logger | None
) -> Trainer:
    """Build the Trainer, with `precision=auto` resolved for its device. `callbacks` must include a `Checkpoint`.

    Raises:
        CrossfaceError: Lightning rejects a key of `config`, or the launcher does not match it.
    """
    device, indices = config.get_device(), config.device_indices
    options: dict[str, Any] = config.model_dump(exclude={"cuda_graphs"}) | {
        "accelerator": device.type,
        "devices": indices if device.type == "cuda" else len(indices),
        "strategy": "auto",
        "limit_val_batches": float(config.has_validation),
        "enable_progress_bar": False,
    }
    options["check_val_every_n_epoch"] = options["check_val_every_n_epoch"] or 1
    if config.precision == "auto":
        options["precision"] = "bf16-mixed" if has_fast_bfloat16(device) else "32-true"
    if config.world_size > 1:  # every rank updates its bank from the whole batch, so buffers need no sync
        options["strategy"] = DDPStrategy(
            forward_sync_buffers=False,
            find_unused_parameters=config.strategy == "ddp_find_unused_parameters_true",
            timeout=COLLECTIVE_TIMEOUT,
        )
    environment = select_cluster_environment(len(indices), config.num_nodes)
    try:
        return Trainer(
            **options,
            plugins=[environment],
            callbacks=[*callbacks, CudaGraphCallback()] if config.cuda_graphs else list(callbacks),
            logger=logger or False,
            default_root_dir=run_directory,
            use_distributed_sampler=False,
            enable_model_summary=False,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise CrossfaceError(f"trainer: {error}") from error


@silence_lightning()
def run_fit(
    trainer: Trainer, module: LightningModule, datamodule: LightningDataModule, checkpoint: Path | None
) -> None:
    """Call `trainer.fit`, from `checkpoint` if there is one.

    Raises:
        CrossfaceError: Lightning rejects a callback or a scheduler.
        KeyboardInterrupt: On Ctrl-C, where Lightning would exit the interpreter and ignore SIGINT from then on.
        SystemExit: On SIGTERM, with a failure status where Lightning's is 0.
    """
    interrupt_handler = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit(module, datamodule=datamodule, ckpt_path=checkpoint, weights_only=True)
    except MisconfigurationException as error:
        raise CrossfaceError(f"trainer: {error}") from error
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as error:
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, interrupt_handler)
        raise KeyboardInterrupt from None


@silence_lightning()
def is_worker_process(config: TrainerConfig) -> bool:
    """Return whether this process's global rank is above 0, as Lightning reads it from the environment."""
    return config.world_size > 1 and not build_trainer(config, Path(), [], None).is_global_zero
