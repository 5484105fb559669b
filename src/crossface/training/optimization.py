"""The optimizer's config, its construction, and the built-in learning rate schedule."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any, Literal

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from pydantic import ConfigDict, Field
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import ParamsT

from crossface.errors import CrossfaceError
from crossface.validation import ConfigModel

WARMUP_FRACTION = 0.05  # of `trainer.max_epochs`


class OptimizerConfig(ConfigModel):
    """The `optimizer` section. Other keys, apart from `_target_`, are arguments of the optimizer's class."""

    model_config = ConfigDict(extra="allow")

    name: Literal["adamw", "rmsprop"]
    lr: float = Field(gt=0)
    weight_decay: float = Field(ge=0)
    schedule: Literal["constant", "cosine"]
    batch_size: int = Field(ge=1)
    images_per_identity: int | None = Field(ge=2)
    freeze_batch_norm: bool


@dataclass(frozen=True)
class SchedulerSpec:
    """A torch learning rate scheduler, which replaces `optimizer.schedule`.

    Attributes:
        factory: Builds the scheduler from the optimizer.
        interval: Whether the scheduler steps after each epoch or after each optimizer step.
        monitor: The logged metric that `ReduceLROnPlateau` reads.
    """

    factory: Callable[[Optimizer], LRScheduler]
    interval: Literal["epoch", "step"] = "epoch"
    monitor: str | None = None


def group_parameters(module: nn.Module, learning_rate: float) -> list[dict[str, Any]]:
    """Return the parameter groups of `module`: one for each `lr_scale` of a backbone in it, and one for the rest."""
    scales = {
        parameter: layer.lr_scale
        for layer in module.modules()
        if hasattr(layer, "lr_scale")
        for parameter in layer.parameters()
    }
    groups: dict[Any, list[nn.Parameter]] = {}
    for parameter in module.parameters():
        groups.setdefault(scales.get(parameter, 1), []).append(parameter)
    return [{"params": group, "lr": learning_rate * scale, "lr_scale": scale} for scale, group in groups.items()]


def build_optimizer(
    parameters: ParamsT,
    config: OptimizerConfig,
    optimizer_class: Callable[..., Optimizer] | None = None,
    fused: bool = False,
) -> Optimizer:
    """Build `optimizer_class`, or else that of `config.name`, with `lr`, `weight_decay` and the extra keys of `config`.

    With `fused`, the built-in AdamW uses its fused kernel, unless `config` selects an implementation.

    Raises:
        CrossfaceError: The class rejects an argument.
    """
    options = {key: value for key, value in (config.model_extra or {}).items() if key not in ("_target_", "_partial_")}
    if optimizer_class is None:
        optimizer_class = torch.optim.AdamW if config.name == "adamw" else torch.optim.RMSprop
        if fused and config.name == "adamw" and not options.keys() & {"foreach", "differentiable"}:
            options = {"fused": True} | options
        options = {"foreach": "fused" not in options} | options
    if config.weight_decay or "weight_decay" in signature(optimizer_class).parameters:
        options["weight_decay"] = config.weight_decay
    try:
        return optimizer_class(parameters, lr=config.lr, **options)
    except (TypeError, ValueError) as error:
        raise CrossfaceError(f"optimizer: {error}") from error


class CosineSchedule(Callback):
    """A linear warm-up to `peak_rate` and a cosine decay, by the completed fraction of `trainer.max_epochs`.

    torch's schedulers count steps, whose total is unknown here because each epoch's length depends on its labels.
    """

    def __init__(self, peak_rate: float) -> None:
        self.peak_rate = peak_rate

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_train_batch_start(trainer, pl_module, None, 0)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if (max_epochs := trainer.max_epochs or 0) < 1:
            raise CrossfaceError(f"optimizer.schedule=cosine needs a positive max_epochs (got {max_epochs}).")
        progress = (trainer.current_epoch + (batch_idx + 0.5) / trainer.num_training_batches) / max_epochs
        for group in trainer.optimizers[0].param_groups:
            peak_rate = self.peak_rate * group.get("lr_scale", 1)
            group["lr"] = peak_rate * min(progress / WARMUP_FRACTION, 1) * (1 + math.cos(math.pi * progress)) / 2
