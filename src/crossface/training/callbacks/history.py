"""The callback that records each epoch's statistics and labels."""

import math
import time
from typing import Any, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from crossface.errors import CrossfaceError
from crossface.training.callbacks.pseudo_labels import PseudoLabelCallback
from crossface.training.datamodule import Batch
from crossface.training.distributed import DistributedContext
from crossface.training.embeddings import DIVERGENCE_ADVICE
from crossface.training.module import CrossSpectralModule


class HistoryCallback(Callback):
    """Records each finished epoch, and raises CrossfaceError in place of recording a loss that is not finite.

    Args:
        label_callback: The Trainer's source of labels.

    Attributes:
        epochs: The entries of `epochs` in `results.json`.
        labels: Each epoch's labels of the selected training images.
    """

    state_key = "Journal"  # stored in checkpoints

    def __init__(self, label_callback: PseudoLabelCallback) -> None:
        self.label_callback = label_callback
        self.epochs: list[dict[str, Any]] = []
        self.labels: list[Tensor] = []
        self._losses: list[Tensor] = []
        self._image_count, self._start_time, self._end_time = 0, 0.0, 0.0

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int) -> None:
        if not self._losses:  # a resumed fit may skip `on_train_epoch_start`
            self._image_count, self._start_time = 0, time.perf_counter()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self._losses.append(outputs["loss"] * trainer.accumulate_grad_batches)
        self._image_count += len(batch.labels)
        self._end_time = time.perf_counter()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loss = DistributedContext.from_trainer(trainer).compute_mean(torch.stack(self._losses).mean()).item()
        label_callback, seconds = self.label_callback, self._end_time - self._start_time
        statistics, self._losses = label_callback.statistics, []
        if not math.isfinite(loss):
            raise CrossfaceError(f"The loss of epoch {statistics['epoch']} is not finite. {DIVERGENCE_ADVICE}")
        record = statistics | {
            "loss": loss,
            "train_images_per_s": self._image_count / seconds,
            "seconds": statistics["refresh_seconds"] + seconds,
        }
        if (metrics := cast(CrossSpectralModule, pl_module).validation_metrics) is not None:
            record["val"] = metrics
        self.epochs.append(record)
        self.labels.append(torch.from_numpy(label_callback.get_labels(trainer)).int())

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "labels": self.labels}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epochs, self.labels = state_dict["epochs"], state_dict["labels"]
