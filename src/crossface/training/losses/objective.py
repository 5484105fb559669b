"""The weighted sum of a run's losses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any

import pandas as pd
import torch
from pydantic import ConfigDict, Field
from torch import Tensor, nn

from crossface.data.samples import Rows
from crossface.defaults import read_defaults
from crossface.plugins import create_from_config
from crossface.training.distributed import DistributedContext
from crossface.training.losses.functions import Loss
from crossface.training.losses.memory_bank import MemoryBank
from crossface.validation import ConfigModel


class LossConfig(ConfigModel):
    """An entry of the `losses` section. Its other keys are the loss's options."""

    model_config = ConfigDict(extra="allow")

    weight: float = Field(default=1.0, ge=0)


def create_weighted_losses(section: Mapping[str, LossConfig]) -> dict[str, tuple[Loss, float]]:
    """Build each loss of the `losses` `section`. Its key is its name, unless it has a `name`."""
    losses = {}
    for key, config in section.items():
        options: dict[str, Any] = {"name": key} | config.model_dump(exclude={"weight"})
        losses[key] = create_from_config("loss", read_defaults(f"loss/{options['name']}") | options), config.weight
    return losses


@dataclass(frozen=True)
class LossBatch:
    """The argument of a loss whose parameter is named `batch`. On several devices, it is the whole batch.

    Attributes:
        maps: Each feature map after its attention, (batch, channels, rows, columns), at unit length for each image.
        embeddings: (batch, size) vectors as the bank compares them with `centroids`.
        centroids: The bank's (identities, size) vectors.
        labels: (batch,) indices into `centroids`.
        spectra: (batch,) 0 for a visible image, and 1 or more for an infrared one.
        images: The augmented (batch, 3, size, size) input of the network, in [0, 1].
        rows: (batch,) indices into the dataset's table.
    """

    maps: list[Tensor]
    embeddings: Tensor
    centroids: Tensor
    labels: Tensor
    spectra: Tensor
    images: Tensor
    rows: Rows
    _table: pd.DataFrame

    @cached_property
    def table(self) -> pd.DataFrame:
        """The `rows` of the dataset's table, without `subject`: only `labels` may say who an image shows."""
        return self._table.iloc[self.rows].drop(columns="subject")


def get_parameter_names(loss: Loss) -> set[str]:
    """Return the names of the parameters of `loss`, by which it asks for `spectra` or for a `batch`."""
    return set(signature(loss.forward if isinstance(loss, nn.Module) else loss).parameters)


class Objective(nn.Module):
    """The loss of `bank`, and further weighted ones. A loss that is an `nn.Module` is trained.

    Args:
        bank: The memory bank, which the caller registers as a submodule.
        losses: A loss and its weight, by the name under which it is logged.
    """

    def __init__(self, bank: MemoryBank, losses: Mapping[str, tuple[Loss, float]]) -> None:
        super().__init__()
        self.loss_modules = nn.ModuleList(loss for loss, _ in losses.values() if isinstance(loss, nn.Module))
        terms = {"": (bank.loss, 1.0)} | dict(losses)
        self.terms = [(name, loss, weight, get_parameter_names(loss)) for name, (loss, weight) in terms.items()]
        self._apply_bank_loss = bank.forward

    def forward(
        self,
        embeddings: Tensor,
        labels: Tensor,
        spectra: Tensor,
        build_batch: Callable[[], LossBatch],
        context: DistributedContext,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the weighted sum, and the value of each of the further losses.

        Args:
            embeddings: This rank's shard of the centered embeddings.
            labels: Those of the whole batch.
            spectra: Likewise.
            build_batch: Called once, if a loss takes a `batch`.
            context: This process's rank.
        """
        values, shard, batch = {}, context.get_shard(len(labels)), None
        for name, loss, _, parameters in self.terms:
            if "batch" in parameters:
                batch = batch or build_batch()
                with torch.autocast(embeddings.device.type, enabled=False):
                    values[name] = loss(batch=batch)
            elif "spectra" in parameters:  # such a loss compares images, so each rank must see the whole batch
                whole = context.gather_with_gradient(embeddings, len(labels))
                values[name] = self._apply_bank_loss(whole, labels, loss, spectra=spectra)
            else:
                value = self._apply_bank_loss(embeddings, labels[shard], loss)
                values[name] = value * context.get_loss_weight(len(labels))
        total = torch.stack([values[name] * weight for name, _, weight, _ in self.terms]).sum(0)
        return total, {name: value for name, value in values.items() if name}
