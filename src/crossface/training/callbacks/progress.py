"""The progress bar of an epoch's training batches."""

from contextlib import ExitStack
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from crossface.runtime.progress import create_progress_bar


class ProgressCallback(Callback):
    """Shows a bar on rank 0 in the style of the embedding passes' bars, which Lightning's own would overwrite."""

    def __init__(self) -> None:
        self._stack, self._epoch = ExitStack(), -1

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._epoch != trainer.current_epoch:  # a resumed fit may skip `on_train_epoch_start`
            self._epoch, batch_count = trainer.current_epoch, int(trainer.num_training_batches)
            description = f"Epoch {self._epoch + 1}: training"
            self._bar = self._stack.enter_context(
                create_progress_bar(description, batch_count, "batches", trainer.is_global_zero)
            )

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._bar.update()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stack.close()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stack.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._stack.close()
