"""Sharding batches over the processes of one run, and the collective operations that join the shards."""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.distributed as dist
from lightning.pytorch import Trainer
from torch import Tensor, nn


@dataclass(frozen=True)
class DistributedContext:
    """One process's rank. Every rank must call the collective methods, and in the same order."""

    rank: int = 0
    world_size: int = 1

    @classmethod
    def from_trainer(cls, trainer: Trainer) -> Self:
        """Return the context of the process that runs `trainer`."""
        return cls(trainer.global_rank, trainer.world_size)

    @property
    def is_global_zero(self) -> bool:
        """Whether this is rank 0, which alone clusters, evaluates and writes."""
        return self.rank == 0

    def get_shard(self, row_count: int) -> slice:
        """Return this rank's rows of a batch of `row_count`. A rank with no rows repeats the last, with weight 0."""
        rows = self._get_own_rows(row_count)
        return slice(min(rows.start, row_count - 1), rows.stop)

    def get_loss_weight(self, row_count: int) -> float:
        """Return the factor on a shard's mean that makes the mean over ranks that of all `row_count` rows."""
        return len(self._get_own_rows(row_count)) * self.world_size / row_count

    def gather_rows(self, shard: Tensor, row_count: int) -> Tensor:
        """Return the whole batch as (row_count, ...), from each rank's `shard`."""
        if self.world_size == 1:
            return shard
        padded = shard.new_zeros(math.ceil(row_count / self.world_size), *shard.shape[1:])
        padded[: len(shard)] = shard.detach()
        dist.all_gather(shards := [torch.empty_like(padded) for _ in range(self.world_size)], padded)
        return torch.cat(shards)[:row_count]

    def gather_with_gradient(self, shard: Tensor, row_count: int) -> Tensor:
        """Return `gather_rows` of `shard`, through `attach_shard`."""
        return self.attach_shard(self.gather_rows(shard.detach(), row_count), shard)

    def attach_shard(self, batch: Tensor, shard: Tensor) -> Tensor:
        """Return the gathered `batch` with `shard` in this rank's rows, so that a loss over it reaches the network.

        The shard's gradient is multiplied by `world_size`, because DDP averages the ranks' contributions.
        """
        rows = self._get_own_rows(len(batch))
        own = shard[: len(rows)]
        own.register_hook(lambda gradient: gradient * self.world_size)
        return torch.cat([batch[: rows.start], own, batch[rows.stop :]])

    def compute_mean(self, value: Tensor) -> Tensor:
        """Return the mean of the scalar `value` over all ranks."""
        return self.gather_rows(value[None], self.world_size).mean()

    def broadcast_buffers(self, module: nn.Module) -> None:
        """Copy rank 0's buffers of `module` to all ranks: batch norms in training mode have seen different shards."""
        for buffer in module.buffers() if self.world_size > 1 else ():
            dist.broadcast(buffer, 0)

    def _get_own_rows(self, row_count: int) -> range:
        shard_size = math.ceil(row_count / self.world_size)
        return range(row_count)[self.rank * shard_size : (self.rank + 1) * shard_size]
